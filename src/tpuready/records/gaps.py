"""The codes of what a check did not look at. Reports list them under `unchecked`, so a value never changes."""

import enum


class GapCode(enum.StrEnum):
    """Why something went unchecked."""

    # Left out on purpose, to keep a check short or harmless.
    CUT = "cut"
    LAST_BATCH = "last-batch"
    NUMERICS = "numerics"
    LOSS_SCALING = "loss-scaling"
    SHELL = "shell"
    HOSTS = "hosts"
    QUICK = "quick"
    EAGER = "eager"
    # Not on this machine.
    MADE_UP = "stand-in"
    MADE_UP_DATA_FAILED = "stand-in-data"
    SAMPLE = "sample"
    MISSING_DATA = "missing-data"
    MISSING_PACKAGE = "missing-package"
    BACKEND = "backend"
    CLOSED_COMPILER = "closed-compiler"
    GUARD = "guard"
    # The program did not get to its end, or to a step.
    STOPPED = "stopped"
    NOT_REACHED = "not-reached"
    NO_STEP = "no-step"
    # The check itself could not go on, or could not decide.
    COMPILER = "compiler"
    MEMORY = "memory"
    UNSUPPORTED = "unsupported"
    UNSUPPORTED_VERSION = "unsupported-version"
    TIMEOUT = "timeout"
    TOO_SLOW = "too-slow"
    INTERRUPTED = "interrupted"
    MEMORY_LIMIT = "memory-limit"
    SCRATCH_LIMIT = "scratch-limit"
    DISK_FULL = "disk-full"
    INTERNAL = "internal"
