"""Settings and code as JSON that is the same in every process: without numbered names, paths or line numbers."""

import dis
import functools
import hashlib
import inspect
import json
import math
import os
import sys
import types
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from tpuready.train.supervision import supervisor
from tpuready.train.training.checksums import checksum
from tpuready.train.training.models import is_stock

_LONGEST = 20  # Longer lists and strings become digests, so that no data and no access token is copied.
_SAMPLED_BYTES = 2**24
_DEEPEST = 12
# What Keras adds to a configuration to name a thing, to find its class again, or about the batch that built it.
_INCIDENTAL = ("name", "module", "registered_name", "shared_object_id", "build_config")
_PYTHON = f"code for Python {sys.version_info.major}.{sys.version_info.minor}"


def digest(description: Any) -> str:
    """Shorten a description."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def describe(thing: Any, read: Collection[str] = (), depth: int = 0) -> Any:
    """Describe data, a function or a Keras object.

    `read` holds the words of the code that uses it. Of a dict or an object with many settings, only those count.
    """

    def inner(part: Any) -> Any:
        return describe(part, read, depth + 1)

    if isinstance(thing, np.number | np.bool_):
        thing = thing.item()
    if isinstance(thing, float) and not math.isfinite(thing):
        return str(thing)
    if thing is None or isinstance(thing, bool | int | float):
        return thing
    if isinstance(thing, str):
        return "a path" if os.sep in thing else thing if len(thing) <= _LONGEST else digest(thing)
    if depth > _DEEPEST or isinstance(thing, keras.Layer | keras.Variable | keras.callbacks.Callback):
        return None
    if isinstance(thing, Mapping):
        keys = [key for key in thing if key in read] or ([] if thing is os.environ else thing)
        return None if _is_traced(thing) else {str(key): inner(thing[key]) for key in keys if key not in _INCIDENTAL}
    if isinstance(thing, list | tuple | set | frozenset):
        parts = sorted(map(inner, thing), key=str) if isinstance(thing, set | frozenset) else list(map(inner, thing))
        return parts if len(parts) <= _LONGEST else digest(parts)
    if isinstance(thing, np.ndarray):
        return None if thing.dtype.hasobject else checksum(thing, _SAMPLED_BYTES)
    if hasattr(type(thing), "get_config"):
        return configured(thing, depth)
    if callable(thing) and not isinstance(thing, type):
        return _callable(thing, depth)
    held = {name: inspect.getattr_static(thing, name, None) for name in read}
    return {name: inner(value) for name, value in held.items() if _is_data(value)}


def configured(thing: Any, depth: int = 0) -> dict[str, Any]:
    """Describe a Keras object by its class and its configuration."""
    is_layer = isinstance(thing, keras.Layer)
    try:
        with warnings.catch_warnings(action="ignore"):  # about saving a lambda, which this does not do
            config = thing.get_config()
    except Exception:  # A class of the user's need not have one.
        return {"class": type(thing).__name__} if is_layer else with_attributes(thing, depth=depth)
    code = {} if is_layer else _methods(thing, depth)
    return {"class": type(thing).__name__, **(describe(config, depth=depth + 1) or {}), **code}


def with_attributes(thing: Any, without: Collection[str] = (), depth: int = 0) -> dict[str, Any]:
    """Describe an object by its class, its public attributes and the user's methods."""
    read = {word for method in _own_functions(thing).values() for word in _words(method)}
    attributes = {
        name: describe(value, read, depth + 1)
        for name, value in getattr(thing, "__dict__", {}).items()
        if not name.startswith("_") and name not in (*without, *_INCIDENTAL)
    }
    return {"class": type(thing).__name__, **attributes, **_methods(thing, depth)}


def code_of(function: types.FunctionType) -> dict[str, str]:
    """Return a digest of a function's instructions, under a key that names the only Python for which it holds."""

    def operand(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasconst:
            return None if isinstance(step.argval, types.CodeType) else describe(step.argval)
        return step.argval if step.opcode in dis.hasname else step.arg

    if supervisor().rewrites_code:
        return {}
    steps = (step for code in _codes(function.__code__) for step in dis.get_instructions(code))
    return {_PYTHON: digest([[step.opname, operand(step)] for step in steps if step.opname != "NOP"])}


def _is_traced(serialized: Mapping[Any, Any]) -> bool:
    """Tell a saved lambda, whose trace shows what it does, or a saved layer, which has an entry of its own."""
    kind, config = serialized.get("class_name"), serialized.get("config")
    return isinstance(kind, str) and (kind == "__lambda__" or (isinstance(config, Mapping) and "trainable" in config))


def _is_data(attribute: Any) -> bool:
    is_code = callable(attribute) or hasattr(type(attribute), "__get__") or inspect.ismodule(attribute)
    return attribute is not None and not is_code


def _callable(thing: Any, depth: int) -> Any:
    thing = inspect.unwrap(thing)  # from within `jax.jit`, `tf.function` and the like
    if isinstance(thing, functools.partial):
        return describe([thing.func, thing.args, thing.keywords], depth=depth + 1)
    if isinstance(thing, types.MethodType):
        return [_callable(thing.__func__, depth), describe(thing.__self__, _words(thing.__func__), depth + 3)]
    if isinstance(thing, types.FunctionType):
        return thing.__name__ if is_stock(thing) else _function(thing, depth)
    return with_attributes(thing, depth=depth)


def _own_functions(thing: Any) -> dict[str, Any]:
    """Return the methods that an object has from no class of Keras's, nor from one that those derive from."""
    stock = {base for kind in type(thing).__mro__ if is_stock(kind) for base in kind.__mro__}
    members = (member for kind in reversed(type(thing).__mro__) if kind not in stock for member in vars(kind).items())
    return {name: member for name, member in members if inspect.isfunction(member) and name != "__init__"}


def _methods(thing: Any, depth: int) -> dict[str, Any]:
    return {f"{name}()": describe(method, depth=depth + 1) for name, method in _own_functions(thing).items()}


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _words(function: Any) -> list[str]:
    """Return the names and strings in a function's code."""
    codes = _codes(function.__code__) if inspect.isfunction(function) else ()
    return sorted({word for code in codes for word in (*code.co_names, *code.co_consts) if isinstance(word, str)})


def _function(function: types.FunctionType, depth: int) -> dict[str, Any]:
    """Describe a function's instructions, and the values that it takes from its defaults, closure and module."""
    if supervisor().rewrites_code:
        return {}
    steps = (step for code in _codes(function.__code__) for step in dis.get_instructions(code))
    module = function.__globals__
    taken = {step.argval: module.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        taken[name] = None if cell == types.CellType() else cell.cell_contents
    taken["defaults"] = [function.__defaults__, function.__kwdefaults__]
    # A function of another module is a library's, and its name in the instructions stands for it.
    own = {
        name: describe(value, _words(function), depth + 3)
        for name, value in taken.items()
        if value is not None and not (inspect.isfunction(value) and value.__globals__ is not module)
    }
    return own | code_of(function)
