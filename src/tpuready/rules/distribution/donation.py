"""Arrays that a compiled function takes over while the program still needs them."""

from collections.abc import Iterator

from tpuready.records.codes import Code, Facts
from tpuready.records.evidence import Evidence
from tpuready.records.failures import Raised
from tpuready.records.findings import Finding, Related
from tpuready.records.observations import NotTaken
from tpuready.records.runtime import DonatedTwice, ReadAfterDonation, SharedArray
from tpuready.records.units import counted, shape_text
from tpuready.rules.blame import Known
from tpuready.rules.discovery import rule

_COPY = "jax.tree.map(jnp.copy, ...)"


@rule()
def twice(evidence: Evidence) -> Iterator[Finding]:
    """Report a call that gets one array in two places and donates it."""
    for seen in evidence.of(DonatedTwice):
        fate = "donates it twice" if seen.both else f"donates it as {seen.donated} while it still reads it"
        more = f"; so it is with {counted(seen.more, 'more array')}" if seen.more else ""
        yield Finding(
            Code.DONATED_BUFFER,
            "error",
            f"{seen.donated} and {seen.other} are the same array, and {seen.function} {fate}{more}",
            f"give one of them its own memory where it is first set, with {_COPY}",
            evidence.place(seen.stack),
            facts=SharedArray(seen.donated, seen.other, stack=seen.stack),
        )


def exception(evidence: Evidence, raised: Raised) -> Known | None:
    """Return what an exception means, if it is about an array that was donated before."""
    read = next((seen for seen in evidence.of(ReadAfterDonation) if seen.stack == raised.stack), None)
    if read is None:
        return None
    place, donation = evidence.place(raised.stack), read.donation
    donated_at = evidence.place(donation.stack)
    array = f"{read.info.dtype} array of shape {shape_text(read.info.shape)}"
    subject = f"`{read.variable}` holds a {array} that" if read.variable else f"this {array}"
    remedy = f"use the results of {donation.function} from then on, or keep a copy from before the call, with {_COPY}"
    if donation.by_keras:
        remedy = "Keras donates the weights to every step; keep a copy, as model.get_weights() and jnp.copy make"
    elif donated_at == place:
        remedy = (
            f"pass each call of {donation.function} the results of the one before, or leave this argument undonated"
        )
    finding = Finding(
        Code.DONATED_BUFFER,
        "error",
        f"{subject} was donated to {donation.function}, and can no longer be read",
        remedy,
        place,
        related=(Related(donated_at, f"donated here, as {donation.argument}"),),
        facts=Facts(raised=raised),
    )
    may_be_renewed = any(arm.holds(line) for arm in evidence.of(NotTaken) for line in read.assignments)
    return Known(finding, unless=("cut", "skipped", "values", "data") if may_be_renewed else ())
