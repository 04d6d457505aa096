"""Executing a step on all cores, and measuring its numbers."""
