"""Trying each adapter on a tiny program of its own, so that a framework's upgrade cannot change a verdict in silence.

An adapter's `self_test` has `setting`, which is None unless the program has used the framework, and `checks`.
"""

import hashlib
import importlib
import os
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

from tpuready.catalogue import frameworks
from tpuready.program.outline import Outline
from tpuready.records.failures import Raised
from tpuready.records.gaps import GapCode
from tpuready.records.observations import Ended, Gap, SelfTested
from tpuready.rehearsal import failures
from tpuready.rehearsal.frames import SourceFile
from tpuready.rehearsal.session import Session

_ADAPTERS = {"jax": "jax", "tensorflow": "tensorflow", "keras": "keras", "tf_keras": "keras"}


def run(session: Session) -> None:
    """Test the adapters that the program has used. This disturbs the session, so all else must have been reported."""
    for package, adapter in _ADAPTERS.items():
        if session.job.role or session.job.first_host or sys.modules.get(package) is None:
            continue
        test = importlib.import_module(f"{__package__}.{adapter}.self_test")
        if (setting := test.setting(session, sys.modules[package])) is None:
            continue
        if frameworks.is_newer_than_tested(package):
            session.gap(GapCode.NEWER_VERSION, _newer(package, session.patcher.absent))
        if (key := _key(test, package, setting)) in session.job.self_tested:
            continue
        if problem := _problem(session, test, package):
            session.emit(Gap(GapCode.UNSUPPORTED_VERSION, frameworks.unsupported(package, problem), fatal=True))
            return
        session.emit(SelfTested(key))


def failure_of(session: Session, work: Callable[[], object]) -> Raised:
    """Return the record of the exception that some work is meant to raise."""
    try:
        work()
    except Exception as error:
        return failures.describe(session, error)
    raise AssertionError("a faulty program raised nothing")


def _problem(session: Session, test: ModuleType, package: str) -> str | None:
    seen: list[object] = []

    def take(observation: object) -> None:
        is_the_end = isinstance(observation, Ended) or (isinstance(observation, Gap) and observation.fatal)
        (send if is_the_end else seen.append)(observation)

    # The test's lines pass for the user's. A new thread is outside the program's meshes, scopes and strategies.
    session.code.sources[str(test.__file__)] = SourceFile("self_test.py", None, Outline())
    with session.diverted(take) as send, warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(lambda: list(test.checks(session, sys.modules[package], seen)))
        error = outcome.exception()
    del session.code.sources[str(test.__file__)]
    if error:
        return f"its self-test raised {type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return next((f"its self-test missed {what}" for what, holds in outcome.result() if not holds), None)


def _key(test: ModuleType, package: str, setting: str) -> str:
    """Name this installation: of the test, and of every framework that is loaded, since they work together."""
    modules = [test, *filter(None, map(sys.modules.get, (*_ADAPTERS, "jaxlib", "tpuready")))]
    stamps = [
        (frameworks.version_of(each.__name__), each.__file__, os.path.getmtime(each.__file__ or "")) for each in modules
    ]
    return hashlib.sha256(repr((package, setting, stamps)).encode()).hexdigest()[:16]


def _newer(package: str, absent: list[str]) -> str:
    newest = frameworks.tested()[package][-1]
    message = (
        f"{package} {frameworks.version_of(package)} is newer than {newest}, the newest that tpuready is tested with"
    )
    lacking = ", ".join(target for target in absent if target.startswith(package))
    return f"{message}; it has no {lacking}" if lacking else message
