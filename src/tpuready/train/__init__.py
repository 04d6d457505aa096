"""The library: image input, training on any number of cores, and the recipes of `tpuready train`."""
