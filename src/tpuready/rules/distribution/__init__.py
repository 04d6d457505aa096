"""Reaching the TPU, and placing work and arrays on its cores."""
