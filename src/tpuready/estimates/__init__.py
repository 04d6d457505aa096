"""A model of one TPU core: the HLO of a step goes in, and an estimate of its memory comes out.

It imports no framework. The stages follow those of a compiler: `hlo` reads the text, `graph` inlines and simplifies it,
`layouts` gives each value its size, `fusion` decides which values reach memory, and `liveness` finds the peak.
"""
