"""The function, the commands and the hook each mark what `fix` can repair."""

import json

import pytest
from repair.programs import SET_UP, finding
from typer.testing import CliRunner

import tpuready.checking.trials
from tpuready.checking import Options
from tpuready.cli import app, hook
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
