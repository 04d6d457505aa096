"""What a traced computation tells: its arguments, operations and lines, and its form for a compiler."""
