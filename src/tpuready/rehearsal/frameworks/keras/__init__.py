"""Patches of Keras that hold for every backend: bounded `fit`, `evaluate` and `predict`, and the lines of layers."""
