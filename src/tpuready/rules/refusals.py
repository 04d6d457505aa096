"""Steps that the framework could not lower, or that the TPU compiler refused."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from tpuready.records.compiling import Answer, Refusal
from tpuready.records.findings import Finding, Location, Related, Shape
from tpuready.records.observations import Gap, Lowered, MovedToHost, Operation, Refused, StepInfo
from tpuready.rules import inputs, memory, mismatch
from tpuready.rules.evidence import Evidence
from tpuready.rules.wording import gist, notes, subject

_CALLBACKS = re.compile(r"\b(?:Eager)?PyFunc(?:Stateless)?\b|python_\w*callback|[Hh]ost callback")
_NO_KERNEL = re.compile(r"No registered '(\w+)' OpKernel")
_DTYPE = re.compile(r"\b(?:c128|C128|complex128|DT_STRING)\b")
_VALUE_DEPENDENT = re.compile(r"must be a compile-time constant|compile.time constant|TensorList.*size|max(imum)?_num")
LOGS = re.compile("Print|StringFormat|Summary")
_DYNAMIC = re.compile(r"[Dd]ynamic")
_UNIMPLEMENTED = re.compile(r"[Uu]nimplemented|not (?:implemented|supported)|[Uu]nsupported")
_TO_PIPELINE = "move it into the tf.data pipeline (`dataset.map(...)`), which runs on the host"


def findings(evidence: Evidence) -> Iterator[Finding | Gap]:
    """Explain each refusal."""
    for refused in evidence.of(Refused):
        step = refused.step
        if "data type for TPU: string" in refused.message:
            yield inputs.strings(step.feed, evidence.place(step.stack))
            continue
        refusal = _framework_refusal(refused.message)
        found = _explain(evidence, step, refused.bounds, refusal, refused.operation, f"{step.framework} says")
        if refused.short_batch and found.code == "shape-mismatch":
            rows = next((shape[0] for shape in refused.bounds if shape), None)
            found = mismatch.short_batch(refused.message, found.location, step, rows)
        unreal = evidence.unreal_data(refused)
        if unreal and found.code in ("shape-mismatch", "partial-batch") and "rows" not in found.facts:
            message = f"stand-in data may have caused this at {found.location}: {found.message}; {unreal.remedy}"
            yield Gap("stand-in-data", message, fatal=True)
        else:
            yield found
    for lowered in evidence.of(Lowered):
        yield from _answered(evidence, lowered, evidence.answers[lowered.number])
    logging = {moved.operation.location for moved in evidence.of(MovedToHost) if LOGS.search(moved.operation.kind)}
    for moved in evidence.of(MovedToHost):
        only_logs = moved.operation.location in logging  # with whatever that line computes for its log
        yield Finding(
            "host-callback" if _CALLBACKS.search(moved.operation.kind) else "unsupported-op",
            "note" if only_logs else "warning",
            f"{subject(moved.operation)} has no TPU kernel, so soft placement runs it on the host at every step",
            f"the cores wait for it; {'log rarely, or outside the step' if only_logs else _TO_PIPELINE}",
            moved.operation.location or evidence.place(moved.stack),
        )


def _answered(evidence: Evidence, lowered: Lowered, answer: Answer) -> Iterator[Finding | Gap]:
    step = lowered.step
    if answer.outcome == "unavailable":
        yield Gap("compiler", f"steps were not compiled: {answer.message}", fatal=True)
    elif answer.outcome == "planned":
        yield Gap("quick", "the compiler stopped after memory planning: memory is an estimate, and no code was made")
    elif answer.outcome == "crashed":
        yield Finding(
            "compiler-error",
            "error",
            f"the TPU compiler crashed on {step.name} ({gist(answer.message)})",
            "give every input a fixed shape, or try the libtpu of your TPU machine with --libtpu",
            evidence.place(step.stack),
        )
    if answer.excess_bytes:
        yield from memory.findings(evidence, lowered, answer)
    for refusal in answer.refusals:
        if refusal.kind != "out-of-memory":
            operation = _named(refusal.names, lowered.operations)
            if operation and not operation.kind:
                operation = replace(operation, kind=refusal.operation)
            who = f"TPUs are reported to say ({refusal.source})" if refusal.source else "The compiler says"
            found = _explain(evidence, step, lowered.bounds, refusal, operation, who)
            yield _as_doubt(found) if answer.outcome == "doubted" else found


def _as_doubt(found: Finding) -> Finding:
    """An error needs proof, and only libtpu could give it for this refusal."""
    remedy = f"{found.help}. Only libtpu can say for sure (--compiler libtpu)"
    message = f"a TPU will probably refuse this step: {found.message}"
    return replace(found, severity="warning", message=message, help=remedy, goes_wrong=True)


def _named(names: tuple[str, ...], operations: tuple[Operation, ...]) -> Operation | None:
    """Return the operation that the most exact of the compiler's names leads to, if possible one with a line."""
    candidates = (each for name in names for each in operations if name in each.names or name.lower() in each.names)
    matching = list(candidates)
    return next((each for each in matching if each.location), matching[0] if matching else None)


