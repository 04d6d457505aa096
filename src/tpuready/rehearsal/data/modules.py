"""Supplying the modules of Colab, Kaggle, tfds, Hub and TensorBoard to a program that imports one it lacks."""

import ast
import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import FrameType, ModuleType
from typing import Any, NoReturn

from tpuready.rehearsal import frames
from tpuready.rehearsal.failures import Unavailable
from tpuready.rehearsal.session import Session

# Each module, the file here that fills it, and the service whose machines have it.
_SUPPLIED = {
    "google.colab": ("services", "colab"),
    "kaggle_datasets": ("services", "kaggle"),
    "kaggle_secrets": ("services", "kaggle"),
    "kagglehub": ("services", None),
    "tensorflow_datasets": ("tfds.api", None),
    "tensorflow_hub": ("hub", None),
    "tensorboard": ("summaries", None),
}
_SUMMARIES = "tensorflow.python.summary.tb_summary"
_CATCHES_IMPORTS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


def lacks(owner: str, name: str, advice: str) -> NoReturn:
    """Raise an AttributeError that is not held against the program."""
    raise AttributeError(name) from Unavailable(f"the substitute for {owner} has no `{name}`; {advice}")


class Substitute(ModuleType):
    """A module that has only part of the real one."""

    advice = "put that part behind a test, or leave it out for the check"

    def __getattr__(self, name: str) -> Any:
        lacks(self.__name__, name, self.advice)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, session: Session) -> None:
        self._session = session

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        is_part = isinstance(sys.modules.get(parent := name.rpartition(".")[0]), Substitute) and parent != "google"
        if is_part or (name in _SUPPLIED and _is_needed(self._session, name)):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        if name == "google" and any("google.colab" in cell.python for cell in self._session.job.program.cells):
            return importlib.machinery.ModuleSpec(name, None, is_package=True)  # a namespace, as protobuf makes it
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        owner, _, last = spec.name.rpartition(".")
        if spec.name in _SUPPLIED:
            return Substitute(spec.name)
        if not isinstance(child := getattr(sys.modules[owner], last, None), Substitute):
            advice = sys.modules[owner].advice
            raise ModuleNotFoundError(name=spec.name) from Unavailable(f"{spec.name} has no substitute; {advice}")
        return child

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _SUPPLIED:
            importlib.import_module(f"{__package__}.{_SUPPLIED[module.__name__][0]}").fill(self._session, module)


def install(session: Session) -> None:
    """Come last, so that whatever is installed is used."""
    sys.meta_path.append(_Finder(session))


def _is_needed(session: Session, name: str) -> bool:
    """Say whether the program's own import would fail. Libraries and `try` blocks only ask where they are running."""
    frame = importer()
    if frame is not None and name == "tensorboard":  # tf.summary imports it at each call
        return frames.module_of(frame) == _SUMMARIES and frame.f_code.co_name != "<module>"
    if frame is None or (place := session.code.locate(frame)) is None:
        return False
    is_there = _SUPPLIED[name][1] in (None, session.job.tpu.platform)
    return is_there or not is_guarded(session.code.tree_at(place), place.line)


def importer() -> FrameType | None:
    """Return the frame whose import is under way."""
    callers = frames.outwards(sys._getframe())
    return next((each for each in callers if not _is_import_machinery(frames.module_of(each))), None)


def _is_import_machinery(module: str) -> bool:
    return module.startswith(("importlib._bootstrap", "_frozen_importlib", "tpuready.")) or module == "importlib"


def is_guarded(tree: ast.Module, line: int) -> bool:
    """Say whether a line is in a `try` that allows for a failed import."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and node.body[0].lineno <= line <= (node.body[-1].end_lineno or 0):
            caught = [handler.type for handler in node.handlers]
            words = {getattr(part, "id", "") for kind in caught if kind for part in ast.walk(kind)}
            if None in caught or words & _CATCHES_IMPORTS:
                return True
    return False


def part(module: ModuleType, name: str, **members: Any) -> ModuleType:
    """Give a substitute a submodule."""
    child = Substitute(f"{module.__name__}.{name}")
    vars(child).update(members, advice=module.advice)
    setattr(module, name, child)
    return child
