"""The policy for steps, through an adapter for a framework of plain NumPy."""

import numpy as np
import pytest

from tpuready.records.compiling import Module, Resize
from tpuready.records.observations import Gap, Lowered, ManyShapes, NonFinite, Refused, StepInfo
from tpuready.records.tensors import TensorInfo
from tpuready.rehearsal.steps.call import CannotLower, Lowering, StepCall
from tpuready.rehearsal.steps.cost import Cost
from tpuready.rehearsal.steps.pipeline import Pipeline


class Logarithm(StepCall):
    model = trace = computation = "the only one"
    flops, refusal, earlier = 1, None, False

    def __init__(self, batch, **settings):
        vars(self).update(settings)
        self.info = StepInfo("step", (), (TensorInfo(batch.shape, "float64"),), 1, framework="JAX")
        self.batch, self.shapes, self.variant = [[batch]], (batch.shape,), batch.shape

    def describe(self):
        return ()

    def lower(self):
        if self.refusal:
            raise self.refusal
        return Lowering(Module(b"", "mlir"), (), (), None, 0, lambda rows: Module(bytes([rows]), "mlir"))

    def cost(self):
        return Cost(self.flops, 0, 0, 0, 0)

    def check_batch(self):
        return True

    def has_results(self):
        return self.earlier

    def finite_state(self):
        return set()

    def execute(self):
        with np.errstate(all="ignore"):
            return np.log(self.batch[0][0]).sum()

    def non_finite(self, results, finite_before):
        return None if np.isfinite(results) else "loss", None

    def placeholder(self, scalar):
        return "skipped"


@pytest.fixture
def session(new_session):
    return new_session()


def run(session, *shape, fill=1.0, **settings):
    return session.part(Pipeline).run(Logarithm(np.full(shape, fill), **settings))


def seen(session, kind):
    return [each for each in session.seen if isinstance(each, kind)]


def test_each_variant_is_compiled_once_and_a_shorter_batch_not_at_all(session):
    assert [run(session, rows, 4) for rows in (8, 8, 3, 16)] == [0, 0, 0, 0]
    assert [each.bounds for each in seen(session, Lowered)] == [((8, 4),), ((16, 4),)]
    assert session.part(Pipeline).resized(Resize(1, 7)).module.code == bytes([7])


def test_of_many_shapes_only_the_first_and_the_clearly_larger_are_compiled_but_all_are_counted(session):
    for width in (10, 11, 12, 13, 14, 40):
        run(session, 8, width)
    for work in session.hooks.program_ended:
        work()
    assert [each.bounds[0][1] for each in seen(session, Lowered)] == [10, 11, 12, 40]
    assert [(each.distinct, each.batches) for each in seen(session, ManyShapes)] == [(6, 6)]


def test_a_step_that_cannot_be_lowered_is_reported_once_and_never_run(session):
    assert [run(session, rows, refusal=CannotLower("no kernel")) for rows in (8, 3)] == ["skipped"] * 2
    assert [each.message for each in seen(session, Refused)] == ["no kernel"]


def test_a_large_step_is_compiled_and_not_run(session):
    assert run(session, 8, flops=1e12) == "skipped"
    assert len(seen(session, Lowered)) == 1
    assert [(gap.code, gap.deviation) for gap in seen(session, Gap)] == [("numerics", "skipped")]


@pytest.mark.parametrize(("flops", "runs"), [(1, 50), (0.5e9, 16), (10e9, 4), (50e9, 1)])
def test_ordinary_batches_are_run_by_count_and_cost_and_an_unusual_one_always(session, flops, runs):
    results = [run(session, 8, 2, flops=flops, earlier=bool(turn)) for turn in range(50)]
    assert results == [0] * runs + ["skipped"] * (50 - runs)
    assert np.isnan(run(session, 8, 2, fill=np.nan, flops=flops, earlier=True))


def test_only_the_first_nan_is_reported(session):
    for fill in (1, -1, -2, np.nan):
        run(session, 8, 2, fill=fill)
    assert [(each.input, each.output) for each in seen(session, NonFinite)] == [(None, "loss")]


def test_after_a_placeholder_for_state_a_nan_is_not_held_against_the_program(session):
    run(session, 8, flops=1e12, hands_on_state=True)
    run(session, 9, fill=-1)
    assert seen(session, NonFinite) == []


def test_an_adapters_own_failure_is_kept_from_the_program_and_makes_the_check_inconclusive(session):
    assert run(session, 8, refusal=KeyError("bug")) == "skipped"
    assert [(gap.code, gap.fatal) for gap in seen(session, Gap)] == [("internal", True)]
