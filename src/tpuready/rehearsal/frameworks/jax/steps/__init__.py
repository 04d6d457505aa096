"""The way of a call of a compiled function, to the step pipeline or to an answer from memory."""
