"""Small rehearsals, written down as plain records."""

from dataclasses import replace

from tpuready.checking.scanning import scanned
from tpuready.program import from_cells
from tpuready.records import tpus
from tpuready.records.compiling import Answer, Module
from tpuready.records.evidence import Evidence
from tpuready.records.failures import Raised
from tpuready.records.location import Location
from tpuready.records.observations import Connected, Ended, Feed, Gap, Leaf, Lowered, StepInfo
from tpuready.records.tensors import TensorInfo
from tpuready.rules.conclusion import conclude


def at(line):
    return Location("train.py", line)


SOURCE, BATCH, LAYER, FIT = at(3), at(5), at(9), at(20)
ROWS = TensorInfo((4, 16), "float32")
FEED = Feed((Leaf(TensorInfo((32, 16), "float32")),), (FIT,), SOURCE, BATCH, 32)
STEP = StepInfo("train_step", (FIT,), (ROWS,), 8, trains=True, feed=FEED, framework="TensorFlow")
COMPILED = Answer("compiled", 1024)
CUT = Gap("cut", "the loop was cut short", "cut")
MADE_UP = Gap("stand-in-data", "gs://bucket is made up", "data", "pass --map gs://bucket=DIR")


def lowered(step=STEP, **fields):
    return replace(Lowered(0, step, tuple(each.shape for each in step.inputs), Module(b"", "hlo", 8), rows=4), **fields)


def raised(kind, message, **fields):
    return Raised((kind, "Exception", "BaseException"), message, **{"stack": (FIT,), **fields})


def report_on(*seen, answer=COMPILED, tpu="v5e-8", ways_out=None, source="pass", step=None):
    """Judge a run that connected, lowered one step (unless `step` is False) and ended, with `seen` in between."""
    steps = () if step is False else (step or lowered(),)
    evidence = Evidence(
        "train.py", tpus.find(tpu), [Connected((at(2),)), *steps, *seen, Ended()], {0: answer}, ways_out or {}
    )
    return conclude(evidence, scanned(evidence, [from_cells("train.py", [source])]), "libtpu 1")


def outcome(*seen, **options):
    """Return the verdict, then the severity, code and line of each finding."""
    report = report_on(*seen, **options)
    return report.verdict, *((each.severity, each.code, each.location.line) for each in report.findings)
