"""The `check_*.py` files here need a framework, so only `test_backends.py` collects them.

To run one by itself: KERAS_BACKEND=jax pytest tests/training/on_backend/check_results.py
"""

import os

import pytest

import tpuready


def pytest_collection_modifyitems(items):
    def is_for_another_backend(item):
        return any(mark.args != (os.environ["KERAS_BACKEND"],) for mark in item.iter_markers("backend"))

    items[:] = [item for item in items if not is_for_another_backend(item)]


@pytest.fixture(autouse=True)
def eight_cores():
    return tpuready.connect("cpu", devices=8, quiet=True)
