"""Google's own TPU compiler, libtpu, which is closed and optional."""
