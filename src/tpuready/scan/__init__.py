"""What a program's text alone tells: removed names, pip lines and its framework."""
