"""Whether this machine's packages can drive a TPU together, and which parts of `check` work here."""
