"""Start a program so that it leaves no trace: its writes land in scratch space and it has no network."""
