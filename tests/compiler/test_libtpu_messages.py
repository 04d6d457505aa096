"""libtpu's side without libtpu: its recorded messages, and its worker's start."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tpuready.compiler.libtpu import library, pjrt, worker
from tpuready.compiler.libtpu.backend import Libtpu
from tpuready.compiler.libtpu.messages import understood
from tpuready.records.compiling import Module, Request

GIB = 2**30
REQUEST = Request(Module(b"step", "hlo", 8), "v3:2x2")


@pytest.mark.parametrize(
    ("message", "gib"),
    [
        ("Ran out of memory in memory space hbm. Used 21.95G of 15.48G hbm. Exceeded hbm capacity by 6.47G.", 21.95),
        ("the total memory required for HLO temporaries (32.00G) exceeds available HBM (15.75G).", 32),
        ("Allocation (size=34359738368) would exceed memory (size=17179869184) :: #allocation2", 32),
        ("Aborting compilation early because it's unlikely to have enough memory. Requires 1.50T, has 14.49G", 1536),
        ("RESOURCE_EXHAUSTED: Out of memory allocating 21474836480 bytes", 20),
    ],
)
def test_a_lack_of_main_memory_comes_with_the_need(message, gib):
    answer = understood(message)
    assert (answer.outcome, answer.refusals[0].kind) == ("refused", "out-of-memory")
    assert answer.excess_bytes == answer.refusals[0].needed_bytes == pytest.approx(gib * GIB)


@pytest.mark.parametrize(
    ("message", "kind", "name"),
    [
        ('CustomCall "ResizeNearest" is not supported to have a dynamic dimension', "dynamic-size", "ResizeNearest"),
        ("Asked to propagate a dynamic dimension from hlo op4.12@{}@0 to hlo %all-reduce.15", "dynamic-size", "op4"),
        ("UNIMPLEMENTED: Element type C128 is not supported on TPU.", "dtype", "C128"),
        ("While rewriting computation to not contain X64 element types, XLA encountered an HLO", "dtype", "X64"),
        ("While rewriting computation to not contain X{64|128} element types", "dtype", "X"),
        ("Custom emitter for my_kernel not found", "no-kernel", "my_kernel"),
        ("Ran out of memory in memory space smem. Used 1.00M of 1.00M smem.", "other", "smem"),
        ("Allocation (size=268435456) would exceed memory (size=134217728) :: space=vmem", "other", "vmem"),
    ],
)
def test_another_refusal_gets_its_kind_and_names(message, kind, name):
    answer = understood(message)
    (refusal,) = answer.refusals
    assert (answer.outcome, refusal.kind, answer.excess_bytes) == ("refused", kind, None)
    assert name in refusal.names and refusal.kernel == (name if kind == "no-kernel" else "")


def test_an_operations_label_is_its_most_exact_name():
    assert understood("Unsupported convolution in %op12.40 = f32[8] Add").refusals[0].names[0] == "op12"


def test_a_step_that_is_too_new_for_the_library_is_no_refusal():
    answer = understood("Failed to deserialize StableHLO: bytecode version 7 is newer than the current version 6")
    assert answer.outcome == "unavailable" and "too old" in answer.message


def test_the_memory_of_a_compile_counts_aliased_results_once():
    used = {"code": 1, "arguments": 100, "outputs": 80, "aliased": 70, "temporaries": 1000}
    plugin = SimpleNamespace(topology=lambda *_: 1, compile=lambda *_: used)
    answer = worker.answer(plugin, REQUEST)
    assert (answer.outcome, answer.memory_bytes, answer.temporary_bytes) == ("compiled", 1111, 1000)


def test_an_error_of_the_library_becomes_a_typed_refusal():
    def refuse(*_):
        raise pjrt.Refusal("Used 20.00G of 15.48G hbm")

    assert worker.answer(SimpleNamespace(topology=lambda *_: 1, compile=refuse), REQUEST).excess_bytes == 20 * GIB


def test_the_real_worker_says_when_its_library_cannot_be_loaded():
    process = Libtpu(library.Library(Path(sys.prefix, "absent.so"), "1")).worker()
    answer = process.ask(REQUEST)
    process.close()
    assert answer.outcome == "unavailable" and "libtpu could not be loaded" in answer.message
