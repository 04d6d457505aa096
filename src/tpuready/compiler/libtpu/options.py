"""XLA's `CompileOptionsProto`, written by hand because the worker loads no framework and so has no schema."""

from collections.abc import Mapping

from tpuready.protobuf import field, varint


def compile_options(replicas: int, partitions: int, shardy: bool, flags: Mapping[str, int]) -> bytes:
    """Return serialized options for `replicas` copies of a program split over `partitions` cores."""
    build = field(1, -1) + field(4, replicas) + field(5, partitions)  # device_ordinal, then the two counts
    # Without an assignment of devices the compiler crashes on slices of more than one machine.
    columns = (range(partition, replicas * partitions, partitions) for partition in range(partitions))
    devices = b"".join(field(3, field(1, b"".join(map(varint, column)))) for column in columns)
    build += field(9, field(1, replicas) + field(2, partitions) + devices)
    if partitions > 1:
        build += field(6, True) + field(12, True)  # SPMD, with the outputs' sharding left to the compiler
    if shardy:
        build += field(19, True)
    overrides = (field(1, name.encode()) + field(2, field(3, value)) for name, value in flags.items())
    return field(3, build) + b"".join(field(7, entry) for entry in overrides)
