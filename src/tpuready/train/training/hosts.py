"""Passing a value from the first host to the others."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tpuready.records.errors import UsageError
from tpuready.train.training.hardware import Hardware

T = TypeVar("T")


def on_first_host(hardware: Hardware, work: Callable[[], T]) -> T:
    """Do `work` on host 0 alone, and give every host its result or its refusal. All hosts must call this together."""
    outcome: list[T] | UsageError
    try:
        outcome = [work()] if hardware.host == 0 else []
    except UsageError as error:
        outcome = error
    outcome = share(hardware, outcome)
    if isinstance(outcome, UsageError):
        raise outcome
    return outcome[0]


def share(hardware: Hardware, value: T) -> T:
    """Return host 0's value on every host. All hosts must call this together."""
    if hardware.hosts == 1:
        return value
    from jax.experimental.multihost_utils import broadcast_one_to_all

    first = hardware.host == 0
    data = np.frombuffer(pickle.dumps(value if first else None), np.uint8)
    # In two parts, because JAX's integers have 32 bits.
    high, low = broadcast_one_to_all(np.array(divmod(len(data), 2**30), np.int32))
    data = broadcast_one_to_all(data if first else np.zeros(int(high) * 2**30 + int(low), np.uint8))
    return pickle.loads(np.asarray(data, np.uint8).tobytes())
