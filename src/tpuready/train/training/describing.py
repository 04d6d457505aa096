"""Settings and code as JSON that is the same in every process: without numbered names, paths or line numbers."""

import dis
import functools
import hashlib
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

from tpuready.train.training.checksums import checksum
from tpuready.train.training.models import is_stock

_LONGEST_LIST = 32
_DEEPEST = 12
# What Keras adds to a configuration to name a thing, to find its class again, or about the batch that built it.
_INCIDENTAL = ("name", "module", "registered_name", "shared_object_id", "build_config")
_PYTHON = f"code for Python {sys.version_info.major}.{sys.version_info.minor}"


def digest(description: Any) -> str:
    """Shorten a description."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def describe(thing: Any, read: Collection[str] = (), depth: int = 0) -> Any:
    """Describe data, a function or a Keras object. Of any other object, only the attributes in `read` count."""

    def inner(part: Any) -> Any:
        return describe(part, read, depth + 1)

    if isinstance(thing, np.generic):
        thing = thing.item()
    if isinstance(thing, float) and not math.isfinite(thing):
        return str(thing)
    if thing is None or isinstance(thing, bool | int | float):
        return thing
    if isinstance(thing, str):
        return "a path" if os.sep in thing else thing
    if depth > _DEEPEST or isinstance(thing, keras.Layer | keras.Variable | keras.callbacks.Callback):
        return None
    if isinstance(thing, Mapping):
        if thing.get("class_name") == "__lambda__" or _is_layer(thing):
            return None  # The trace shows what a lambda does, and every layer has an entry of its own.
        return {str(key): inner(value) for key, value in thing.items() if key not in _INCIDENTAL}
    if isinstance(thing, list | tuple | set | frozenset):
        parts = sorted(map(inner, thing), key=str) if isinstance(thing, set | frozenset) else list(map(inner, thing))
        return parts if len(parts) <= _LONGEST_LIST else digest(parts)
    if isinstance(thing, np.ndarray):
        return None if thing.dtype.hasobject else checksum(thing)
    if isinstance(thing, functools.partial):
        return inner([thing.func, thing.args, thing.keywords])
    if isinstance(thing, types.MethodType):
        return [inner(thing.__func__), describe(thing.__self__, _names(thing.__func__), depth + 1)]
    if isinstance(thing, types.FunctionType):
        return thing.__name__ if is_stock(thing) else _function(thing, depth)
    if hasattr(thing, "get_config") and not isinstance(thing, type):
        return configured(thing, depth)
    if callable(thing) and not isinstance(thing, type) and _methods(thing):
        return with_attributes(thing, depth=depth)
    held = {name: getattr(thing, name) for name in read if name in dir(thing) and not _is_computed(thing, name)}
    return {name: inner(value) for name, value in held.items() if not callable(value) and not _is_module(value)}


def configured(thing: Any, depth: int = 0) -> dict[str, Any]:
    """Describe a Keras object by its class and its configuration."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about saving a lambda, which this does not do
            config = thing.get_config()
    except Exception:  # A class of the user's need not have one.
        return (
            {"class": type(thing).__name__} if isinstance(thing, keras.Layer) else with_attributes(thing, depth=depth)
        )
    code = {} if isinstance(thing, keras.Layer) else _methods(thing, depth)
    return {"class": type(thing).__name__, **(describe(config, depth=depth + 1) or {}), **code}


def with_attributes(thing: Any, without: Collection[str] = (), depth: int = 0) -> dict[str, Any]:
    """Describe an object by its class, its public attributes and the user's methods."""
    read = {name for method in _own_functions(thing).values() for name in _names(method)}
    public = {
        key: value for key, value in getattr(thing, "__dict__", {}).items() if key[0] != "_" and key not in without
    }
    return {"class": type(thing).__name__, **(describe(public, read, depth + 1) or {}), **_methods(thing, depth)}


def _is_layer(serialized: Mapping[str, Any]) -> bool:
    return (
        "class_name" in serialized and isinstance(config := serialized.get("config"), Mapping) and "trainable" in config
    )


def _is_module(thing: Any) -> bool:
    return isinstance(thing, types.ModuleType)


def _is_computed(owner: Any, name: str) -> bool:
    """Say whether reading an attribute would run code."""
    return name.startswith("__") or isinstance(getattr(type(owner), name, None), property | functools.cached_property)


def _own_functions(thing: Any) -> dict[str, Any]:
    own = [kind for kind in reversed(type(thing).__mro__) if not is_stock(kind) and kind.__module__ != "builtins"]
    stock = {base for kind in type(thing).__mro__ if is_stock(kind) for base in kind.__mro__}
    members = (member for kind in own if kind not in stock for member in vars(kind).items())
    return {name: member for name, member in members if isinstance(member, types.FunctionType) and name != "__init__"}


def _methods(thing: Any, depth: int = _DEEPEST) -> dict[str, Any]:
    return {f"{name}()": describe(method, depth=depth + 1) for name, method in _own_functions(thing).items()}


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _names(function: Any) -> list[str]:
    codes = _codes(function.__code__) if isinstance(function, types.FunctionType) else ()
    return sorted({name for code in codes for name in code.co_names})


def _function(function: types.FunctionType, depth: int) -> dict[str, Any]:
    """Describe a function's instructions, and the values that it takes from its defaults, closure and module."""
    names = _names(function)
    taken = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            taken[name] = cell.cell_contents
    # A function of another module is a library's, and its name in the instructions stands for it.
    taken = {
        name: value
        for name, value in taken.items()
        if value is not function and getattr(value, "__globals__", function.__globals__) is function.__globals__
    }
    defaults = {"defaults": [function.__defaults__, function.__kwdefaults__]}
    return (describe(taken | defaults, names, depth + 3) or {}) | code_of(function)


def code_of(function: types.FunctionType) -> dict[str, str]:
    """Return a digest of a function's instructions, under a key that names the only Python for which it holds."""

    def operand(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasconst:
            return None if isinstance(step.argval, types.CodeType) else describe(step.argval)
        return step.argval if step.opcode in dis.hasname else step.arg

    steps = (step for code in _codes(function.__code__) for step in dis.get_instructions(code))
    return {_PYTHON: digest([[step.opname, operand(step)] for step in steps if step.opname != "NOP"])}
