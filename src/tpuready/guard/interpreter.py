"""The start of a Python subprocess: it enters the guard, then does what Python's command line asked for."""

import os
import runpy
import sys

from tpuready.guard import inside, notes
from tpuready.guard.config import STATE_VARIABLE
from tpuready.offline import NO_METADATA


def main(path: list[str]) -> None:
    """Run the task in the arguments, with the module search path that Python set up."""
    _, _, state, *task = sys.argv
    # The program may have given the subprocess an environment of its own.
    os.environ.update(NO_METADATA, **{STATE_VARIABLE: state})
    inside.activate()
    sys.path[:] = path
    try:
        _run(*task)
    except Exception as error:
        if refusal := inside.refusal(error):
            inside.leave_note(notes.REFUSALS, refusal)
        raise


def _run(task: str, *arguments: str) -> None:
    if task == "-m":
        _search_first(os.getcwd())
        sys.argv[:] = arguments
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    elif task == "-c":
        sys.argv[:] = [task, *arguments[1:]]
        _execute(arguments[0], "<string>")
    elif task == "-":
        sys.argv[:] = [task, *arguments]
        _execute(sys.stdin.buffer.read(), "<stdin>")
    else:
        script = inside.resolve(os.path.realpath(task))
        _search_first(os.path.dirname(script))
        sys.argv[:] = [task, *arguments]
        runpy.run_path(script, run_name="__main__")


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _execute(source: str | bytes, name: str) -> None:
    names = vars(sys.modules["__main__"])
    for left_by_bootstrap in ("sys", "path", "main"):
        del names[left_by_bootstrap]
    exec(compile(source, name, "exec", dont_inherit=True), names)
