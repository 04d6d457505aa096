"""The error that the command line turns into one line and exit code 2."""


class UsageError(ValueError):
    """Wrong usage or unreadable input. The message is one line that names the cause."""
