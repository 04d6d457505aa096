"""Asking a compiler about a step: one interface, with the open XLA and libtpu behind it, and a cache of answers."""
