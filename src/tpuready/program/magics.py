"""What a check does with each of IPython's magics. One that is in no list is skipped, unless the program defines it."""

import re
import shlex
import sys

_COSMETIC = """
    aimport autoreload automagic autosave clear colors config doctest_mode gui hist history html HTML javascript js
    latex load_ext lsmagic magic markdown matplotlib notebook pdb pdef pdoc pfile pinfo pinfo2 pprint psearch psource
    quickref reload_ext svg SVG tb tensorboard tensorflow_version tpuready unload_ext watermark who whos xmode
"""
_RUN = """
    bookmark capture cd dhist dirs env file popd precision pushd pwd pylab reset reset_selective run
    set_env time timeit who_ls writefile xdel
"""
COSMETIC = frozenset(_COSMETIC.split())
"""They change only what is shown. They are neither run nor listed."""
SHELL = frozenset(("!", "sx", "system", "bash", "sh", "shell", "script", "pip", "pip3", "conda", "mamba", "uv"))
MEASURING = {"time": "", "timeit": "nrpv", "prun": "lsTD", "memit": "rti", "lprun": "fmTDu", "mprun": "fT"}
"""They measure the code that they are given. With each are the letters of its options that take a value."""


def is_run(name: str, arguments: str) -> bool:
    """Say whether IPython's own magic runs in a check."""
    starts_debugger = name == "run" and re.match(r"\s*(-\w+\s+)*-[a-z]*d", arguments)
    return name in _RUN.split() and not starts_debugger


def split_options(name: str, arguments: str) -> tuple[str, str]:
    """Return the options of a magic such as `%timeit -n 3 step()`, and the code after them."""
    valued = rf"-[a-z]*?[{MEASURING[name]}]\s*\S+|" if MEASURING[name] else ""
    code = re.sub(rf"^\s*(?:(?:{valued}--?[a-z][a-z-]*)(?:\s+|$))*", "", arguments)
    return arguments.removesuffix(code), code


def split_words(arguments: str, comments: bool = False) -> list[str]:
    """Split a magic's arguments as a shell would, or raise ValueError. On Windows a backslash belongs to a path."""
    lexer = shlex.shlex(arguments, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = "#" if comments else ""
    lexer.escape = "" if sys.platform == "win32" else "\\"
    return list(lexer)
