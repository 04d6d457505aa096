"""Programs that ask for a TPU Node, rehearsed once or twice as a check does it, with a resolver of a few lines."""

import contextlib
import os

import pytest

import tpuready
from tpuready.records.evidence import Evidence
from tpuready.records.observations import Connected, Ended, TrainedOnHost
from tpuready.rehearsal import addresses, failures, handlers
from tpuready.rules.distribution import setup


@pytest.fixture
def reported(rehearse, new_session, monkeypatch):
    """Return the kind and severity of each finding, with the line of the handler that hides it."""
    plain = type(os.environ)

    def once(source, *earlier):
        os.environ.__class__ = plain
        for name in ("COLAB_TPU_ADDR", "TPU_NAME"):
            monkeypatch.setenv(name, "")
            monkeypatch.delenv(name)
        session = new_session(supplies_addresses=bool(earlier))
        addresses.install(session)

        def connect(tpu=None):
            if not (tpu or os.environ.get("TPU_NAME")):
                addresses.report(session, "no-name", "TPU_NAME", ValueError("no name"))
            session.emit(Connected(session.code.stack()))

        try:
            rehearse(source, session, os=os, connect=connect, train=lambda: session.emit(TrainedOnHost((), True)))
        except SystemExit as stop:
            session.emit(Ended(stop.code, session.code.stack_of(stop)))
        except Exception as error:
            session.emit(failures.describe(session, error))
        return Evidence("train.py", session.job.tpu, [*earlier, *session.seen])

    def run(source):
        evidence = once(source)
        if (without := setup.without_address(evidence)) and setup.needs_address(second := once(source, without)):
            evidence = second
        found = setup.addresses.judge(evidence)
        return [(each.facts.kind, each.severity, *(note.location.line for note in each.related)) for each in found]

    yield run
    os.environ.__class__ = plain


READ = "try: a = os.environ['COLAB_TPU_ADDR']\n"
PROBE = "if 'COLAB_TPU_ADDR' in os.environ: connect('grpc://' + os.environ['COLAB_TPU_ADDR'])\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("assert os.environ['COLAB_TPU_ADDR'] and os.environ['COLAB_TPU_ADDR']", ("variable", "error")),
        ("connect()", ("no-name", "error")),
        (READ + "except ValueError: pass", ("variable", "error")),
        (READ + "except KeyError: raise SystemExit\nconnect(a)", ("variable", "error")),
        (READ + "except KeyError: raise\nconnect(a)", ("variable", "error")),
        ("try: connect()\nexcept ValueError: raise RuntimeError('no TPU')", ("no-name", "error")),
        ("assert 'COLAB_TPU_ADDR' in os.environ\nconnect('local')", ("demand", "error")),
        ("if not os.getenv('COLAB_TPU_ADDR'):\n    raise SystemExit\nconnect('local')", ("demand", "error")),
        (READ + "except KeyError: a = None\nif a: connect(a)", ("variable", "warning", 2)),
        (READ + "except KeyError: a, mode = None, 'local'\nif a: connect(a)", ("variable", "warning", 2)),
        ("try: connect()\nexcept ValueError: pass", ("no-name", "warning", 2)),
        ("try: connect()\nexcept ValueError: pass\nraise SystemExit", ("no-name", "warning", 2)),
        (PROBE, ("probe", "warning")),
        (PROBE + "train()\nraise SystemExit", ("probe", "warning")),
        (PROBE + "assert False, 'with or without the TPU'", ("probe", "warning")),
        (PROBE + "TPU_NAME = 'local'\ndef never_called(): connect('local')", ("probe", "warning")),
        ("if 'COLAB_TPU_ADDR' in os.environ: connect('local')", ("probe", "warning")),
    ],
)
def test_an_address_that_the_program_needs_is_reported(reported, source, expected):
    assert reported(source) == [expected]


@pytest.mark.parametrize(
    "source",
    [
        READ + "except KeyError: a = 'local'\nconnect(a)",
        READ + "except KeyError: connect('local')",
        "try: print(os.environ['COLAB_TPU_ADDR'])\nexcept KeyError: print('none')",
        "try: connect()\nexcept ValueError: connect(''.join(reversed('lacol')))",
        "connect(os.getenv('COLAB_TPU_ADDR', 'local'))",
        "connect('local')\nif os.getenv('COLAB_TPU_ADDR'): print('a node')",
        PROBE + "os.environ['TPU_NAME'] = 'local'\nconnect()",
        PROBE + "connect('my-tpu')\nassert False, 'with or without the address'",
        "os.getenv('COLAB_TPU_ADDR')\ntrain()\nconnect('local')",
        "if 'COLAB_TPU_ADDR' not in os.environ: connect('local')",
        "in_colab = 'COLAB_TPU_ADDR' in os.environ",
        "assert os.environ.get('SOMETHING_ELSE_UNSET') is None",
    ],
)
def test_a_program_that_does_without_the_address_gets_no_finding(reported, source):
    assert reported(source) == []


CLAUSES = ["except:", "except KeyError:", "except OSError:", "except (OSError, LookupError) as error:", "except KINDS:"]
BLOCKS = [f"try:\n BODY\n{clause} caught.append(line())" for clause in CLAUSES]
BLOCKS += ["try:\n BODY\nexcept OSError: pass\nexcept: caught.append(line())", "try:\n BODY\nfinally: KINDS"]
BLOCKS += ["with memoryview(b''):\n BODY", "try: 1 / 0\nexcept Exception:\n BODY", "def f():\n BODY\nf()"]


@pytest.mark.parametrize("outer", BLOCKS)
def test_the_clause_that_is_foreseen_is_the_one_that_catches(rehearse, new_session, outer):
    for inner in BLOCKS:
        source = outer.replace("BODY", inner.replace("BODY", "fail()").replace("\n", "\n "))
        session, foreseen, caught = new_session(), [], []

        def fail(session=session, foreseen=foreseen):
            foreseen.extend(place.line for place in [handlers.catcher(session.code, KeyError)] if place)
            raise KeyError

        def line(session=session):
            return session.code.here().line

        with contextlib.suppress(KeyError):
            rehearse(source, session, fail=fail, line=line, caught=caught, KINDS=(KeyError, OSError))
        assert foreseen == caught, source


@pytest.mark.slow
def test_a_check_goes_on_with_the_tpu_that_the_program_would_miss(tmp_path):
    (tmp_path / "train.py").write_text(
        "import tensorflow as tf\n"
        "try:\n"
        "    strategy = tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver())\n"
        "except ValueError:\n"
        "    strategy = tf.distribute.get_strategy()\n"
        "with strategy.scope():\n"
        "    model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])\n"
        "    model.compile('sgd', 'mse')\n"
        "model.fit(tf.data.Dataset.from_tensors((tf.ones((8, 2)), tf.ones((8, 1)))))\n"
    )
    report = tpuready.check(tmp_path / "train.py", tpu="v3-8")
    assert [(each.code, each.severity, each.location.line) for each in report.findings if each.severity != "note"] == [
        ("tpu-address", "warning", 3)
    ]
    assert report.steps
