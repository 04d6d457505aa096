"""What text and version numbers alone tell: removed names, pip lines, conflicts and the framework."""
