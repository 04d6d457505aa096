"""The open XLA inside jaxlib. It shares its first passes with a TPU's compiler, and is stopped after them."""
