"""`shape-mismatch`: two shapes that do not go together, one of which is often the global batch's."""

import re

from tpuready.catalogue import messages
from tpuready.records.codes import Code, Facts, GlobalBatch
from tpuready.records.findings import Finding, Related
from tpuready.records.location import Location
from tpuready.records.observations import Operation, StepInfo
from tpuready.records.tensors import Shape
from tpuready.records.units import counted, shape_text
from tpuready.rules.wording import gist, notes

_SHAPE = re.compile(r"[\[(]((?:\d+|\?|None)(?:, ?(?:\d+|\?|None))*),?[\])]")
_RESHAPE = re.compile(r"Cannot reshape .*? to shape (\[[\d,]+\]).*? with input shapes: (\[[\d,?]+\])")


def is_mismatch(message: str) -> bool:
    return messages.recognise("mismatch", message) is not None


def _rows_of_a_tensor(step: StepInfo) -> str:
    return messages.advice(step.framework).rows_of_a_tensor


def for_any_rows(step: StepInfo, how: str) -> str:
    """Return advice for a step that fails on a short batch. Only training may drop that batch."""
    remedy = f"{how}, as in {_rows_of_a_tensor(step)}"
    return f"{remedy}, or batch with drop_remainder=True" if step.trains else remedy


def _shapes(message: str) -> list[tuple[int | None, ...]]:
    texts = _SHAPE.findall(re.sub(r"'?\{\{node .*?\}\}.*?(?:\)'|$)", "", message))
    shapes = (tuple(int(size) if size.strip().isdigit() else None for size in text.split(",")) for text in texts)
    return list(dict.fromkeys(shapes))


def global_batch(message: str, step: StepInfo | None, rows: int | None = None) -> tuple[int, int] | None:
    """Return the rows of one core and of all cores, if the message sets the two against each other."""
    if step is None or step.cores == 1:
        return None
    rows = rows or next((each.shape[0] for each in step.inputs if each.shape and each.shape[0]), None)
    if not rows and step.feed and step.feed.batch_size:
        rows = -(-step.feed.batch_size // step.cores)
    if not rows:
        return None
    total = step.feed.batch_size if step.feed and step.feed.batch_size else rows * step.cores
    if any(shape[0] == total for shape in _shapes(message)) or f"Expected batch size: {total}\n" in message:
        return rows, total
    counts = re.search(
        r"tensor with (\d+) (?:elements|values).*?\((\d+) elements|with (\d+) values.*?has (\d+)", message
    )
    have, want = map(int, filter(None, counts.groups())) if counts else (1, 0)
    return (rows, total) if have * step.cores == want else None


def finding(
    message: str,
    place: Location,
    step: StepInfo | None,
    operands: tuple[Operation, ...] = (),
    rows: int | None = None,
) -> Finding:
    """Report a mismatch with both shapes."""
    known: list[Shape] = [each.info.shape for each in operands if each.info and each.info.shape]
    shapes = known if len(set(known)) == 2 and "eshape" not in message else _shapes(message)
    both = " and ".join(map(shape_text, dict.fromkeys(shapes))) if len(set(shapes)) == 2 else None
    if reshape := _RESHAPE.search(message):
        both = " and ".join(shape_text(_shapes(text)[0]) for text in (reshape[2], reshape[1]))
    if step and (sizes := global_batch(message, step, rows)):
        sources = (each for each in operands if each.info and each.info.shape and each.info.shape[0] == sizes[1])
        return Finding(
            Code.SHAPE_MISMATCH,
            "error",
            f"{f'shapes {both} do not match' if both else gist(message, 160)}: "
            f"{sizes[1]} is the global batch, but each core holds {sizes[0]} rows",
            f"inside the step, take the number of rows from a tensor, as in {_rows_of_a_tensor(step)}",
            place,
            related=notes(place, *((each.location, "this is sized for the global batch") for each in sources)),
            facts=GlobalBatch(sizes[1], step.stack if step else ()),
        )
    return Finding(
        Code.SHAPE_MISMATCH,
        "error",
        f"shapes {both} do not match: {gist(message, 300)}" if both else gist(message),
        "`tpuready check --shapes` prints the shape at each stage",
        place,
        related=notes(
            place, *((each.location, f"this has shape {shape_text(each.info.shape)}") for each in operands if each.info)
        ),
    )


def short_batch(message: str, place: Location, step: StepInfo, rows: int | None) -> Finding:
    """Report a mismatch in a step that was fine on a full batch."""
    has = f"at most {counted(rows, 'row')}" if rows else "fewer rows"
    return Finding(
        Code.PARTIAL_BATCH,
        "error",
        f"the step needs a full batch, and fails at the end of the epoch, when a core has {has}",
        for_any_rows(step, "take the number of rows from the tensor"),
        place,
        related=(
            Related(place, gist(message)),
            *notes(place, (step.feed.batch_site if step.feed else None, "the last batch is shorter")),
        ),
        facts=Facts(step=step),
    )
