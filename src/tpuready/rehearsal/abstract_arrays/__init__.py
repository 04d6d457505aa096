"""Abstract arrays: zeros that have a shape, a type and a place on the cores, and take no memory.

They stand for the weights and the optimizer's state of a model that is too large for this machine.
"""
