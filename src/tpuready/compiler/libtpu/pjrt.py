"""The few calls of the PJRT C API that compile a program with no TPU attached.

The slots and field orders are those of OpenXLA's `pjrt_c_api.h`, an interface that only ever grows at its end.
"""

import ctypes
from collections.abc import Mapping
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from enum import IntEnum
from typing import Any

_WORDS_BEFORE_SLOTS = 5
_STRING, _INTEGER_LIST = 0, 2
_MEMORY_FIELDS = ("code", "arguments", "outputs", "aliased", "temporaries")
# Newer libraries refuse an argument struct that is shorter than the one they know.
_SPARE_WORDS = 24


class _Slot(IntEnum):
    ERROR_MESSAGE = 1
    PLUGIN_INITIALIZE = 3
    EXECUTABLE_DESTROY = 40
    TOPOLOGY_CREATE = 82
    COMPILE = 89
    MEMORY_STATS = 96


class _NamedValue(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("extension", c_void_p),
        ("name", c_char_p),
        ("name_size", c_size_t),
        ("type", c_int),
        ("value", c_void_p),
        ("value_size", c_size_t),
    )


class Refusal(Exception):
    """The library answered a call with an error."""


def _arguments(**fields: tuple[Any, Any]) -> Any:
    layout = [("size", c_size_t), ("extension", c_void_p), *((name, kind) for name, (kind, _) in fields.items())]
    struct = type("Arguments", (ctypes.Structure,), {"_fields_": layout})
    return struct(ctypes.sizeof(struct), None, *(value for _, value in fields.values()))


def _sized(name: str, value: bytes) -> dict[str, tuple[Any, Any]]:
    return {name: (c_char_p, value), f"{name}_size": (c_size_t, len(value))}


_OUT = (c_void_p, None)


class Plugin:
    """A loaded libtpu."""

    def __init__(self, library: str) -> None:
        entry = ctypes.CDLL(library).GetPjrtApi
        entry.restype = ctypes.POINTER(c_void_p)
        self._table = entry()
        self._call(_Slot.PLUGIN_INITIALIZE, _arguments())

    def topology(self, name: str, options: Mapping[str, str | tuple[int, ...]]) -> int:
        """Describe a slice such as `v5e:2x4` and return a handle to the description."""
        buffers: list[Any] = []  # keeps the values alive during the call
        values = (_NamedValue * len(options))()
        for index, (key, value) in enumerate(options.items()):
            text = isinstance(value, str)
            buffers.append(
                ctypes.create_string_buffer(value.encode())
                if isinstance(value, str)
                else (c_int64 * len(value))(*value)
            )
            kind, address = _STRING if text else _INTEGER_LIST, ctypes.addressof(buffers[-1])
            values[index] = _NamedValue(
                ctypes.sizeof(_NamedValue), None, key.encode(), len(key), kind, address, len(value)
            )
        arguments = _arguments(
            **_sized("name", name.encode()),
            options=(c_void_p, ctypes.addressof(values)),
            count=(c_size_t, len(options)),
            topology=_OUT,
        )
        return self._call(_Slot.TOPOLOGY_CREATE, arguments).topology

    def compile(self, topology: int, code: bytes, code_format: str, options: bytes) -> dict[str, int]:
        """Compile a module and return the bytes it takes on one core, by kind."""
        program = _arguments(**_sized("code", code), **_sized("format", code_format.encode()))
        arguments = _arguments(
            topology=(c_void_p, topology),
            program=(c_void_p, ctypes.addressof(program)),
            **_sized("options", options),
            client=_OUT,
            executable=_OUT,
        )
        executable = (c_void_p, self._call(_Slot.COMPILE, arguments).executable)
        try:
            fields = [*_MEMORY_FIELDS, *(f"spare{index}" for index in range(_SPARE_WORDS))]
            memory = _arguments(executable=executable, **dict.fromkeys(fields, (c_int64, 0)))
            self._call(_Slot.MEMORY_STATS, memory)
            return {name: getattr(memory, name) for name in _MEMORY_FIELDS}
        finally:
            self._call(_Slot.EXECUTABLE_DESTROY, _arguments(executable=executable))

    def _invoke(self, slot: _Slot, arguments: Any) -> int | None:
        function = ctypes.CFUNCTYPE(c_void_p, c_void_p)(self._table[_WORDS_BEFORE_SLOTS + slot])
        return function(ctypes.addressof(arguments))

    def _call(self, slot: _Slot, arguments: Any) -> Any:
        if error := self._invoke(slot, arguments):
            message = _arguments(error=(c_void_p, error), text=_OUT, length=(c_size_t, 0))
            self._invoke(_Slot.ERROR_MESSAGE, message)
            raise Refusal(ctypes.string_at(message.text, message.length).decode(errors="replace"))
        return arguments
