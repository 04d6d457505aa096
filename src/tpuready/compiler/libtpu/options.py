"""XLA's `CompileOptionsProto`, written by hand because the worker loads no framework and so has no schema."""

from collections.abc import Mapping


def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _nested(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def compile_options(replicas: int, partitions: int, shardy: bool, flags: Mapping[str, int]) -> bytes:
    """Return serialized options for `replicas` copies of a program split over `partitions` cores."""
    build = _number(1, -1) + _number(4, replicas) + _number(5, partitions)  # device_ordinal, then the two counts
    # Without an assignment of devices the compiler crashes on slices of more than one machine.
    columns = (range(partition, replicas * partitions, partitions) for partition in range(partitions))
    devices = b"".join(_nested(3, _nested(1, b"".join(map(_varint, column)))) for column in columns)
    build += _nested(9, _number(1, replicas) + _number(2, partitions) + devices)
    if partitions > 1:
        build += _number(6, True) + _number(12, True)  # SPMD, with the outputs' sharding left to the compiler
    if shardy:
        build += _number(19, True)
    overrides = (_nested(1, name.encode()) + _nested(2, _number(3, value)) for name, value in flags.items())
    return _nested(3, build) + b"".join(_nested(7, entry) for entry in overrides)
