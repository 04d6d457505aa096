"""Keeping a program's loggers, plots and logins from stopping the check."""

import functools
import importlib.abc
import importlib.machinery
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from tpuready.records.gaps import GapCode
from tpuready.records.observations import Raised
from tpuready.rehearsal.data import inert, modules
from tpuready.rehearsal.frames import is_installed
from tpuready.rehearsal.session import Session

_LOGINS = {"huggingface_hub": ("login", "notebook_login", "interpreter_login"), "kagglehub": ("login",)}


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives inert modules to the program's own imports. A library that looks for an optional package finds none."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        is_part = isinstance(sys.modules.get(name.rpartition(".")[0]), inert.Module)
        if is_part or (name in inert.PACKAGES and self._replaces(name)):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def _replaces(self, name: str) -> bool:
        importer = modules.importer()
        if importer is None or (place := self._session.code.locate(importer)) is None:
            return False
        others = (finder for finder in sys.meta_path if not type(finder).__module__.startswith("tpuready."))
        if found := next(filter(None, (finder.find_spec(name, None) for finder in others)), None):
            # A folder without code, as a tracker leaves one for its logs, is no package. The user's own module is.
            return name in inert.TRACKERS and (found.origin is None or is_installed(found.origin))
        return not modules.is_guarded(self._session.code.tree_at(place), place.line)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return inert.Module(spec.name)

    def exec_module(self, module: Any) -> None:
        inert.fill(self._session, module)


def install(session: Session) -> None:
    sys.meta_path.insert(0, _Finder(session))
    os.environ["WANDB_MODE"] = "disabled"  # for a library that imports the real one
    session.describers.append(_describe)
    for package in _LOGINS:
        session.on_import(package, functools.partial(_skip_logins, session))


def _skip_logins(session: Session, module: ModuleType) -> None:
    def login(*args: Any, **kwargs: Any) -> None:
        session.gap(GapCode.MADE_UP, f"the login of {module.__name__} was skipped")

    if not session.job.allow_network:
        for name in _LOGINS[module.__name__]:
            session.patcher.add(module, name, login)


def _describe(error: BaseException, raised: Raised) -> Raised:
    """Hold nothing against the program that an inert object is part of."""
    replaced = [name for name in sorted(inert.PACKAGES) if isinstance(sys.modules.get(name), inert.Module)]
    named = [name for name in replaced if re.search(rf"\b{name}\b", raised.message)]
    if "tqdm" in replaced and (raised.name or "").startswith("progress_"):  # the methods that tqdm adds to pandas
        named = ["tqdm"]
    is_involved = named or "Inert" in raised.message or isinstance(getattr(error, "obj", None), inert.Inert)
    if raised.rehearsal_fault or not replaced or not is_involved:
        return raised
    suspects = named or replaced
    why = f"it needs a value from {' or '.join(suspects)}, which is inert in this check; {inert.advice(suspects[0])}"
    return replace(raised, rehearsal_fault=why)
