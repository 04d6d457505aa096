"""What the filter hides and what it leaves. Every secret here is made up."""

import base64
import html
import json
import reprlib
import string
import textwrap
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuready import masking
from tpuready.compiler.cache import Cache
from tpuready.masking import masked
from tpuready.masking.matching import Secrets
from tpuready.program import Sources, from_cells, learn_secrets
from tpuready.records.codes import Code
from tpuready.records.compiling import Answer, Module, Refusal, Request
from tpuready.records.findings import Finding, Report
from tpuready.records.location import Location
from tpuready.report.text import findings_text


def pieces_left(secret, text, size=8):
    squeezed = "".join(text.split()).lower()
    return [piece for at in range(len(secret) - size + 1) if (piece := secret[at : at + size].lower()) in squeezed]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:pw@host/a.csv?sig=1&b=2, which", "at https://host/a.csv, which"),
        ("'https://token@host/a'", "'https://host/a'"),
        ("postgresql+psycopg://me:p/s#?'w@rd@db:5432/runs?password=x", "postgresql+psycopg://db:5432/runs"),
        ("redis://:pw@host", "redis://host"),
        ("ftp://me@mail.example:pw@host/a", "ftp://host/a"),
        ("(HTTPS://host/a?opaque)", "(HTTPS://host/a)"),
        ("https://host/a#access_token=x", "https://host/a"),
        ("Max retries exceeded with url: /a.csv?key=x (Caused by", "Max retries exceeded with url: /a.csv (Caused by"),
        ("cannot open https://me:passw ...", "cannot open https:// ..."),
        ("get(f\"https://{u}:{env['P']}@host/a?k={env['K']}\")", 'get(f"https://host/a")'),
    ],
)
def test_a_url_loses_its_user_password_and_query(text, shown):
    assert masked(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "gs://flowers/train-?????-of-00016.tfrec",
        "hf://datasets/owner/name@main",
        "https://host:8080/logo@2x.png and grpc://10.0.0.2:8470",
        "http://[::1]:8080/a@b https://host/page#section",
        "file:///home/me@work/a, file://C:/me@work/a",
        "shape here is (?, ?, 3); did you mean v5e-8? y = a @ b",
        "'grpc://' + os.environ['COLAB_TPU_ADDR']",
        "pass --map https://host/data=DIR",
    ],
)
def test_other_addresses_stay(text):
    assert masked(text) == text


@pytest.mark.parametrize(
    ("name", "value", "is_used"),
    [
        ("DB_PASSWORD", "hunter2", False),
        ("PGPASSWORD", "swordfish", False),
        ("HF_TOKEN", "abc123", False),
        ("DB_PASS", "open:1234", False),
        ("DOOR_PIN", "482913", False),
        ("AWS_SECRET_ACCESS_KEY", "/K7mdEng9/bPxRfiCYmadeUpKEY+Q", False),
        ("COLOUR", "NotARealSecret0815", False),
        ("COLOUR", "hf_qWzXrTyPlKjHgFdSaMnBvCxZqWeRtYuI", False),
        ("COLOUR", "0a1b2c3d-4e5f-6a7b-8c9d-0e1f2a3b4c5d", False),
        ("GREETING", "correct horse battery staple", True),
        ("GREETING", "p@ss!w0rd", False),
        ("GREETING", "x7Kq9ZpL", False),
        ("GREETING", "madeupsecret123", True),
        ("GREETING", "made-up-secret-4711", True),
        ("GREETING", "\u043f\u0430\u0440\u043e\u043b\u044c-\u043e\u0442-\u0431\u0430\u0437\u044b", True),
    ],
)
def test_a_secret_is_known_by_its_name_or_by_its_form(name, value, is_used):
    masking.learn_variable(name, value, is_used)
    assert masked(f"cannot use {value!r} here") == f"cannot use '<hidden:{name}>' here"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATA", "/mnt/disks/3f9a8b7c6d5e4f3a2b1c/flowers"),
        ("DATA", "data/flowers_2024/train"),
        ("DATA", r"C:\Users\me\My Data"),
        ("DATA", "~/runs/2024-05-01T12-00-00"),
        ("DATA", "gs://my-team-flower-data/tfrecords-jpeg-224x224"),
        ("TOKEN_FILE", "/run/secrets/hub"),
        ("TOKENIZER", "google/gemma-2-2b-it"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "1048576"),
        ("KERAS_BACKEND", "tensorflow"),
        ("JAX_PLATFORMS", "tpu,cpu"),
        ("XLA_FLAGS", "--xla_force_host_platform_device_count=8 --xla_dump_to=/tmp/a"),
        ("COORDINATOR", "10.128.0.12:8476"),
        ("MODEL", "bert-base-uncased"),
        ("MODEL", "resnet50"),
        ("POLICY", "mixed_bfloat16"),
        ("WEIGHTS", "best_model_epoch_12.weights.h5"),
        ("RATE", "0.000125"),
        ("LANG", "en_US.UTF-8"),
    ],
)
def test_an_ordinary_value_stays_readable(name, value):
    masking.learn_variable(name, value)
    assert masked(f"cannot use {value} here") == f"cannot use {value} here"


