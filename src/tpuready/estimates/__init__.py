"""A model of one TPU core: the HLO of a step goes in, and estimates of its memory and its time come out.

It imports no framework. The stages follow those of a compiler: `hlo` reads the text, `graph` inlines and simplifies it,
`layouts` gives each value its size, `fusion` decides which values reach memory, and `liveness` finds the peak.
`roofline` times each kernel, and `timing` adds them up. `step` runs all of them.
`counting` gives the same products and loops without a TPU's model, for the rehearsal.
"""
