import ast
import os

import pytest

from tpuready.rehearsal import addresses

CONNECT = "def connect(): TPUClusterResolver()\n"


@pytest.fixture
def reported(rehearse, new_session, monkeypatch):
    """Return the kind of each report on a program, with the line of the handler that would hide it."""
    plain = type(os.environ)
    for name in ("COLAB_TPU_ADDR", "TPU_NAME"):
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)

    def run(source, later_cells=(), **settings):
        session = new_session(**settings)
        session.code.cells += map(ast.parse, later_cells)
        addresses.install(session)
        return [(seen.kind, seen.fallback and seen.fallback.line) for seen in rehearse(source, session, os=os)[1]]

    yield run
    os.environ.__class__ = plain


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("assert os.environ['COLAB_TPU_ADDR'] and os.environ['COLAB_TPU_ADDR']", [("variable", None)]),
        ("try: a = os.environ['COLAB_TPU_ADDR']\nexcept KeyError: a = None", [("variable", 2)]),
        ("try: a = os.environ['COLAB_TPU_ADDR']\nexcept KeyError: raise SystemExit", [("variable", None)]),
        ("try: a = os.environ['COLAB_TPU_ADDR']\nexcept KeyError: a = 'local'\nassert a == 'local'", []),
        ("try: print(os.environ['COLAB_TPU_ADDR'])\nexcept KeyError: print('none')", []),
        (CONNECT + "assert 'COLAB_TPU_ADDR' in os.environ", [("demand", None)]),
        (CONNECT + "if not os.getenv('COLAB_TPU_ADDR'): raise SystemExit", [("demand", None)]),
        (CONNECT + "if 'COLAB_TPU_ADDR' in os.environ: a = 1\nelse: a = 2", [("probe", None)]),
        (CONNECT + "assert os.getenv('COLAB_TPU_ADDR', 'local') == 'local'", []),
        ("assert os.environ.get('SOMETHING_ELSE_UNSET') is None", []),
    ],
)
def test_an_address_is_reported_and_supplied_unless_the_program_has_another_way(reported, source, expected):
    assert reported(source) == expected


def test_a_resolver_in_a_later_cell_needs_the_address_too(reported):
    assert reported("assert 'COLAB_TPU_ADDR' in os.environ", later_cells=[CONNECT]) == [("demand", None)]


PROBE = "if 'COLAB_TPU_ADDR' in os.environ: TPUClusterResolver('grpc://' + os.environ['COLAB_TPU_ADDR'])\n"
STUBS = "def TPUClusterResolver(tpu=None): pass\nTPUClusterResolver.connect = TPUClusterResolver\n"


@pytest.mark.parametrize(
    "elsewhere",
    [
        "LOG_MODE = 'local'",
        "TPU_NAME = 'local'",
        "print('local')",
        "settings = {'storage': 'local'}",
        "def save(tpu='local'): pass",
        "def log():\n    name = 'local'\ndef connect(name): TPUClusterResolver(name)",
        "name = 'local'\ndef connect(name): TPUClusterResolver(name)",
        "def connect(mode): TPUClusterResolver(None if mode == 'local' else '')",
        "def connect(): TPUClusterResolver(zone='local')",
    ],
)
def test_the_word_local_is_no_route_unless_it_reaches_a_resolver(reported, elsewhere):
    assert reported(f"{STUBS}{elsewhere}\n{PROBE}") == [("probe", None)]


@pytest.mark.parametrize(
    "route",
    [
        "TPUClusterResolver('local')",
        "TPUClusterResolver.connect(tpu='local')",
        "TPUClusterResolver('my-tpu')",
        "Resolver = TPUClusterResolver\nResolver('local')",
        "name, zone = 'local', None\nTPUClusterResolver(name or None)",
        "for name in ('', 'local'): TPUClusterResolver(name)",
        "def connect(name='local'): TPUClusterResolver(name)",
        "def connect(a, name): TPUClusterResolver(name)\nconnect(1, 'local')",
        "def name(): return 'local'\nTPUClusterResolver(name())",
        "class Config:\n    tpu = 'local'\nTPUClusterResolver(Config.tpu)",
        "config = {'tpu': 'local'}\nTPUClusterResolver(config['tpu'])",
        "config = dict(tpu='local')\nTPUClusterResolver(**config)",
        "TPUClusterResolver(os.getenv('MY_TPU', 'local'))",
        "os.environ['TPU_NAME'] = 'local'\nTPUClusterResolver()",
        "def main(parser, args):\n"
        "    parser.add_argument('-t', '--tpu-name', default='local')\n"
        "    TPUClusterResolver(args.tpu_name)",
    ],
)
def test_a_name_that_reaches_a_resolver_is_a_route(reported, route):
    assert reported(f"{STUBS}{PROBE}{route}") == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("if 'COLAB_TPU_ADDR' in os.environ: TPUClusterResolver('local')", [("probe", None)]),
        ("if 'COLAB_TPU_ADDR' not in os.environ: TPUClusterResolver('local')", []),
        ("assert 'COLAB_TPU_ADDR' in os.environ\nTPUClusterResolver('local')", [("demand", None)]),
        ("try: a = os.environ['COLAB_TPU_ADDR']\nexcept KeyError: mode = 'local'", [("variable", 4)]),
        ("try: a = os.environ['COLAB_TPU_ADDR']\nexcept KeyError: print('local')", [("variable", 4)]),
        ("try: a = os.environ['COLAB_TPU_ADDR']\nexcept KeyError: TPUClusterResolver('local')", []),
    ],
)
def test_a_route_counts_only_where_it_is_taken_without_the_address(reported, source, expected):

    assert reported(STUBS + source, later_cells=[STUBS + source]) == expected