def test_only_the_secret_in_a_longer_value_is_hidden():
    masking.learn_variable("DATABASE", "postgres://me:sesame@db/runs")
    masking.learn_variable("HOOK", "https://chat.example/services/T0K9qW2eR4tY6uI8")
    masking.learn_variable("CONNECTION", "Server=db; AccountKey=x7Kq9ZpL; Port=1", is_used=False)
    masking.learn_variable("COMMIT_MESSAGE", "Move the training step to TensorFlow", is_used=False)
    text = "port 'sesame@db'; /services/T0K9qW2eR4tY6uI8; x7Kq9ZpL; the training step to TensorFlow"
    hidden = (
        "port '<hidden:DATABASE>@db'; /services/<hidden:HOOK>; <hidden:CONNECTION>; the training step to TensorFlow"
    )
    assert masked(text) == hidden


def test_the_ordinary_words_of_a_secret_stay_elsewhere():
    masking.learn_variable("PASSWORD", "test")
    masking.learn_variable("PHRASE", "my training never converges again")
    assert masked("the latest training step, test") == "the latest training step, <hidden:PASSWORD>"


SPELLINGS = [
    str,
    repr,
    ascii,
    str.upper,
    json.dumps,
    html.escape,
    quote,
    quote_plus,
    reprlib.repr,
    lambda secret: repr(secret.encode()),
    lambda secret: repr(repr(secret)),
    lambda secret: quote(quote(secret, safe="")),
    lambda secret: repr(textwrap.wrap(secret, 5)).replace(", ", "\n "),
    lambda secret: secret[:11],
    lambda secret: secret[-11:],
    lambda secret: "\n    ".join(textwrap.wrap(secret, 5)),
    lambda secret: base64.b64encode(f"me:{secret}".encode()).decode(),
    lambda secret: base64.b64encode(f"user:{secret}".encode()).decode(),
]


@given(st.randoms(use_true_random=False), st.text("/+=@:%&'\"\\ <é", max_size=4), st.sampled_from(SPELLINGS))
def test_no_spelling_of_a_secret_is_left(random, marks, spell):
    secret = f"x7Kq9Zp{''.join(random.choices(string.ascii_letters, k=6))}{marks}L2mW8vR4tY6u"
    masking._secrets = Secrets()
    masking.learn_variable("COLOUR", secret)
    shown = masked(f"cannot use {spell(secret)} here")
    assert shown.startswith("cannot use ") and shown.endswith(" here")
    assert pieces_left(secret, shown) == pieces_left(spell(secret), shown, size=12) == []
    assert masked(shown) == shown


def test_the_few_characters_beside_an_ellipsis_are_hidden():
    masking.learn_variable("COLOUR", "NotARealSecret0815")
    assert masked("key NotA...0815, or NotAR ...") == "key <hidden:COLOUR>...<hidden:COLOUR>, or <hidden:COLOUR> ..."


@given(st.text())
def test_any_text_can_be_filtered(text):
    masking.learn_variable("COLOUR", "NotARealSecret0815")
    assert "<hidden:COLOUR>" in masked(f"{text} NotARealSecret0815 {text}")


def test_the_terms_and_places_of_a_report_stay():
    for value in ("error", "blocked", "train"):
        masking.learn_variable("PASSWORD", value)
    finding = Finding(Code.PROGRAM_ERROR, "error", "an error", "", Location("train.py", 1))
    report = masked(Report("blocked", "v5e-8", None, (finding,)))
    (shown,) = report.findings
    assert (report.verdict, shown.code, shown.severity) == ("blocked", "program-error", "error")
    assert (shown.message, shown.location.path) == ("an <hidden:PASSWORD>", "train.py")


