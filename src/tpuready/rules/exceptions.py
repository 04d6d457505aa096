"""Exceptions that stopped the program, each traced to its cause."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tpuready.records.findings import Finding, Related
from tpuready.records.observations import Gap, Lowered, Raised, UnscopedVariable
from tpuready.records.units import shape_text
from tpuready.rules import blame, inputs, jax_arrays, mismatch, placement
from tpuready.rules.evidence import Evidence
from tpuready.rules.wording import gist, notes

_SCOPE = re.compile(
    r"not created in the distribution strategy scope|colocate_vars_with|Mixing different tf.distribute.Strategy"
    r"|created inside a different distribution strategy|optimizer slot variable under the scope"
    r"|not created in TPUStrategy scope|[Nn]eed to be inside \"with strategy.scope"
)
_OWNERS = (("was not created in the distribution", "model"), ("[Mm]etric", "metric"), ("ptimizer|Mixing", "optimizer"))
_UNKNOWN_RANK = re.compile(r"unknown rank|unknown TensorShape|<unknown>")
_WITHDRAWN = re.compile(
    r"no longer supported|(?:was|has been) removed (?:in|from) (?:the )?(?:[A-Z]|pandas|version|v?\d)"
)
_REDUCE = 'reduce it first: strategy.reduce("SUM", value, axis=None), or strategy.gather(value, axis=0) for rows'
_KERAS_2 = "or keep Keras 2: install tf_keras, set TF_USE_LEGACY_KERAS=1, and check with --legacy-keras"
# What the framework says, then the code, the message and the help.
_KNOWN = (
    (
        r"does not support pure eager execution",
        "run-outside-function",
        "strategy.run is called with a plain Python function outside any tf.function, and a TPU runs only graphs",
        "put @tf.function on the function that calls strategy.run, and do not set run_eagerly",
    ),
    (
        r"Reduction\.SUM` or .*Reduction\.NONE|reduction.{0,80}when losses are used with `?tf\.distribute",
        "loss-reduction",
        "a loss object that averages by itself is called in a hand-written step, which Keras 2 forbids here",
        'make it with reduction="none", and average with tf.nn.compute_average_loss(losses, global_batch_size=...)',
    ),
    (
        r"`?apply_gradients\(\)`? cannot be called in cross-replica|[Mm]ethod requires being in replica context"
        r"|'NoneType' object has no attribute '(?:merge_call|all_reduce)'",
        "step-outside-strategy",
        "the optimizer is applied outside strategy.run",
        "call the step as strategy.run(step, args=batch) inside a tf.function",
    ),
    (
        r"not (?:yet )?supported (?:with|in|under|when using) .{0,12}?(?:tf\.distribute|TPUStrategy)",
        "unsupported-op",
        "Keras cannot use this under a distribution strategy",
        "leave out what the message names, or write it as a layer of your own",
    ),
    (
        r"without encountering a batch|Call the `batch` method|[Cc]annot rebatch|rank >= 1",
        "batch-not-divisible",
        "the data set is not batched, so it cannot be shared among the cores",
        "add .batch(global_batch_size, drop_remainder=True)",
    ),
)
_MESHES = (
    (
        r"Failed to find assignment for logical_axis_index|cannot create contiguous submeshes",
        "JAX cannot lay a mesh of this shape along the links between the chips of a {tpu}",
        "choose axis sizes that are sides of the slice ({grid}) or their products, "
        "or use mesh_utils.create_device_mesh(shape, allow_split_physical_axes=True)",
    ),
    (
        r"^jax_devices=.* dims=|coordinates of jax_devices are not a contiguous cuboid",
        "the devices of this mesh do not form a block among the chips of a {tpu} ({grid})",
        "build the mesh from all of jax.devices(), or from whole rows of the chips",
    ),
    (
        r"Number of devices \d+ must (?:be >=|equal) the product of mesh_shape",
        "this mesh does not fit the devices that it is given on a {tpu}",
        "compute the mesh's shape from jax.device_count(), since TPUs differ in their number of chips",
    ),
)
_KERAS_3 = (
    (r"must end in `?\.weights\.h5|when using `save_weights_only", "name the file *.weights.h5"),
    (r"Invalid filepath extension|must end in `?\.keras", "save to a *.keras file, or export with model.export(path)"),
    (r"File format not supported", "load a *.keras file, or a SavedModel with keras.layers.TFSMLayer"),
    (r"`save_format` argument is deprecated", "drop save_format, and save to a *.keras file"),
    (r"KerasTensor cannot be used as input to a TensorFlow", "use keras.ops, or wrap the call in a layer"),
    (r"Only input tensors may be passed as positional", "pass everything but tensors by keyword"),
    (r"Only instances of `keras.Layer` can be added", "wrap it in a keras.Layer"),
    (r"Argument\(s\) not recognized|Unrecognized keyword arguments passed to", "remove or rename that argument"),
)


def findings(evidence: Evidence) -> Iterator[Finding | Gap]:
    """Explain each exception, or say why it proves nothing."""
    for raised in evidence.of(Raised):
        yield (
            blame.outside_cause(evidence, raised)
            or jax_arrays.exception(evidence, raised)
            or _about_the_tpu(evidence, raised)
            or _about_meshes(evidence, raised)
            or _about_versions(evidence, raised)
            or _about_batches(evidence, raised)
            or blame.possible_cause(evidence, raised)
            or _plain(evidence, raised)
        )


def _about_the_tpu(evidence: Evidence, raised: Raised) -> Finding | None:
    """Return the finding for a failure that neither a cut nor stand-in data can cause."""
    message, place = raised.message, evidence.place(raised.stack)
    if _SCOPE.search(message) and (unscoped := _unscoped(raised)):
        return placement.outside_scope(unscoped, raised.stack, f"so this raises {blame.summary(raised)}", error=True)
    if "does not support distributed datasets with device prefetch" in message:
        return inputs.ragged(raised.feed, place)
    if _UNKNOWN_RANK.search(message) and ("TPUStrategy.run" in message or inputs.has_unknown_rank(raised.feed)):
        return inputs.unknown_shape(raised.feed, place, gist(message, 200))
    for pattern, code, text, remedy in _KNOWN:
        if re.search(pattern, message, re.DOTALL):
            text += f": {gist(message, 200)}" if code == "unsupported-op" else ""
            return Finding(code, "error", text, remedy, place, related=_callers(raised), facts={"raised": raised})
    if raised.distributed:
        return Finding(
            "per-replica-value",
            "error",
            f"a value with one part for each core is used as one tensor ({gist(message, 120)})",
            f"{_REDUCE}; a distributed batch goes to strategy.run",
            place,
            related=_callers(raised),
            facts={"raised": raised},
        )
    if _SCOPE.search(message):
        remedy = "make the model, its optimizer and its metrics inside the scope of one strategy"
        return Finding("variable-outside-scope", "error", gist(message), remedy, place)
    if mismatch.is_mismatch(message) and mismatch.global_batch(message, raised.step):
        return mismatch.finding(message, place, raised.step, raised.operands)
    return None


def _about_meshes(evidence: Evidence, raised: Raised) -> Finding | None:
    facts = {"tpu": evidence.tpu.name, "grid": evidence.tpu.topology.partition(":")[2]}
    for pattern, text, remedy in _MESHES:
        if re.search(pattern, raised.message, re.DOTALL):
            message = f"{text.format_map(facts)}; it raises {raised.types[0]}: {gist(raised.message, 120)}"
            place, callers = evidence.place(raised.stack), _callers(raised)
            return Finding("shape-mismatch", "error", message, remedy.format_map(facts), place, related=callers)
    return None


def _unscoped(raised: Raised) -> UnscopedVariable | None:
    """Choose the variable that the message is about: by its name, else by what it belongs to, else the latest."""
    message = raised.message
    owner = next((owner for pattern, owner in _OWNERS if re.search(pattern, message)), "model")
    latest_first = reversed(raised.unscoped_variables)
    return min(latest_first, key=lambda each: (f"'{each.name}:" not in message, each.owner != owner), default=None)


def _about_versions(evidence: Evidence, raised: Raised) -> Finding | None:
    for pattern, remedy in _KERAS_3:
        if re.search(pattern, raised.message):
            message = f"Keras 3 does not accept this: {gist(raised.message, 240)}"
            place = evidence.place(raised.stack)
            return Finding("removed-api", "error", message, f"{remedy}; {_KERAS_2}", place, facts={"raised": raised})
    if _WITHDRAWN.search(raised.message):
        remedy = "do as the message says, or install the versions that the program was written for"
        place = evidence.place(raised.stack)
        return Finding("removed-api", "error", blame.summary(raised), remedy, place, related=_callers(raised))
    return None


def _about_batches(evidence: Evidence, raised: Raised) -> Finding | None:
    """Return the finding for a failure at the data's end. A cut takes fewer batches, and so cannot cause one."""
    place, step = evidence.place(raised.stack), raised.step
    if evidence.unreal_data(raised):
        return None
    if "OutOfRangeError" in raised.types and (raised.types[0] == "StopIteration" or "End of seq" in raised.message):
        return Finding(
            "data-exhausted",
            "error",
            f"more batches are asked for than the data set has, and {raised.types[0]} stops the program",
            "add .repeat() to the data set, or make a new iterator for each epoch",
            place,
            related=notes(place, (raised.feed.batch_site if raised.feed else None, "the batches are made here")),
            facts={"raised": raised},
        )
    rows = next((each.shape[0] for each in step.inputs if each.shape), None) if step else None
    if step and mismatch.is_mismatch(raised.message):
        earlier = (
            seen for seen in evidence.of(Lowered) if (seen.step.name, seen.step.stack) == (step.name, step.stack)
        )
        if any(rows is None or rows < (seen.rows or 0) for seen in earlier):
            return mismatch.short_batch(raised.message, place, step, rows)
    return None


def _plain(evidence: Evidence, raised: Raised) -> Finding:
    place, layer = evidence.place(raised.stack), raised.layer
    if mismatch.is_mismatch(raised.message):
        found = mismatch.finding(raised.message, place, raised.step, raised.operands)
    else:
        remedy = "this is a plain error in the program, which would stop it on any machine with these versions"
        if raised.step:
            remedy = f"this is raised while {raised.step.name} is traced for the TPU"
        found = Finding("program-error", "error", blame.summary(raised), remedy, place, related=_callers(raised))
    if layer and layer.info:
        found = replace(
            found,
            related=(
                *notes(place, (layer.location, f"{layer.kind} gets {shape_text(layer.info.shape)}")),
                *found.related,
            ),
        )
    return replace(found, facts={**found.facts, "raised": raised})


def _callers(raised: Raised) -> tuple[Related, ...]:
    return tuple(Related(frame, "called from here") for frame in dict.fromkeys(raised.stack[-2::-1]))[:6]
