"""Settings that the command line must know before it loads the checker."""

DEFAULT_TIMEOUT = 900.0
