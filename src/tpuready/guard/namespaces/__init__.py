"""The strongest guard: Linux's namespaces, with a copy-on-write mirror of the file system."""
