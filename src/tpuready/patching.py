"""Replacing parts of other libraries, in a way that records each target and misses none in silence."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])


class MissingTarget(AttributeError):
    """This version of a library lacks something that a patch needs."""


class ChangedSignature(RuntimeError):
    """A function takes arguments for which its patch has no parameters."""


class OwnTarget(TypeError):
    """A patch is aimed at tpuready's own code, which has hooks for that."""


def overwrite(owner: Any, **values: Any) -> None:
    """Set attributes of a library's object. It would never read one that it has renamed, so that raises."""
    for name, value in values.items():
        if not hasattr(owner, name):
            raise MissingTarget(f"it has no {_name_of(owner)}.{name}")
        setattr(owner, name, value)


class Patcher:
    """Applies patches. A target that is gone raises `MissingTarget`, unless the patch calls it optional."""

    def __init__(self, on_change: Callable[[str, Exception], None] = lambda target, error: None) -> None:
        self._on_change = on_change
        """Hears of a `ChangedSignature` before it is raised, since the program may catch it."""
        self.targets: list[str] = []
        """The names that were patched or relied on."""
        self.absent: list[str] = []
        """The optional ones that this version lacks."""

    def expect(self, owner: Any, name: str, optional: bool = False) -> bool:
        """Say whether a name exists. Call this for a private name that is only read, so that a rename is noticed."""
        target = _target(owner, name)
        if hasattr(owner, name):
            self.targets.append(target)
            return True
        if not optional:
            raise MissingTarget(f"it has no {target}")
        self.absent.append(target)
        return False

    def replace(self, owner: Any, name: str, value: Any, optional: bool = False) -> None:
        """Set an attribute that exists already."""
        if self.expect(owner, name, optional):
            setattr(owner, name, value)

    def add(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute that the library itself does not have here, such as one that only a TPU's devices have."""
        self.targets.append(_target(owner, name))
        setattr(owner, name, value)

    def around(self, owner: Any, name: str, optional: bool = False) -> Callable[[Wrapper], Wrapper]:
        """Replace `owner.name` by the decorated function, which gets the original as its first argument."""

        def install(wrapper: Wrapper) -> Wrapper:
            if not self.expect(owner, name, optional):
                return wrapper
            original = getattr(owner, name)

            @functools.wraps(original)
            def replacement(*args: Any, **kwargs: Any) -> Any:
                try:
                    return wrapper(original, *args, **kwargs)
                except TypeError as error:
                    if error.__traceback__ and error.__traceback__.tb_next is None and _takes(original, args, kwargs):
                        changed = ChangedSignature(f"{_target(owner, name)} takes other arguments than it did")
                        self._on_change(_name_of(owner), changed)
                        raise changed from error
                    raise

            # TensorFlow reads argument names without following `__wrapped__`.
            with contextlib.suppress(TypeError, ValueError):
                replacement.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
            setattr(owner, name, replacement)
            return wrapper

        return install

    def change_argument(
        self, owner: Any, name: str, index: int, keyword: str, change: Callable[[Any], Any], optional: bool = False
    ) -> None:
        """Make a function, or a class, pass one argument through `change`, whether it comes by position or by name."""
        if not self.expect(owner, name, optional):
            return
        original = getattr(owner, name)

        @functools.wraps(original, updated=() if isinstance(original, type) else functools.WRAPPER_UPDATES)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if index < len(args):
                args = (*args[:index], change(args[index]), *args[index + 1 :])
            elif keyword in kwargs:
                kwargs[keyword] = change(kwargs[keyword])
            return original(*args, **kwargs)

        if isinstance(original, type):
            # Keep static methods, such as cv2.VideoWriter.fourcc, within reach.
            vars(wrapper).update({each: getattr(original, each) for each in dir(original) if not each.startswith("_")})
        # Its source would otherwise be rewritten by TensorFlow's AutoGraph, which knows this mark.
        wrapper.autograph_info__ = None  # type: ignore[attr-defined]
        setattr(owner, name, wrapper)


def _takes(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def _target(owner: Any, name: str) -> str:
    target = f"{_name_of(owner)}.{name}"
    if target.startswith("tpuready."):
        raise OwnTarget(f"{target} is tpuready's own; listen to a hook instead")
    return target


def _name_of(owner: Any) -> str:
    if inspect.ismodule(owner):
        return owner.__name__
    kind = owner if isinstance(owner, type) else type(owner)
    return f"{kind.__module__}.{kind.__qualname__}"
