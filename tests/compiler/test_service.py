"""The cache, the quick mode and the search for what fits, over a compiler that is written down here."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuready.checking import memory_search
from tpuready.compiler import choice, process, service
from tpuready.compiler.cache import Cache
from tpuready.compiler.libtpu import library, messages
from tpuready.compiler.libtpu.backend import Libtpu
from tpuready.compiler.xla.backend import OpenXla
from tpuready.offline import NO_METADATA
from tpuready.records import tpus
from tpuready.records.compiling import Answer, Module, Request
from tpuready.records.errors import UsageError

TPU = tpus.find("v5e-8")
MODULE = Module(b"\x00step", "hlo", 8)


def answer_for(gib, limit_gib):
    return Answer("compiled", 1) if gib <= limit_gib else messages.understood(f"Used {gib:.2f}G of 1.00G hbm")


@pytest.fixture
def ask(monkeypatch, tmp_path):
    def ask(gib, quick=False, compiler="1", tpu=TPU):
        limits = []

        def answer(worker, request):
            limits.append(request.limit_mib)
            return answer_for(gib, (request.limit_mib or 16_126) / 1024)

        monkeypatch.setattr(process.Worker, "ask", answer)
        with service.Compiler(Libtpu(library.Library(tmp_path, compiler)), Cache(tmp_path, compiler)) as real:
            return real.submit(MODULE, tpu, quick).result().outcome, limits

    return ask


@pytest.mark.parametrize(
    ("gib", "expected"),
    [
        (0.01, ("compiled", [32])),
        (4, ("planned", [32])),
        (14, ("compiled", [32, None])),
        (17, ("refused", [32, None])),
    ],
)
def test_quick_falls_back_to_a_full_compile_when_it_is_too_close_to_call(ask, gib, expected):
    assert ask(gib, quick=True) == expected


def test_the_cache_is_by_step_target_and_compiler(ask):
    assert ask(4) == ("compiled", [None])
    assert ask(4) == ask(4, quick=True) == ("compiled", [])
    assert ask(4, compiler="2") == ask(4, tpu=tpus.find("v3-8")) == ("compiled", [None])


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b": 1", b": 2")]
)
def test_a_damaged_cache_is_rebuilt(ask, tmp_path, damage):
    ask(4)
    for entry in tmp_path.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert [ask(4), ask(4)] == [("compiled", [None]), ("compiled", [])]


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    cache, request = Cache(tmp_path / "file" / "cache", "1"), Request(MODULE, TPU.topology)
    cache.put(request, Answer("compiled", 1))
    assert cache.get(request) is None


def test_auto_takes_libtpu_where_it_is_installed_and_else_the_open_xla(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "find", lambda chosen: library.Library(tmp_path, "0.0.21"))
    assert [choice.choose(name).name[:8] for name in choice.NAMES] == ["libtpu 0", "open XLA", "libtpu 0"]
    assert choice.choose().accepts.stablehlo == "1.12.2"
    monkeypatch.setattr(library, "find", lambda chosen: None)
    assert choice.choose() == choice.choose("xla") == OpenXla.installed()
    with pytest.raises(UsageError, match="--compiler xla"):
        choice.choose("libtpu")


@pytest.mark.parametrize(
    ("arguments", "message"), [(("gcc",), "must be one of"), (("xla", "x.so"), "does not go with")]
)
def test_a_wrong_choice_of_compiler_is_a_usage_error(arguments, message):
    with pytest.raises(UsageError, match=message):
        choice.choose(*arguments)


def test_tensorflow_is_never_sent_to_a_tpu_that_it_does_not_run_on():
    def smallest(module):
        return memory_search.smallest_tpu(module, 80 * 2**30, TPU, lambda module, tpu: Answer("compiled"))

    assert (smallest(MODULE), smallest(Module(b"", "mlir"))) == ("v5p-16", "tpu7x-8")


@given(rows=st.integers(1, 4096), fixed=st.floats(0, 20), total=st.floats(16, 200))
def test_an_advised_batch_is_smaller_and_was_confirmed(rows, fixed, total):
    def gib(count):
        return fixed + total * count / rows

    def lower(count):
        return Module(b"", "hlo", count)

    advised = memory_search.rows_that_fit(
        rows, int(gib(rows) * 2**30), TPU, lower, lambda m, _: answer_for(gib(m.replicas), 15.75)
    )
    assert advised is None or (advised < rows and gib(advised) <= 15.75)
    assert advised is not None or fixed > 4 or gib(1) > 15.75


@pytest.mark.parametrize("backend", [OpenXla("1"), Libtpu(library.Library(Path("libtpu.so"), "1"))])
def test_the_worker_gets_settings_that_keep_it_from_cloud_metadata(monkeypatch, backend):
    for name in NO_METADATA:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TPU_WORKER_ID", "3")
    started = {}
    monkeypatch.setattr(subprocess, "Popen", lambda command, **options: started.update(options["env"]))
    worker = backend.worker()
    worker._spawn()
    worker.close()
    assert NO_METADATA.items() <= started.items()
    assert "TPU_WORKER_ID" not in started


def test_a_wrong_libtpu_path_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match=r"no libtpu\.so"):
        library.find(tmp_path)
    (tmp_path / "libtpu.so").write_text("text")
    with pytest.raises(UsageError, match="not a shared library"):
        library.find(tmp_path)
