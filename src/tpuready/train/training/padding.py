"""Keeping padding out of a computation that mixes rows, where no mask can: such a step is given the real rows alone."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tpuready.train.training.computation import Computation, Task
from tpuready.train.training.hardware import Hardware
from tpuready.train.training.hosts import gather
from tpuready.train.training.mixing import Mixing, Outline, mixing_of
from tpuready.train.training.rows import Rows, map_arrays
from tpuready.train.training.runner import Runner


class Padding:
    """Finds out, at the first batch for which it matters, whether each kind of step can bear padding."""

    def __init__(self, computation: Computation, runner: Runner, hardware: Hardware) -> None:
        self._computation, self._runner, self._hardware = computation, runner, hardware
        self._cores_are_apart = hardware.backend == "tensorflow" and hardware.cores > 1
        self._mixing: dict[Task, Mixing] = {}
        self._kept: dict[tuple[Task, int], Outline] = {}

    def real_rows(self, task: Task, rows: Rows) -> int | None:
        """Return the number of real rows on all hosts if the step needs exactly those, and None if a mask will do."""
        hosts = self._hardware.hosts
        if hosts == 1 and not self._cores_are_apart and rows.mask.all():
            return None
        mixing = self._mixing.get(task) or self._study(task, rows)
        if not mixing.needs_real_rows:
            return None
        real = int(gather(self._hardware, [rows.mask.sum()]).sum())
        is_needed = real < hosts * len(rows.mask) or (mixing.needs_all_rows and self._cores_are_apart)
        return real if real and is_needed else None

    def outline(self, task: Task, rows: Rows, size: int, *, keep: bool = False) -> Outline:
        """Trace a step for `size` rows like those of `rows`. With `keep`, the trace also serves the next call."""
        if (kept := self._kept.pop((task, size), None)) is not None and not keep:
            return kept
        added, sees_padding = 0, False

        def traced(values: list[Any], rows: Rows) -> list[Any]:
            nonlocal added, sees_padding
            results, added, sees_padding = self._computation.outline(task, values, rows)
            return results

        like = map_arrays(lambda array: np.broadcast_to(array[:1], (size, *array.shape[1:])), rows)
        graph = self._runner.graph(traced, [variable.value for variable in self._computation.models.variables], like)
        outline = Outline(graph, added, sees_padding)
        if keep:
            self._kept[task, size] = outline
        return outline

    @contextmanager
    def explained(self, real: int | None) -> Iterator[None]:
        """Add to an error in a step for `real` rows why it had that many."""
        try:
            yield
        except (TypeError, ValueError) as error:
            if real is not None:
                error.add_note(
                    f"tpuready: this step was given its {real} real rows without padding, because it combines rows or "
                    "fits only some numbers of them; take the number of rows from batch.size"
                )
            raise

    def _study(self, task: Task, rows: Rows) -> Mixing:
        was_said = any(mixing.needs_all_rows for mixing in self._mixing.values())
        mixing = self._mixing[task] = mixing_of(partial(self.outline, task, rows))
        if mixing.needs_all_rows and self._cores_are_apart and not was_said:
            print(
                "tpuready: the step combines the rows of a batch, so on TensorFlow every core computes the whole "
                "batch; the JAX backend would share the work",
                file=sys.stderr,
            )
        return mixing
