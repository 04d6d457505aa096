"""Tracing an error about a deleted array back to the call that it was donated to."""

import contextlib
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

import jax

from tpuready.records.failures import Raised
from tpuready.records.location import Location
from tpuready.records.runtime import ReadAfterDonation
from tpuready.records.tensors import TensorInfo
from tpuready.rehearsal import failures
from tpuready.rehearsal.frameworks.jax.donation import buffers
from tpuready.rehearsal.frameworks.jax.donation.buffers import Buffers
from tpuready.rehearsal.session import Session

_DELETED = re.compile(r"(?:Array|[Bb]uffer) has been deleted|deleted or donated buffer")


def describe(session: Session, error: BaseException, raised: Raised) -> Raised:
    """Report the donation behind an exception, if there is one."""
    if _DELETED.search(raised.message):
        with session.contained():
            _report(session, failures.passed(error), raised)
    return raised


def _report(session: Session, passed: list[FrameType], raised: Raised) -> None:
    table = session.part(Buffers)
    holders = list(_holders(session, passed[-1], raised))
    # Where JAX's compiled code raises, no frame of its own says which array it was.
    inside = (value for frame in reversed(passed) if not session.code.locate(frame) for value in _own_arrays(frame))
    candidates = [*inside, *(array for _, array in holders)] or table.living()[::-1]
    array = next((each for each in candidates if each.is_deleted()), None)
    if (buffer := table.known(array)) is None or buffer.donation is None:
        return
    for frame in reversed(passed):
        holders += _holders(session, frame, raised)
    variable = next((name for name, each in holders if each is array), "")
    info = TensorInfo(array.shape, array.dtype.name)  # type: ignore[union-attr]
    sources = session.code.sources.values()
    assignments = tuple(
        Location(each.path, line, each.cell) for each in sources for line in each.outline.assignments(variable)
    )
    session.emit(ReadAfterDonation(raised.stack, buffer.donation, info, variable, assignments))


def _own_arrays(frame: FrameType) -> Iterator[Any]:
    """Yield the deleted arrays that a frame names directly."""
    arrays = map(buffers.plain, list(frame.f_locals.values()))
    return (array for array in arrays if array is not None and array.is_deleted())


def _holders(session: Session, frame: FrameType, raised: Raised) -> Iterator[tuple[str, Any]]:
    """Yield the variables in the failing statement of a user's frame, each with the deleted arrays that it holds."""
    source = session.code.sources.get(frame.f_code.co_filename)
    if source is None:
        return
    lines = {place.line for place in raised.stack if (place.path, place.cell) == (source.path, source.cell)}
    values = frame.f_globals | dict(frame.f_locals)
    for name in source.outline.names_read(lines):
        with contextlib.suppress(Exception):  # the program's own containers may refuse to be flattened
            arrays = map(buffers.plain, jax.tree.leaves(values.get(name)))
            yield from ((name, array) for array in arrays if array is not None and array.is_deleted())
