"""Data-parallel training of Keras models that gives the same result on many cores as on one."""
