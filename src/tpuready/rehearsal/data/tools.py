"""Keeping a program's loggers, plots and logins from stopping the check."""

import functools
import os
import re
import sys
from dataclasses import replace
from types import ModuleType
from typing import Any

from tpuready.records.failures import Raised
from tpuready.records.gaps import GapCode
from tpuready.rehearsal.data import inert
from tpuready.rehearsal.session import Session

_LOGINS = {"huggingface_hub": ("login", "notebook_login", "interpreter_login"), "kagglehub": ("login",)}


def install(session: Session) -> None:
    os.environ["WANDB_MODE"] = "disabled"  # for a library that imports the real one
    session.hooks.failed.add(_describe)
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
    if raised.withheld or not replaced or not is_involved:
        return raised
    suspects = named or replaced
    why = f"it needs a value from {' or '.join(suspects)}, which is inert in this check; {inert.advice(suspects[0])}"
    return replace(raised, withheld=why)
