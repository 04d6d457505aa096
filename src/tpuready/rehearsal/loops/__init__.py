"""Running every turn of the program's loops for as long as a budget lasts, and only then leaving turns out."""
