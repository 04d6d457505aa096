"""Running a step on the trials by which `fix` compares a repaired program with the original."""
