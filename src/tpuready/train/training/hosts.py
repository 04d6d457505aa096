"""Passing values between hosts. All hosts must call each function here together."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tpuready.records.errors import UsageError
from tpuready.train.training.hardware import Hardware

T = TypeVar("T")


def keeper_of(hardware: Hardware, newest_step: int) -> int:
    """Return the host that reads and writes a run's folder, given this host's newest checkpoint there, or -1.

    A pod may number its hosts anew at each start. So the newest checkpoint decides, and then the launch's order.
    """
    offers = gather(hardware, [newest_step, -hardware.worker]).tolist()
    return int(offers.index(max(offers)))


def on_host(hardware: Hardware, host: int, work: Callable[[], T]) -> T:
    """Do `work` on one host alone, and give every host its result or its refusal."""
    outcome: list[T] | UsageError
    try:
        outcome = [work()] if hardware.host == host else []
    except UsageError as error:
        outcome = error
    outcome = share(hardware, outcome, host)
    if isinstance(outcome, UsageError):
        raise outcome
    return outcome[0]


def gather(hardware: Hardware, numbers: Sequence[int]) -> Any:
    """Return the numbers of all hosts, as (hosts, numbers)."""
    own = np.array([numbers], np.int32)
    if hardware.hosts == 1:
        return own
    from jax.experimental.multihost_utils import process_allgather

    return np.asarray(process_allgather(own, tiled=True))


def share(hardware: Hardware, value: T, host: int = 0) -> T:
    """Return one host's value on every host."""
    if hardware.hosts == 1:
        return value
    from jax.experimental.multihost_utils import broadcast_one_to_all

    sends = hardware.host == host
    data = np.frombuffer(pickle.dumps(value if sends else None), np.uint8)
    # In two parts, because JAX's integers have 32 bits.
    high, low = broadcast_one_to_all(np.array(divmod(len(data), 2**30), np.int32), sends)
    data = broadcast_one_to_all(data if sends else np.zeros(int(high) * 2**30 + int(low), np.uint8), sends)
    return pickle.loads(np.asarray(data, np.uint8).tobytes())
