"""Tracing a step, editing its graph, and lowering it for a compiler."""
