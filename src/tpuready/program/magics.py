"""What each IPython magic means in plain Python. Every translation fits on one line."""

import re
import shlex
import sys

from tpuready.program.syntax import parse

_COSMETIC = """
    aimport autoreload automagic autosave capture clear colors config doctest_mode gui hist history html HTML
    javascript js latex load_ext lsmagic magic markdown matplotlib notebook pdb pdef pdoc pfile pinfo pinfo2 pprint
    precision psearch psource quickref reload_ext svg SVG tb tensorboard tensorflow_version tpuready unload_ext
    watermark who who_ls whos xmode
"""
COSMETIC = frozenset(_COSMETIC.split())
# Magics that measure the code they are given, with the letters of their options that take a value.
MEASURING = {"time": "", "timeit": "nrpv", "prun": "lsTD", "memit": "rti", "lprun": "fmTDu", "mprun": "fT"}

_OS = '__import__("os")'
_VARIABLE = re.compile(r"\$(\w+)|\$?\{([^{}]+)\}")
_RUN = """\
import os, runpy, sys
saved, sys.argv = sys.argv, argv
try:
    if module:
        names = runpy.run_module(argv[0], given, "__main__", alter_sys=True)
    else:
        names = runpy.run_path(argv[0] if os.path.isfile(argv[0]) else argv[0] + ".py", given, "__main__")
    into.update({name: value for name, value in names.items() if not name.startswith("__")})
except SystemExit as stop:
    if stop.code:
        raise
finally:
    sys.argv = saved
"""


def measured_code(name: str, arguments: str) -> str:
    """Return the code after the options of a magic such as `%timeit -n 3 step()`."""
    valued = rf"-[a-z]*?[{MEASURING[name]}]\s*\S+|" if MEASURING[name] else ""
    return re.sub(rf"^\s*(?:(?:{valued}--?[a-z][a-z-]*)(?:\s+|$))*", "", arguments)


def line_magic(name: str, arguments: str) -> str | None:
    """Return an expression with the magic's effect, or None if it has no plain equivalent."""
    arguments = arguments.strip()
    if name in COSMETIC:
        return "None"
    if name in ("env", "set_env"):
        return _environment(arguments)
    if name == "pwd":
        return f"{_OS}.getcwd()"
    if name == "cd":
        folder = " ".join(word for word in _words(arguments) if word != "-q") or "~"
        # IPython only prints a message when the folder is missing, as it is after a skipped `!git clone`.
        return f"(lambda to: {_OS}.path.isdir(to) and {_OS}.chdir(to))({_path(folder)})"
    return _run(_words(arguments)) if name == "run" else None


def write_file(arguments: str, body: str) -> str | None:
    """Return an expression with the effect of `%%writefile`."""
    words = _words(arguments)
    names = [word for word in words if word not in ("-a", "--append")]
    if len(names) != 1:
        return None
    file = f"open({_path(names[0])}, {'a' if names != words else 'w'!r}, encoding='utf-8')"
    text = body if body.endswith("\n") else body + "\n"
    return f"(lambda file: (file.write({text!r}), file.close()))({file})"


def capture(arguments: str) -> str:
    """Return a statement that binds the name of `%%capture NAME` to an empty record."""
    names = [word for word in arguments.partition("#")[0].split() if word.isidentifier()]
    record = '__import__("types").SimpleNamespace(stdout="", stderr="", outputs=[], show=lambda: None)'
    return f"{names[0]} = {record}" if names else ""


def _environment(arguments: str) -> str:
    if not arguments:
        return f"dict({_OS}.environ)"
    name, separator, value = arguments.partition("=" if "=" in arguments else " ")
    if not separator:
        return f"{_OS}.environ.get({_expanded(name)})"
    return f"{_OS}.environ.update({{{_expanded(name.strip())}: {_expanded(value.strip())}}})"


def _run(words: list[str]) -> str | None:
    options = []
    while words and words[0].startswith("-"):
        options.append(words.pop(0))
    if not words or words[0].endswith((".ipynb", ".ipy")) or set(options) - {"-i", "-m", "-t", "-e", "-G"}:
        return None
    argv = ", ".join(map(_expanded, words))
    given = "globals()" if "-i" in options else "None"
    return f"exec({_RUN!r}, dict(argv=[{argv}], module={'-m' in options}, given={given}, into=globals()))"


def split_words(arguments: str, comments: bool = False) -> list[str]:
    """Split a magic's arguments as a shell would, or raise ValueError. On Windows a backslash belongs to a path."""
    lexer = shlex.shlex(arguments, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = "#" if comments else ""
    lexer.escape = "" if sys.platform == "win32" else "\\"
    return list(lexer)


def _words(arguments: str) -> list[str]:
    try:
        return split_words(arguments, comments=True)
    except ValueError:
        return arguments.split()


def _path(text: str) -> str:
    return f"{_OS}.path.expanduser({_expanded(text)})"


def _expanded(text: str) -> str:
    """Return an expression for the text with `$name` and `{expression}` filled in, as IPython fills them."""
    parts, start = [], 0
    for match in _VARIABLE.finditer(text):
        name, expression = match.groups()
        if name or expression.isidentifier():
            value = f"{{**globals(), **locals()}}.get({name or expression!r}, {match[0]!r})"
        elif parse(f"({expression})"):
            value = f"({expression})"
        else:
            continue
        parts += [repr(text[start : match.start()]), f"str({value})"]
        start = match.end()
    return " + ".join([*parts, repr(text[start:])])
