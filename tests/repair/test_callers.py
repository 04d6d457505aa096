"""The function, the commands and the hook agree on their settings, and each marks what `fix` can repair."""

import inspect
import json
from dataclasses import asdict

import pytest
from repair.programs import SET_UP, finding
from typer.testing import CliRunner

import tpuready.checking.trials
from tpuready.checking import Options
from tpuready.cli import app, hook
from tpuready.cli.check import check
from tpuready.cli.fix import fix
from tpuready.records.codes import RemovedName
from tpuready.records.findings import Report


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """Put a checker in place that finds one removed name, and return the options that it is given."""
    given = []

    def checker(program, options, listener=None, standby=None):
        given.append(options)
        found = finding(
            program, "removed-api", "fit_generator", facts=RemovedName("fit_generator", "fit", "?.fit_generator")
        )
        return Report("blocked", "v5e-8", None, (found,))

    monkeypatch.chdir(tmp_path)
    for module in (tpuready.checking, tpuready.checking.trials):
        monkeypatch.setattr(module, "check_program", checker)
    (tmp_path / "train.py").write_text(SET_UP + "model.fit_generator(data)\n")
    return given


def test_every_caller_marks_findings_and_has_the_same_defaults(asked, capsys):
    assert tpuready.check("train.py").findings[0].fixable
    printed = CliRunner().invoke(app, ["check", "train.py", "--format", "json"]).stdout
    assert json.loads(printed)["findings"][0]["fixable"]
    hook.run(["--format", "json", "train.py"])
    assert '"fixable": true' in capsys.readouterr().out
    assert asked == [Options()] * 3


def test_every_option_can_be_set_everywhere():
    def parameters(function):
        return {name.removeprefix("no_") for name in inspect.signature(function).parameters}

    options = set(asdict(Options()))
    assert options - parameters(tpuready.check) == options - parameters(check) == set()
    assert options - parameters(fix) == {"shapes"}


def test_fix_passes_its_limits_on(asked):
    asked_for = Options(max_scratch="1G", max_memory="2G")
    CliRunner().invoke(app, ["fix", "train.py", "--diff", "--max-scratch", "1G", "--max-memory", "2G"])
    assert asked[0] == asked_for
