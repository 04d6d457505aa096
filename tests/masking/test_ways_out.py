"""No command, form of report or log shows a secret. Every secret here is made up."""

import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tpuready
from tpuready.cli.check import show
from tpuready.program import learn_secrets, load, writing
from tpuready.program.reading import with_sources
from tpuready.repair import diffs

CELLS = [
    "import json, os, textwrap, urllib.parse\nTOKEN = os.environ['DATA_TOKEN']",
    "!huggingface-cli login --token NotReal-typed\n!wget http://me:{TOKEN}@127.0.0.1:9/{TOKEN}/t.csv?sig=NotReal-query",
    "!pip install -U jax --extra-index-url https://NotReal-user@127.0.0.1:9/simple --proxy NotReal-proxy",
    "%env SHADE=NotReal!magic",
    "os.environ.update(json.load(open('settings.json')))\nprint(os.environ['TINT'])",
    "print(textwrap.fill(TOKEN, 8))\nprint(dict(os.environ))",
    "int(urllib.parse.quote(os.environ['COLOUR']))",
    "raise ValueError([os.environ[name] for name in ('SHADE', 'TINT', 'DATA', 'DATA_TOKEN')])",
    "os.environ['HUE'] = 'NotReal!literal'; 1 / 0",
    "assert False, open('.env').read()",
]
ENVIRONMENT = {"DATA_TOKEN": "NotRealSecret0815x", "COLOUR": "NotReal p@ss/w\u00f6rd", "DATA": "/mnt/flowers/train"}


@pytest.fixture(autouse=True)
def notebook(knows_no_secret, monkeypatch):
    cells = [{"cell_type": "code", "metadata": {}, "source": cell, "outputs": []} for cell in CELLS]
    Path("n.ipynb").write_text(json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}))
    Path("settings.json").write_text('{"TINT": "NotReal!loaded"}')
    Path(".env").write_text("TONE=NotReal!dotenv")
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def leaks(text):
    return re.findall(r"(?i).{0,30}(?:NotReal|ecret081).{0,30}", text)


def command(*words, **options):
    program = Path(sys.executable).with_name("tpuready")
    return subprocess.run([program, *words], capture_output=True, text=True, timeout=300, **options)


def test_no_form_of_a_report_holds_a_secret(capsys):
    report = tpuready.check("n.ipynb")
    assert leaks(repr(report)) == leaks(pickle.dumps(report).decode("latin-1")) == []
    messages = [each.message for each in (*report.findings, *report.unchecked)]
    assert "n.ipynb:cell 2:1 was not run: !huggingface-cli" in messages
    assert "ValueError: ['<hidden:SHADE>', '<hidden:TINT>', '/mnt/flowers/train', '<hidden:DATA_TOKEN>']" in "".join(
        messages
    )
    for form in ("text", "json", "sarif", "html"):
        show(report, load("n.ipynb"), form)
        shown = capsys.readouterr().out
        assert leaks(shown) == [] and "/mnt/flowers/train" in shown
        assert ("!pip ..." in shown) == (form in ("text", "html"))


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["check", "n.ipynb", "--verbose"], "'DATA': '/mnt/flowers/train'"),
        (["plan", "n.ipynb", "--tpu", "v5e-8"], "no recommendation"),
        (["doctor", "n.ipynb"], "!pip ..."),
        (["check", "n.ipynb", "--map", "https://me:NotReal@127.0.0.1:9/a"], "https://127.0.0.1:9/a"),
        (["explain", "NotFoundError: No registered 'NotRealSecret0815x' OpKernel for XLA_TPU_JIT devices"], "hidden"),
    ],
    ids=["verbose", "plan", "doctor", "usage", "explain"],
)
def test_no_command_prints_a_secret(words, says):
    done = command(*words)
    assert says in done.stdout + done.stderr
    assert leaks(done.stdout + done.stderr) == []


def test_a_patch_keeps_the_programs_own_bytes_and_the_report_beside_it_has_none():
    source = "!login --token NotReal-typed\nmodel.fit_generator(data, password='NotReal!literal')\n"
    cell = {"cell_type": "code", "metadata": {}, "source": source, "outputs": []}
    Path("n.ipynb").write_text(json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]}))
    old = load("n.ipynb")
    learn_secrets([old])
    new = with_sources(old, [source.replace("fit_generator", "fit")])
    data = Path("n.ipynb").read_bytes()
    assert len(leaks(diffs.of_file("n.ipynb", data, writing.rendered(data, old, new)).decode())) == 4
    assert " !login ...\n-model.fit_generator(data, password='<hidden>')" in diffs.of_cells(old, new)


def test_the_map_that_a_report_advises_serves_the_url_with_its_password():
    Path("train.py").write_text("""
import urllib.request
text = urllib.request.urlopen("http://me:sesame@127.0.0.1:9/data/words.txt?sig=a/b").read()
raise SystemExit(text.decode())
""")
    os.mkdir("sample")
    Path("sample/words.txt").write_text("served")
    report = tpuready.check("train.py", maps={"http://127.0.0.1:9/data": "sample"})
    assert "exit(served)" in report.reason
