"""Batches and other inputs that a TPU cannot take."""
