import argparse
import json

import numpy as np
import pytest

from tpuready.rehearsal import failures
from tpuready.rehearsal.data.services import inert
from tpuready.rehearsal.failures import Unavailable


@pytest.fixture
def module(new_session):
    def make(name):
        made = inert.Module(name)
        inert.fill(new_session(), made)
        return made

    return make


def test_a_progress_bar_gives_its_items(module):
    tqdm = module("tqdm")
    bar = tqdm.tqdm("abc", desc="letters")
    bar.set_postfix(loss=1.0)
    with tqdm.auto.trange(2, 5) as numbers:
        assert (list(bar), list(numbers)) == (["a", "b", "c"], [2, 3, 4])


def test_plotting_code_runs_through(module):
    plt = module("matplotlib.pyplot")
    _, (left, right) = plt.subplots(1, 2)
    left.set_ylim(0, right.get_ylim()[1] * 1.1)
    assert list(left.flat) == [] and f"{left:.2f}" == "<Inert matplotlib>"


def test_decorators_and_base_classes_keep_the_programs_code(module):
    mlflow = module("mlflow")

    class Callback(mlflow.keras.MlflowCallback):
        @mlflow.trace(name="x")
        def work(self):
            return 3

    assert Callback(every=2).work() == 3


@pytest.mark.parametrize("config", [{"rate": 0.1}, argparse.Namespace(rate=0.1)])
def test_a_tracker_gives_back_the_settings_that_it_was_given(module, config):
    wandb = module("wandb")
    run = wandb.init(project="demo", config=config)
    wandb.config.batch = 8
    assert (run.config.rate, wandb.config["batch"], wandb.run is run) == (0.1, 8, True)
    with pytest.raises(Unavailable, match="sweep"):
        wandb.config.depth  # noqa: B018


def test_the_names_of_a_run_are_real_strings(module):
    wandb, mlflow = module("wandb"), module("mlflow")
    names = (wandb.util.generate_id(), wandb.init().name, mlflow.start_run().info.run_id)
    assert "/".join(names) == "rehearsal/rehearsal/rehearsal"


@pytest.mark.parametrize("use", [np.asarray, range, float, open, lambda value: value > 3])
def test_no_value_comes_out_of_an_inert_module(module, use):
    with pytest.raises(Unavailable, match="seaborn"):
        use(module("seaborn").load_dataset("iris").values)


def test_a_run_is_true_as_the_real_one_is_and_that_is_no_guess(new_session):
    inert.fill(session := new_session(), wandb := inert.Module("wandb"))
    assert wandb.init() and wandb.run
    assert [gap for gap in session.seen if gap.deviation] == []
    assert not wandb.run.resumed and session.seen[-1].deviation == "inert"


@pytest.mark.parametrize(
    ("source", "is_excused"),
    [("len(plt.gca())", True), ("json.dumps(wrapped)", True), ("figure = plt.gca()\nlen(3)", False)],
)
def test_only_a_failure_that_an_inert_object_took_part_in_is_excused(module, new_session, rehearse, source, is_excused):
    session, plt = new_session(), module("matplotlib")
    with pytest.raises(TypeError) as caught:
        rehearse(source, session, plt=plt, json=json, wrapped=[plt.gca()])
    raised = inert.describe(session, caught.value, failures.describe(session, caught.value))
    assert ("matplotlib" in (raised.withheld or "")) == is_excused
