"""Writing protocol buffers, in processes that run without the library that defines their messages."""

import struct
from collections.abc import Mapping
from typing import Any


def field(number: int, value: bytes | int) -> bytes:
    """Encode a field that holds a whole number, or bytes such as a message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def varint(value: int) -> bytes:
    """Encode a whole number in groups of 7 bits. A negative one takes all 64 of its two's complement."""
    value &= 2**64 - 1
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def example(row: Mapping[str, Any]) -> bytes:
    """Encode a `tf.train.Example`."""
    entries = (field(1, field(1, name.encode()) + field(2, _feature(value))) for name, value in row.items())
    return field(1, b"".join(entries))


def _feature(value: Any) -> bytes:
    values = value if isinstance(value, list) else [value]
    if isinstance(values[0], int):
        return field(3, field(1, b"".join(map(varint, values))))
    if isinstance(values[0], float):
        return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(1, b"".join(field(1, each if isinstance(each, bytes) else str(each).encode()) for each in values))