@pytest.mark.parametrize(
    ("cell", "command"),
    [
        ("!hf auth login --token sesame", "!hf"),
        ("!A=sesame B='open sesame' C=$(cat sesame) ./fetch.sh sesame", "!./fetch.sh"),
        ("!A='open sesame", "!"),
        ("!A=sesame", "!"),
        ("!(curl<sesame)", "!curl"),
        ("!{sesame}", "!"),
        ("out = !curl -u me:sesame \\\n  -H sesame", "!curl"),
        ("if True:\n    !echo sesame | docker login", "!echo"),
        ("%pip install jax --index-url sesame", "%pip"),
        ("pip install sesame", "%pip"),
        ("%%bash -s sesame\ncat <<END\n\nsesame\nEND", "%%bash"),
        ("%time !login sesame", "!login"),
        ("get_ipython().system(\n    f'login {1} sesame'\n)", "!login"),
        ("get_ipython().run_cell_magic('bash', '', 'login sesame')", "%%bash"),
    ],
)
def test_a_skipped_line_is_named_and_quoted_without_its_arguments(cell, command):
    program = from_cells("n", [cell, "x = 1"])
    assert [each.command for each in program.skipped] == [command]
    lines = [Sources(program).line(Location("n", row + 1, 1)) for row in range(cell.count("\n") + 1)]
    assert f"{command} ..." in "\n".join(lines) and "sesame" not in "".join(lines)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("login(password='sesame', old=1)", "login(password='<hidden>', old=1)"),
        ("f({'api_key': 'sesame'}, old=1)", "f({'api_key': '<hidden>'}, old=1)"),
        ("login('hf_qWzXrTyPlKjHgFdSaMnBvCxZqWeRtYuI', old=1)", "login('<hidden>', old=1)"),
        ("system('login --password sesame', old=1)", "system('login --password <hidden>', old=1)"),
        ("get('https://me:sesame@host/a?b=c', old=1)", "get('https://host/a', old=1)"),
        ("f(key='val_top_5_accuracy', eos_token='<|endoftext|>', old=1)", None),
        ("f('SparseCategoricalCrossentropy', 'imagenet2012', 'InceptionResNetV2', old=1)", None),
    ],
)
def test_a_quoted_line_hides_its_secrets_and_keeps_its_mark(line, shown):
    start = line.index("old")
    finding = Finding(Code.REMOVED_API, "error", "", "", Location("n", 1, 1, start, start + 5))
    quoted, carets = findings_text([finding], Sources(from_cells("n", [line]))).split("\n")[3:5]
    assert quoted == f"1 | {shown or line}"
    assert quoted[carets.index("^") : carets.rindex("^") + 1] == "old=1"


def test_files_of_settings_and_arguments_are_read_before_the_run():
    Path("../.env").write_bytes(
        b"\xef\xbb\xbfA=x7Kq9ZpL # mine\r\nexport B = 'open, sesame!'\r\nDATA=/data/flowers\r\n"
    )
    Path(".env.local").write_text('C="first line!\nsecond line!"')
    Path(".env").mkdir()
    learn_secrets([from_cells("n", ["pass"])], ["--api-key", "sesame42", "--model", "resnet50"])
    text = "x7Kq9ZpL, open, sesame!, first line!\\nsecond line!, sesame42, /data/flowers, resnet50"
    assert masked(text) == "<hidden:A>, <hidden:B>, <hidden:C>, <hidden>, /data/flowers, resnet50"


def test_a_plain_word_is_secret_if_the_program_takes_it_for_a_password(monkeypatch):
    monkeypatch.setenv("FISH", "swordfish")
    monkeypatch.setenv("BIRD", "kingfisher")
    learn_secrets([from_cells("n", ["connect(os.environ['BIRD'], password=os.getenv('FISH'))"])])
    assert masked("kingfisher, swordfish") == "kingfisher, <hidden>"


def test_an_answer_that_holds_a_secret_is_not_cached(tmp_path):
    masking.learn_variable("COLOUR", "NotARealSecret0815")
    cache, request = Cache(tmp_path / "cache", "xla"), Request(Module(b"", "hlo"), "v5e:2x4")
    for scope, is_stored in (("NotARealSecret0815", False), ("dense_1", True)):
        cache.put(request, Answer("refused", refusals=(Refusal("other", "no", names=(f"{scope}/MatMul",)),)))
        assert (cache.get(request) is not None) == is_stored
