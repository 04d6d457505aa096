"""The HTML page, and the times in the other forms of a report."""

import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuready.cli.check import show
from tpuready.program import Sources, from_cells
from tpuready.records.codes import Code
from tpuready.records.findings import Finding, InputCost, LineTime, LiveTensor, Report, RunTime, Step, Unchecked
from tpuready.records.gaps import GapCode
from tpuready.records.location import Location
from tpuready.records.tensors import Stage, TensorInfo
from tpuready.records.time_words import duration_text, figure_text
from tpuready.report.data import to_json
from tpuready.report.page import to_inline_page, to_page
from tpuready.report.text import to_text

GIB = 2**30
PLACE = Location("n", 1, 1)
PROGRAM = from_cells("n", ["x = convolve(x)"])
STEP = Step(
    "train",
    (),
    True,
    8 * GIB,
    16 * GIB,
    temporary_bytes=6 * GIB,
    seconds=0.1266,
    seconds_range=(0.101, 0.164),
    examples_per_second=8088.5,
    limited_by="memory",
    peak_flops_share=0.384,
    time_parts=(("memory", 0.1), ("matrix-unit", 0.0266)),
    costliest_lines=(LineTime("Conv2D", 0.08, PLACE), LineTime("add", 0.02), LineTime("tiny", 0.0001)),
    memory_course=(2 * GIB, 8 * GIB, 4 * GIB),
)
REPORT = Report("ready", "v3-8", "xla", steps=(STEP,), run=RunTime(14254, (11400, 18500), 112590, None, ("test",)))


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.all, self.open = [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.all.append((tag, dict(attributes)))
        self.open += [tag] * (tag != "meta")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def of_class(self, name):
        return [attributes for _, attributes in self.all if attributes.get("class") == name]


def page_of(report):
    return to_page(report, Sources(PROGRAM), "n")


def test_the_text_gives_two_digits_the_limit_the_costliest_lines_and_the_whole_run():
    assert to_text(REPORT, Sources()).split("\n")[4:11] == [
        "    time    130 ms a step (an estimate: 100 ms to 160 ms), 8,100 examples a second in all",
        "            limited by memory bandwidth, at 38% of the peak FLOP/s",
        "    slowest Conv2D: 80 ms (63%), from n:cell 1:1",
        "            add: 20 ms (16%)",
        "",
        "whole run: 4.0 h for 112,590 training steps (an estimate: 3.2 h to 5.1 h), without test, compiling",
        "  and waiting for input",
    ]


def test_json_has_the_times_unrounded():
    data = to_json(REPORT)
    assert data == json.loads(json.dumps(data))
    step = data["steps"][0]
    assert (step["seconds"], step["seconds_range"], step["limited_by"]) == (0.1266, [0.101, 0.164], "memory")
    assert step["costliest_lines"][0] == {"name": "Conv2D", "seconds": 0.08, "path": "n", "cell": 1, "line": 1}
    assert (data["run"]["seconds"], data["run"]["training_steps"]) == (14254, 112590)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(1.74e-4, "0.17 ms"), (0.9996, "1.0 s"), (99.7, "1.7 min"), (7200, "2.0 h"), (864000, "10 days"), (0, "0 ms")],
)
def test_a_time_is_spelled_in_the_unit_that_suits_it(seconds, text):
    assert duration_text(seconds) == text


@settings(derandomize=True)
@given(st.floats(1e-3, 1e12))
def test_a_figure_has_two_digits_and_stays_near(number):
    text = figure_text(number)
    assert len(re.sub(r"\D", "", text).strip("0")) <= 2
    assert float(text.replace(",", "")) == pytest.approx(number, rel=0.05)


def test_memory_is_drawn_to_the_scale_of_the_capacity():
    elements = Elements(page_of(REPORT))
    floor, top = (float(elements.of_class(name)[0]["d"].split()[1].split("H")[0]) for name in ("axis", "capacity"))
    heights = re.findall(r"V([\d.]+)H", elements.of_class("temporary")[0]["d"])
    assert [(floor - float(y)) / (floor - top) for y in heights] == pytest.approx([1 / 8, 1 / 2, 1 / 4], abs=0.001)


def test_each_line_that_matters_gets_a_bar_and_its_source():
    page = page_of(REPORT)
    assert [bar["style"] for bar in Elements(page).of_class("bar")] == ["width:100.0%", "width:25.0%"]
    assert "<code>x = convolve(x)</code>" in page


@pytest.mark.parametrize("memory", [None, 0, 40 * GIB])
def test_a_step_without_a_time_or_too_large_still_gets_a_page(memory):
    elements = Elements(page_of(replace(REPORT, steps=(Step("train", (), False, memory, 16 * GIB),))))
    assert not elements.open and not elements.of_class("bar")
    assert len(elements.of_class("capacity")) == (memory is not None)


@settings(derandomize=True, max_examples=40)
@given(st.lists(st.sampled_from(['"><img src=x>', "</style>", "</title>", "&", "é", "\udc80", "{x}", "'"]), min_size=1))
def test_users_text_never_becomes_markup_and_the_page_needs_no_other_file(pieces):
    def page(text):
        place, tensor = Location(text, 1, 1), TensorInfo(None, text)
        step = replace(STEP, name=text, inputs=(tensor,), costliest_lines=(LineTime(text, 1, place),))
        step = replace(step, largest_tensors=(LiveTensor(text, tensor, 1, location=place),))
        rest = (Unchecked(GapCode.CUT, text),), (Stage(text, text, ()),), f"{text}."
        report = Report("ready", text, text, (Finding(Code.REMOVED_API, "note", text, text, place),), (step,), *rest)
        report = replace(report, run=replace(REPORT.run, left_out=(text,)))
        return to_page(report, Sources(from_cells(text, [f"# {text}"])), text)

    written = page("".join(pieces))
    elements = Elements(written)
    assert {tag for tag, _ in elements.all} == {tag for tag, _ in Elements(page("plain")).all}
    assert written.isascii() and not elements.open
    assert not any({"src", "href"} & attributes.keys() for _, attributes in elements.all)


def test_the_inline_page_styles_nothing_of_the_notebook():
    page = to_inline_page(REPORT, Sources(), "n")
    style = re.sub(r"/\*.*?\*/", "", page.partition("<style>")[2].partition("</style>")[0])
    selectors = [selector.strip() for rule in style.split("}")[:-1] for selector in rule.split("{")[0].split(",")]
    assert page.startswith("<div") and all(selector.startswith(".tpuready-page") for selector in selectors)


@pytest.mark.parametrize("form", ["text", "json", "sarif", "html"])
def test_what_was_measured_on_this_machine_is_said_beside_the_report_and_not_in_it(capsys, form):
    show(REPORT, PROGRAM, form)
    plain = capsys.readouterr()
    show(replace(REPORT, input_costs=(InputCost(PLACE, "train", 2.4, 0.083),)), PROGRAM, form)
    measured = capsys.readouterr()
    assert (measured.out, plain.err) == (plain.out, "")
    assert "every 83 ms, which takes about 29 such CPU cores" in " ".join(measured.err.split())
