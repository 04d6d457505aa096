"""The way of `strategy.run` to the step pipeline, and the graphs and the Python around it."""
