import ast
import collections
import types

import pytest

from tpuready.rehearsal import channel, frames, instrument, loops, sampling


@pytest.fixture
def rehearse(monkeypatch):
    """Run source text as the rehearsal would, in this process; return its names and what was observed."""

    def run(source, **names):
        seen = []
        monkeypatch.setattr(channel, "job", types.SimpleNamespace(legacy_keras=False), raising=False)
        monkeypatch.setattr(channel, "emit", seen.append)
        monkeypatch.setattr(channel, "_said", set())
        monkeypatch.setattr(loops, "_pickers", collections.defaultdict(sampling.Picker))
        monkeypatch.setattr(loops, "_spent", collections.defaultdict(float))
        tree = ast.parse(source)
        monkeypatch.setattr(frames, "sources", {"train.py": frames.Source("train.py", None, tree)})
        exec(compile(instrument.instrumented(tree), "train.py", "exec"), names)
        return names, seen

    return run
