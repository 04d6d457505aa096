"""The guard without namespaces: Python and common libraries are redirected to a copy-on-write view of the files."""
