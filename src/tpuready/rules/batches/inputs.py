"""Inputs that a TPU cannot take, reported at the line of the pipeline that made them so."""

from collections.abc import Callable

from tpuready.catalogue import messages
from tpuready.records.codes import BadInput, Code
from tpuready.records.findings import Finding, Related
from tpuready.records.location import Location
from tpuready.records.observations import Feed, Leaf, StepInfo
from tpuready.records.tensors import Shape
from tpuready.records.units import shape_text
from tpuready.rules.wording import notes


def _first(feed: Feed | None, wanted: Callable[[Leaf], bool]) -> Leaf | None:
    return next(filter(wanted, feed.leaves if feed else ()), None)


def _at_origin(
    code: Code, message: str, remedy: str, facts: BadInput, fallback: Location, why: Related, label: str
) -> Finding:
    leaf = facts.leaf
    place = leaf.origin if leaf and leaf.origin else fallback
    last = notes(place, (leaf.last if leaf else None, "it is still so when it leaves the pipeline's function here"))
    return Finding(
        code,
        "error",
        message,
        remedy,
        place,
        label=label if leaf and leaf.origin else "",
        related=(*last, why),
        facts=facts,
    )


def dynamic_shape(step: StepInfo, traced: Shape, seen: Shape, call: Location, why: Related) -> Finding:
    """Report an input with unknown sizes besides the batch's. `traced` and `seen` are one core's."""
    assert traced is not None and seen is not None
    example, sizes = traced[1:], shape_text(seen[1:])
    leaf = _first(step.feed, lambda each: each.info.shape is not None and each.info.shape[1:] == example)
    is_image = len(example) == 3 and example[:2] == (None, None)
    advice = messages.advice(step.framework)
    from_generator = leaf and leaf.origin == call  # Keras made the data set, and knows no size of its batches
    how = (advice.state_generator_shape if from_generator else advice.state_shape).format(shape=sizes)
    return _at_origin(
        Code.DYNAMIC_SHAPE,
        "the images reach the TPU with unknown height and width"
        if is_image
        else f"the examples reach the TPU with the partly unknown shape {shape_text(example)}",
        f"the batch seen had examples of {sizes}; if all are so, say it with {how}, "
        "and otherwise resize or pad them to one shape",
        BadInput(leaf, seen[1:], feed=step.feed),
        call,
        why,
        f"shape here is {shape_text(example)}",
    )


def has_unknown_rank(feed: Feed | None) -> bool:
    return _first(feed, lambda each: each.info.shape is None) is not None


def unknown_shape(feed: Feed | None, step: Location, said: str) -> Finding:
    """Report an input of which not even the number of dimensions is known."""
    leaf = _first(feed, lambda each: each.info.shape is None)
    remedy = "say what the shape is with tf.ensure_shape(..., shape) or tf.reshape(..., shape)"
    if leaf and leaf.seen is not None:
        remedy += f"; the first batch had examples of {shape_text(leaf.seen)}"
    return _at_origin(
        Code.UNKNOWN_SHAPE,
        "a tensor reaches the step with an unknown number of dimensions",
        remedy,
        BadInput(leaf, feed=feed),
        step,
        Related(step, f"a TPU needs at least the rank: {said}"),
        "the shape is unknown from here on",
    )


def ragged(feed: Feed | None, step: Location) -> Finding:
    """Report a ragged or sparse tensor in a distributed data set."""
    leaf = _first(feed, lambda each: each.layout != "dense")
    layout = leaf.layout if leaf else "ragged"
    dense = ".to_tensor(shape=...)" if layout == "ragged" else "tf.sparse.to_dense"
    return _at_origin(
        Code.RAGGED_INPUT,
        f"the data set yields a {layout} tensor, and a TPU takes only dense ones",
        f"pad it to one fixed shape in the pipeline, with {dense}, and mask the padding in the loss",
        BadInput(leaf, feed=feed),
        step,
        Related(step, "TPUStrategy refuses to distribute the data set here"),
        f"{layout} from here on",
    )


def strings(feed: Feed | None, step: Location) -> Finding:
    """Report strings among a step's inputs."""
    return _at_origin(
        Code.UNSUPPORTED_DTYPE,
        "strings are fed to the step, and a TPU has no string type",
        "turn them into numbers in the tf.data pipeline (`dataset.map(vectorize)`), or drop them before this step",
        BadInput(_first(feed, lambda each: each.info.dtype == "string"), feed=feed),
        step,
        Related(step, "the step that gets them"),
        "the strings come from here",
    )
