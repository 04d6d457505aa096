"""The rehearsed hosts order a set of strings as real ones would: each in its own way, unless a seed is set."""

import pytest

from tpuready.checking.child import environment
from tpuready.program import from_cells
from tpuready.records import tpus
from tpuready.rehearsal.job import Job


@pytest.mark.parametrize(("given", "seeds"), [("", 2), ("random", 2), ("0", 1), ("42", 1)])
def test_hosts_share_a_seed_only_if_the_user_has_set_one(given, seeds, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", given)
    program, tpu = from_cells("a.ipynb", ["pass"]), tpus.find("v5e-16")
    first, last = (environment(Job(program, tpu, host=host))["PYTHONHASHSEED"] for host in (0, 3))
    assert (first, len({first, last})) == ("0", seeds)
