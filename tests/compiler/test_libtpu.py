"""libtpu itself, where it is installed, on StableHLO that is written by hand."""

import os
import signal
import tempfile

import pytest

from tpuready.compiler.libtpu import library
from tpuready.compiler.libtpu.backend import Libtpu
from tpuready.records import tpus
from tpuready.records.compiling import Module, Request

LIBTPU = library.find()
pytestmark = [pytest.mark.slow, pytest.mark.libtpu]


def request(tpu, rows, limit_mib=None):
    kind = f"tensor<{rows}x1024xf32>"
    text = f"func.func @main(%x: {kind}) -> {kind} {{ %y = stablehlo.tanh %x : {kind} return %y : {kind} }}"
    return Request(Module(text.encode(), "mlir", tpus.find(tpu).cores), tpus.find(tpu).topology, limit_mib)


@pytest.fixture(scope="module")
def worker():
    worker = Libtpu(LIBTPU).worker()
    yield worker
    worker.close()


@pytest.mark.parametrize(
    "tpu", ["v2-8", "v3-8", "v4-8", "v5e-1", "v5e-4", "v5e-8", "v5e-256", "v5p-8", "v6e-1", "v6e-4", "v6e-8", "tpu7x-8"]
)
def test_every_tpu_compiles_and_memory_counts_input_and_output(worker, tpu):
    answer = worker.ask(request(tpu, 1024))
    assert answer.outcome == "compiled"
    assert 8 * 2**20 <= answer.memory_bytes < 9 * 2**20


def test_too_much_memory_is_refused_with_the_need(worker):
    assert worker.ask(request("v2-8", 2**20)).excess_bytes == pytest.approx(8 * 2**30, rel=0.1)


def test_a_worker_that_died_between_two_steps_is_replaced(worker):
    assert worker.ask(request("v3-8", 8)).passed
    os.kill(worker._process.pid, signal.SIGABRT)
    worker._process.wait()
    assert worker.ask(request("v3-8", 8)).passed


def test_the_drivers_logs_go_with_the_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    worker = Libtpu(LIBTPU).worker()
    assert worker.ask(request("v3-8", 8)).passed
    assert list(tmp_path.glob("*/tpu_driver.*"))
    worker.close()
    assert not list(tmp_path.iterdir())
