"""Settings that every test, and every process that a test starts, runs under."""

import os
import signal
import sys

import pytest
from hypothesis import settings

from tpuready.compiler.libtpu import library
from tpuready.offline import NO_METADATA

os.environ.update(NO_METADATA, TF_CPP_MIN_LOG_LEVEL="2", MPLBACKEND="Agg")

# A shell starts a background job with Ctrl-C ignored, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def _excuse(item):
    """Return what a test's marks ask for and this machine cannot have."""
    for mark in item.iter_markers("only_on"):
        if sys.platform not in mark.args:
            return f"only on {' and '.join(mark.args)}: {mark.kwargs['reason']}"
    if item.get_closest_marker("libtpu") and library.find() is None:
        return "libtpu is not installed"
    return None


def pytest_collection_modifyitems(items):
    for item in items:
        if excuse := _excuse(item):
            item.add_marker(pytest.mark.skip(reason=excuse))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if _excuse(item) else _failed_if_skipped(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped((yield))


def _failed_if_skipped(report):
    """A green run must mean that the guards, the frameworks and the compiler were tested."""
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"only the marks only_on and libtpu may skip a test: {report.longrepr}"
    return report
