"""Whole checks of programs that donate arrays, shard them, or fork."""

import pytest
from check.marked import cells_of, check_cells, expected, found, stops, with_compiler

pytestmark = with_compiler

FORKING = """\
import concurrent.futures, multiprocessing, os
import jax, numpy as np
double = jax.jit(lambda x: 2 * x)
ready = double(np.ones(3, "float32")) + 1
def work(x):
    return {use}
{fork}
"""
POOL = "concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context('fork')).submit(work, 1).result()"


@pytest.mark.parametrize("name", ["jax_runtime.py", "keras_runtime.py"])
def test_each_fault_is_found_at_its_line_and_nothing_else_is(name):
    cells = cells_of(name)
    report = check_cells(cells)
    assert (found(report), stops(report)) == (expected(cells), [])
    for finding in report.findings:
        if "can no longer be read" in finding.message:
            [donation] = finding.related
            assert donation.location.cell == finding.location.cell
            assert donation.location.line < finding.location.line


def test_legal_donations_and_forks_get_no_finding():
    report = check_cells(cells_of("jax_runtime_legal.py"))
    assert (report.verdict, found(report), stops(report)) == ("ready", set(), [])


@pytest.mark.only_on("linux", reason="the guard lets a program fork only on Linux")
@pytest.mark.parametrize(
    ("use", "fork"),
    [("ready + 1", POOL), ("jax.device_put(np.ones(3))", "os.wait() if os.fork() else work(1)")],
    ids=["compiled before, in a pool", "a transfer, after os.fork"],
)
def test_a_fork_that_uses_jax_ends_the_check_at_once(use, fork):
    report = check_cells([FORKING.format(use=use, fork=fork)])
    [finding] = report.findings
    assert (finding.code, finding.location.line, finding.related[0].location.line) == ("fork-after-start", 6, 7)
    assert "timeout" not in [item.code for item in report.unchecked]
