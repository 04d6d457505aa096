import ast

import pytest

from tpuready.program import from_cells
from tpuready.program.outline import Outline
from tpuready.records import tpus
from tpuready.rehearsal.frames import SourceFile
from tpuready.rehearsal.job import Job
from tpuready.rehearsal.loops import instrument
from tpuready.rehearsal.session import Session


@pytest.fixture
def new_session():
    """Make a session in this process. What it emits is collected in `session.seen`."""

    def make(**settings):
        seen = []
        session = Session(Job(from_cells("train.py", ["pass"]), tpus.find("v5e-8"), **settings), seen.append)
        session.seen = seen
        return session

    return make


@pytest.fixture
def rehearse(new_session):
    """Run source text as the rehearsal would; return its names and what was observed."""

    def run(source, session=None, **names):
        session, tree = session or new_session(), ast.parse(source)
        session.code.sources["train.py"] = SourceFile("train.py", None, Outline(tree))
        exec(compile(instrument.users_own(session, tree, "train.py", None), "train.py", "exec"), names)
        return names, session.seen

    return run
