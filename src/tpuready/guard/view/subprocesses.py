"""Without namespaces, start each Python subprocess inside the guard, and refuse every other program."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tpuready.guard import refusals
from tpuready.guard.config import State
from tpuready.guard.patching import Function, replace_builtins, translated
from tpuready.guard.view.files import View

# The guard's modules are imported without the working directory on the path, where files could shadow them.
BOOTSTRAP = (
    "import sys; path = sys.path[:]; sys.path[:] = [*filter(None, path), sys.argv[1]]; "
    "from tpuready.guard.interpreter import main; main(path)"
)
_PYTHON = re.compile(r"python(3[\d.]*)?w?(\.exe)?", re.IGNORECASE)
_SHELL = re.compile(r"(ba|da|z)?sh|cmd(\.exe)?", re.IGNORECASE)
_OPTION_WITH_VALUE = re.compile(r"-(?P<flags>[A-Za-z]*?)(?P<option>[cmWX])(?P<value>.*)", re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*\"""")
_PLAIN_WORDS = re.compile(r"[\w \t./\\:=,@+-]*")


def install(view: View, state: State) -> None:
    """Replace the lowest functions that start a program, on which subprocess, multiprocessing and joblib build."""
    starts = _Starts(view, state)
    handlers: dict[Function, Function] = {os.system: starts.system}
    if sys.platform == "win32":
        import _winapi

        handlers[_winapi.CreateProcess] = starts.create_process
    else:
        import _posixsubprocess

        handlers[_posixsubprocess.fork_exec] = starts.fork_exec
        handlers |= dict.fromkeys((os.execv, os.execve, os.posix_spawn, os.posix_spawnp), starts.execute)
    replace_builtins({old: functools.partial(new, old) for old, new in handlers.items()})


def guarded(executable: str, command: Sequence[str], state: State) -> tuple[str, list[str]]:
    """Give the program and the arguments that run a command inside the guard, or raise if there are none."""
    if _SHELL.fullmatch(os.path.basename(executable)) and len(command) == 3 and command[1] in ("-c", "/c"):
        command = _words_of(command[2])
        executable = shutil.which(command[0]) or command[0]
    if executable != sys.executable and not _PYTHON.fullmatch(os.path.basename(executable)):
        raise refusals.refuse(refusals.SUBPROCESS)
    options, task = split_options(command[1:])
    packages = str(Path(__file__).parents[3])
    return executable, [command[0], *options, "-B", "-c", BOOTSTRAP, packages, json.dumps(state), *task]


def split_options(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split Python's arguments into its own options and the task: `-c CODE`, `-m MODULE` or a script, and the rest."""
    options: list[str] = []
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        if word == "--":
            break
        if not (match := _OPTION_WITH_VALUE.fullmatch(word)):
            options.append(word)
            continue
        if match["flags"]:
            options.append(f"-{match['flags']}")
        if match["value"]:
            rest.insert(0, match["value"])
        if match["option"] in "cm":
            return options, [f"-{match['option']}", *rest]
        options += [f"-{match['option']}", *rest[:1]]
        del rest[:1]
    return options, rest or ["-"]


def _words_of(line: str) -> list[str]:
    """Read a shell's command that needs no shell: words and quotes, without pipes, redirections or expansions."""
    if not line.strip() or not _PLAIN_WORDS.fullmatch(_QUOTED.sub("", line)):
        raise refusals.refuse(refusals.SUBPROCESS)
    if sys.platform == "win32":
        from tpuready.guard import windows

        return windows.split_command(line)
    else:  # noqa: RET505 (mypy follows a platform test only through its else)
        return shlex.split(line)


class _Starts:
    """Each method takes the original function and then its arguments."""

    def __init__(self, view: View, state: State) -> None:
        self._view = view
        self._state = state

    def _guarded(self, executable: Any, command: Sequence[Any]) -> tuple[str, list[str]]:
        if isinstance(executable, int) or not command:
            raise refusals.refuse(refusals.SUBPROCESS)
        return guarded(os.fsdecode(executable), [os.fsdecode(word) for word in command], self._state)

    def fork_exec(self, original: Function, /, command: Any, candidates: Any, *args: Any) -> int:
        close, keep, folder, *others = args
        found = next((path for path in candidates if os.path.isfile(path)), candidates[0])
        executable, command = self._guarded(found, command)
        return original(
            command, [os.fsencode(executable)], close, keep, translated(folder, self._view.copy_up), *others
        )

    def execute(self, original: Function, /, path: Any, argv: Any, *args: Any, **kwargs: Any) -> Any:
        if actions := kwargs.get("file_actions"):
            kwargs["file_actions"] = [self._file_action(*action) for action in actions]
        return original(*self._guarded(path, argv), *args, **kwargs)

    def _file_action(self, *action: Any) -> tuple[Any, ...]:
        if len(action) != 5:  # only the one that opens a file is this long
            return action
        return (*action[:2], translated(action[2], self._view.write), *action[3:])

    def system(self, _: Function, /, command: Any) -> int:
        status = subprocess.call(command, shell=True)
        return status if os.name == "nt" else -status if status < 0 else status << 8

    if sys.platform == "win32":

        def create_process(self, original: Function, /, application: str | None, line: str, *args: Any) -> Any:
            from tpuready.guard import windows

            *others, folder, startup = args
            # subprocess wraps a shell's command in quotes without escaping those inside it.
            shell = re.fullmatch(r'(.*cmd\.exe) /c "(.*)"', line, re.IGNORECASE | re.DOTALL)
            command = [shell[1], "/c", shell[2]] if shell else windows.split_command(line)
            executable, command = self._guarded(application or command[0], command)
            line, folder = subprocess.list2cmdline(command), translated(folder, self._view.copy_up)
            return original(application and executable, line, *others, folder, startup)