def _framework_refusal(message: str) -> Refusal:
    """Return what a framework's failure to lower a step amounts to."""
    if _CALLBACKS.search(message):
        return Refusal("callback", message)
    if _VALUE_DEPENDENT.search(message):
        return Refusal("value-dependent-size", message)
    if kernel := _NO_KERNEL.search(message):
        has_other_types = "attributes didn't match" in message or "was found" in message.partition(kernel[1])[2][:400]
        return Refusal("dtype" if has_other_types else "no-kernel", message, kernel=kernel[1])
    if _DTYPE.search(message):
        return Refusal("dtype", message)
    if mismatch.is_mismatch(message):
        return Refusal("mismatch", message)
    if _DYNAMIC.search(message):
        return Refusal("dynamic-size", message)
    return Refusal("unimplemented" if _UNIMPLEMENTED.search(message) else "other", message)


def _explain(
    evidence: Evidence,
    step: StepInfo,
    bounds: tuple[Shape, ...],
    refusal: Refusal,
    operation: Operation | None,
    who: str,
) -> Finding:
    call, kernel = evidence.place(step.stack), refusal.kernel
    place, name = operation.location if operation and operation.location else call, subject(operation)
    said = f"{who}:\n{gist(refusal.message)}"

    def error(code: str, text: str, remedy: str) -> Finding:
        why = Related(call, f"{step.name} is compiled here. {said}")
        return Finding(code, "error", text, remedy, place, related=(why,), facts={"operation": operation})

    match refusal.kind:
        case "callback":
            return error(
                "host-callback",
                "the step calls back into Python, which a TPU cannot do",
                "write it with TensorFlow or Keras operations, or compute it outside the step",
            )
        case "value-dependent-size":
            return error(
                "dynamic-shape",
                f"the shape that {name} makes depends on the data, and a TPU must know it when it compiles",
                "use a Python number or a fixed upper bound for the size, and mask what is not needed",
            )
        case "dtype" if kernel:
            requested = re.findall(r"=DT_(\w+)", refusal.message.partition("Registered")[0])
            types = ", ".join(dict.fromkeys(requested)).lower()
            return error(
                "unsupported-dtype", f"{kernel} has no TPU kernel for {types}", "cast to float32 or int32 first"
            )
        case "dtype":
            return error(
                "unsupported-dtype",
                f"{name} works on a type that the TPU does not have for it",
                "compute this in float32, int32 or complex64",
            )
        case "no-kernel":
            user = f"{name} uses {kernel}, which" if operation and operation.layer else kernel
            return error("unsupported-op", f"{user} has no TPU kernel", _kernel_help(kernel, step))
        case "mismatch":
            rows = next((shape[0] for shape in bounds if shape), None)
            return mismatch.finding(refusal.message, place, step, rows=rows)
        case "dynamic-size":
            return _dynamic(step, bounds, error, Related(place, f"{name} needs them fixed. {said}"), call, name)
        case "unimplemented":
            return error(
                "unsupported-op", f"the TPU cannot run {name} as it is used here", "see what the compiler says"
            )
    return error("compiler-error", f"{step.name} cannot be compiled for a TPU", "see what the compiler says")


def _dynamic(
    step: StepInfo,
    bounds: tuple[Shape, ...],
    error: Callable[[str, str, str], Finding],
    why: Related,
    call: Location,
    name: str,
) -> Finding:
    for traced, bound in zip(step.inputs, bounds, strict=True):
        if traced.shape and None in traced.shape[1:]:
            return inputs.dynamic_shape(step.feed, traced.shape, bound, call, why)
    if any(traced.shape and traced.shape[0] is None for traced in step.inputs):
        found = error(
            "dynamic-shape",
            f"{name} cannot be compiled with a size that is known only at run time, such as this batch's",
            "batch with drop_remainder=True, and keep sizes inside the step independent of the data",
        )
        batch_site = step.feed.batch_site if step.feed else None
        related = (*notes(found.location, (batch_site, "the last batch may be shorter")), *found.related)
        return replace(found, related=related, facts={"feed": step.feed, "batch": True})
    return error(
        "dynamic-shape",
        f"{name} gets a tensor whose size depends on the data",
        "keep the full size and multiply by a mask, in place of boolean_mask, where or unique",
    )


def _kernel_help(kind: str, step: StepInfo) -> str:
    if step.framework == "JAX":
        return "write it with JAX's own operations or as a Pallas kernel, or compute it outside the step"
    if LOGS.search(kind):
        return "return the value and log it outside the step, or call tf.config.set_soft_device_placement(True)"
    return f"{_TO_PIPELINE}, or write it with operations that XLA has"
