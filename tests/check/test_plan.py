"""`tpuready plan`: the choice on plain records, and one table from real rehearsals."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tpuready.checking import Options, planning
from tpuready.performance.planning import outlook, recommendation
from tpuready.program import from_cells, load
from tpuready.records import tpus
from tpuready.records.codes import Code
from tpuready.records.errors import UsageError
from tpuready.records.evidence import Evidence, Scanned
from tpuready.records.findings import Finding, Report, Unchecked
from tpuready.records.gaps import GapCode
from tpuready.records.location import Location
from tpuready.records.plans import Outlook, Plan, PlanRow
from tpuready.records.progress import KindRead
from tpuready.report import plan as forms

TPUREADY = str(Path(sys.executable).with_name("tpuready"))
PROGRAM = """\
import jax
import jax.numpy as jnp
import numpy as np

mesh = jax.sharding.Mesh(np.array(jax.devices()), "data")
rows, whole = jax.NamedSharding(mesh, jax.P("data")), jax.NamedSharding(mesh, jax.P())

def loss(weights, batch):
    hidden = jnp.tanh(batch[:, :, None] * weights[0])
    return jnp.tanh(jnp.tanh(hidden @ weights) @ weights).mean()

@jax.jit
def step(weights, batch):
    return weights - 0.1 * jax.grad(loss)(weights, batch)

weights = jax.device_put(jnp.ones((256, 256)), whole)
batch = jax.device_put(np.ones((4096, 2048), "float32"), rows)
for _ in range(100_000):
    weights = step(weights, batch)
"""


def row(tpu, speed, batch=1024, fits="yes"):
    return PlanRow(tpu, batch, batch == 1024, fits, 100, 50, batch / speed, speed, 7.2e6 / speed)


def test_the_smallest_tpu_that_is_about_as_fast_as_the_fastest_is_recommended():
    rows = [row("v5e-1", 900), row("v5e-8", 1000), row("v6e-1", 5000, fits="near")]
    assert recommendation(rows, ()) == (rows[0], "v5e-1, with the program as it is: about 2.2 h")
    assert recommendation([row("v5e-1", 200), *rows[1:]], ())[0] == rows[1]


def test_another_batch_is_recommended_only_if_the_programs_own_fits_nowhere():
    own, larger, smaller = row("v5e-8", 1000), row("v5e-8", 2000, 2048), row("v5e-1", 100, 128)
    best, advice = recommendation([own, larger, smaller], ())
    assert best == own
    assert "A batch of 2,048 is about 2.0 times as fast" in advice
    best, advice = recommendation([row("v5e-1", 100, fits="no"), smaller], ())
    assert best == smaller
    assert "with a batch of 128" in advice


def test_a_fault_rules_a_tpu_out_and_is_shown_as_text():
    rows, outlooks = (row("v5e-8", 1000),), (Outlook("v5e-8", "blocked", "dynamic-shape at a\x1b.py:3"),)
    plan = Plan("step", "XLA", rows, outlooks, *recommendation(rows, outlooks), (), 1)
    assert (plan.recommended, plan.exit_code()) == (None, 1)
    assert "blocked: on v5e-8: dynamic-shape at a\\x1b.py:3" in forms.to_text(plan)


@pytest.mark.parametrize(("code", "obstacle"), [("memory", None), ("missing-data", "why")])
def test_a_lack_of_memory_is_no_obstacle_and_hides_none(code, obstacle):
    near = Finding(Code.NEAR_MEMORY_LIMIT, "warning", "", "", Location("a.py", 1))
    report = Report(
        "inconclusive", "v5e-8", None, (near,), unchecked=(Unchecked(GapCode(code), "why", True),), reason="why"
    )
    assert outlook("v5e-8", report).obstacle == obstacle


@pytest.mark.parametrize(("seen", "rehearsals"), [([], 4), ([KindRead()], 7)])
def test_tpus_share_a_rehearsal_unless_the_program_tells_them_apart(monkeypatch, seen, rehearsals):
    def gather(program, options, *rest):
        return Evidence(program.path, tpus.find(options.tpu), seen), Scanned(), "XLA"

    monkeypatch.setattr(planning.run, "gather", gather)
    names = ["v3-8", "v5e-1", "v5e-8", "v6e-8", "v6e-1", "v4-16", "kaggle"]
    plan = planning.plan(from_cells("a.ipynb", ["pass"]), names, Options())
    assert (plan.rehearsals, [each.tpu for each in plan.outlooks]) == (rehearsals, names)


@pytest.mark.slow
@pytest.mark.parametrize(("line", "rehearsals"), [("jax.make_mesh((8,), 'x')", 1), ("jax.devices()[0].device_kind", 2)])
def test_a_mesh_does_not_tell_tpus_apart_and_a_read_of_the_kind_does(tmp_path, line, rehearsals):
    (tmp_path / "a.py").write_text(f"import jax\n{line}")
    assert planning.plan(load(tmp_path / "a.py"), ["v5e-8", "v6e-8"], Options()).rehearsals == rehearsals


@pytest.mark.parametrize(("names", "words"), [([], "1 to 16 names"), (["v5e-8", "v9"], "unknown TPU 'v9'")])
def test_wrong_names_are_refused(names, words):
    with pytest.raises(UsageError, match=words):
        planning.plan(from_cells("a.ipynb", ["pass"]), names, Options())


def run(*words):
    done = subprocess.run([TPUREADY, *words, "--format", "json", "--compiler", "xla"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_a_plan_agrees_with_a_check_for_a_tpu_that_was_not_rehearsed():
    Path("train.py").write_text(PROGRAM)
    plan, check = run("plan", "train.py", "--tpu", "v5e-1,v5e-8,v6e-8"), run("check", "train.py", "--tpu", "v6e-8")
    assert plan["rehearsals"] == 2
    own = {each["tpu"]: each for each in plan["rows"] if each["own_batch"]}
    (step,) = check["steps"]
    assert (own["v6e-8"]["seconds"], own["v6e-8"]["memory_bytes"]) == (step["seconds"], step["memory_bytes"])
    assert own["v6e-8"]["hours"] == pytest.approx(100_000 * step["seconds"] / 3600)
    assert plan["recommended"] == own["v6e-8"]

    assert own["v5e-1"]["fits"] != "yes"
    smaller = next(each for each in plan["rows"] if each["tpu"] == "v5e-1")
    assert (smaller["fits"], smaller["batch"] < 4096) == ("yes", True)
    assert smaller["hours"] == pytest.approx(100_000 * 4096 / smaller["examples_per_second"] / 3600)
