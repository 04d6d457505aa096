"""Arrays that a call takes over, and the error of reading one afterwards."""
