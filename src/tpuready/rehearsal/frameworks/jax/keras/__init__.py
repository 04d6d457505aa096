"""JAX as a backend of Keras."""
