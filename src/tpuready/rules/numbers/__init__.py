"""Training that runs, and computes the wrong thing."""
