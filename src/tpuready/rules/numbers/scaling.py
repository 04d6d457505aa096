"""`loss-scaling`: an update that is as many times too large or too small as there are cores."""

import math
from collections.abc import Iterable, Iterator

from tpuready.catalogue import messages
from tpuready.records.codes import Code, WrongScale
from tpuready.records.evidence import Evidence
from tpuready.records.findings import Finding
from tpuready.records.numbers import SummedMeans
from tpuready.records.observations import Scaling
from tpuready.rules.discovery import rule
from tpuready.rules.wording import notes

_NEAR = 1.2
_LEAST_AGREEMENT = 0.7


def _near(ratio: float, wanted: float) -> bool:
    return wanted / _NEAR < ratio < wanted * _NEAR


def _has(divisors: Iterable[float], value: float) -> bool:
    return any(math.isclose(divisor, value, rel_tol=1e-3) for divisor in divisors)


def error_factor(seen: Scaling) -> float | None:
    """Return how many times the right size the update is, where the measurement shows that beyond doubt.

    The one-core run changes only `num_replicas_in_sync` and the batch. Numbers that the program worked out from
    them earlier stay as they were, and such a constant explains a ratio in a correct program.
    """
    cores, rows = seen.step.cores, seen.rows
    if seen.agreement < _LEAST_AGREEMENT:
        return None
    if _near(seen.ratio, cores):
        return None if _has(seen.one_core_divisors, cores) and not seen.clipped else cores
    if seen.clipped:
        return None
    if _near(seen.ratio, 1 / cores):
        per_core = any(each % rows == 0 and each % (rows * cores) for each in seen.one_core_divisors)
        return 1 / cores if _has(seen.divisors, cores) and not per_core and not seen.pairwise else None
    # A sum over one core's rows, divided by their number, is a mean that looks the same on one core.
    is_mean = seen.sum_divisor == rows > 1 and (rows == cores or not _has(seen.divisors, cores))
    return cores if _near(seen.ratio, 1) and is_mean else None


@rule(rank=7)
def findings(evidence: Evidence) -> Iterator[Finding]:
    """Report each wrongly scaled update, but clipping only where the loss was right."""
    wrong = [(seen, factor) for seen in evidence.of(Scaling) if (factor := error_factor(seen))]
    for seen, factor in wrong:
        cores, advice = seen.step.cores, messages.advice(seen.step.framework)
        if seen.clipped:
            if any(other.step == seen.step and not other.clipped for other, _ in wrong):
                continue
            cause, remedy = "each core clips its own gradients", f"divide the clipping threshold by {cores}"
        elif factor > 1:
            cause, remedy = f"each core averages its loss over its own {seen.rows} rows", advice.average_loss
        else:
            cause = "the loss is divided by the number of cores twice"
            remedy = advice.divide_once
        measured = "" if _near(seen.ratio, 1) else f" (measured: {seen.ratio:.2f} times the gradient on one core)"
        yield Finding(
            Code.LOSS_SCALING,
            "warning",
            f"the update is {cores} times too {'large' if factor > 1 else 'small'}: {cause}, "
            f"and the cores' gradients are added up{measured}",
            remedy,
            seen.location,
            related=notes(seen.location, (seen.applied, "the optimizer gets the gradients here")),
            goes_wrong=True,
            facts=WrongScale(factor, seen.applied, seen.clipped),
        )


@rule(rank=7)
def summed_means(evidence: Evidence) -> Iterator[Finding]:
    """Report a sum over the cores where the loss calls for a mean. An optimizer such as Adam may hide it."""
    for seen in evidence.of(SummedMeans):
        goes_wrong = _near(seen.ratio, seen.cores)
        if not goes_wrong and not _near(seen.state_ratio, seen.cores):
            continue
        call = evidence.place(seen.step.stack)
        if seen.is_implicit:
            place, adds = seen.averaged or call, "shard_map adds up the gradients of weights that the cores share"
            remedy = "average the loss over the cores with jax.lax.pmean, inside the function that is differentiated"
        else:
            place, adds = seen.summed or call, "the cores' gradients are added up"
            remedy = messages.advice(seen.step.framework).average_loss
        what, ratio = ("update", seen.ratio) if goes_wrong else ("gradient", seen.state_ratio)
        yield Finding(
            Code.LOSS_SCALING,
            "warning",
            f"the {what} is {seen.cores} times too large: each core averages its loss over its own rows, and {adds} "
            f"(measured: {ratio:.2f} times the {what} with their mean)",
            remedy,
            place,
            related=notes(place, (seen.averaged, "the loss is averaged here"), (call, "the step is called here")),
            goes_wrong=goes_wrong,
        )
