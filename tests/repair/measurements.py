"""The records of a comparison, made by hand for a batch of 32 rows on 8 cores."""

import numpy as np

from tpuready.records.trials import OWN_STEP, Array, Dataflow, Effects, Start, Trial
from tpuready.repair.comparison import Comparison, Run
from tpuready.repair.rewrite import Measured

KINDS = {"whole": 32, "repeated": 32, "shard": 4, "short": 14}
ROWS = {"x": "rows", "y": "rows"}


def array(values):
    values = np.asarray(values)
    return Array.of(values.astype("float32") if values.dtype.kind == "f" else values)


def effects(kind, *cores, gradient=(1.0, 2.0), change=(0.1, 0.2), metrics=None, **fields):
    """Each of `cores` is one core's results by their paths."""
    results = tuple({path: array(value) for path, value in core.items()} for core in cores)
    logged = {f"key/{name}": array([value]) for name, value in (metrics or {}).items()}
    number = list(KINDS).index(kind)
    return Effects(number, results, (array(gradient),), {"kernel": array(change)}, logged, ("kernel",), **fields)


def original(*done, arguments=ROWS, step=OWN_STEP, more=()):
    kinds = [list(KINDS)[each.trial] for each in done]
    trials = (
        Trial(each.trial, step, "whole" if kind == "short" else kind, KINDS[kind], (), ())
        for each, kind in zip(done, kinds, strict=True)
    )
    return Run([Start(step, {}, arguments), *trials, *done, *more])


def repaired(*done, forms=None, mixings=(), step=OWN_STEP, more=(), **fields):
    return Run([Dataflow(step, forms or {}, tuple(mixings), (), **fields), *done, *more])


def of_a_loop(whole, shard, averages=True, short=False, arguments=ROWS):
    """Return an original's run whose step returns `whole` for a batch and `shard` for one core's part of it."""
    part = effects("shard", shard, gradient=(1.0, 2.0) if averages else (0.125, 0.25))
    last = [effects("short", whole)] * short
    return original(effects("whole", whole), effects("repeated", whole), part, *last, arguments=arguments)


def revised(patch, first, second=None):
    """Return the form that a repair takes after the original's run, and perhaps after its own."""
    patch = patch.proof.revise(Measured(first))
    if second is None:
        return patch
    return patch.proof.revise(Measured(first, second, Comparison(first, second, patch.proof.claim)))
