"""Replacing parts of a framework, and failing cleanly where a version lacks them."""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from tpuready.records.observations import Gap
from tpuready.rehearsal import channel

Wrapper = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Wrapper], Wrapper]:
    """Replace `owner.name` by the decorated function, which gets the original as its first argument."""

    def install(wrapper: Wrapper) -> Wrapper:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        # TensorFlow reads argument names without following `__wrapped__`.
        with contextlib.suppress(TypeError, ValueError):
            replacement.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
        setattr(owner, name, replacement)
        return wrapper

    return install


def replace(owner: Any, name: str, value: Any) -> None:
    """Set an attribute that must exist already, so that a rename upstream is noticed."""
    getattr(owner, name)
    setattr(owner, name, value)


@contextlib.contextmanager
def supported(framework: str, version: str) -> Iterator[None]:
    """End the rehearsal as inconclusive if the patches inside do not fit this version."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        channel.give_up(
            "unsupported-version",
            f"tpuready cannot rehearse with {framework} {version} ({error}); see the README for versions that work",
        )


def own_fault(error: BaseException) -> str:
    """Describe a failure of the rehearsal's own code."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    detail = " ".join(str(error).split())[:300]
    return (
        f"tpuready itself failed ({type(error).__name__} in {place.name}: {detail}); "
        "this says nothing about the program, so please report it"
    )


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """Keep a failure of the rehearsal's own code away from the program; the check becomes inconclusive."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        channel.emit_once(Gap("internal", own_fault(error), "skipped", fatal=True))
