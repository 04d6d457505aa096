"""Moving set-up above the start of JAX's back end."""

import pytest
from repair.programs import at, finding, patches, script, text

from tpuready.records.start_up import LateStart


def repaired(source, late, *started, name="jax.distributed.initialize()", settings=()):
    program = script(source, head="import jax\n")
    facts = LateStart(
        name, tuple(at(program, piece) for piece in started), tuple(at(program, each) for each in settings)
    )
    offered = patches(program, finding(program, "start-up-order", late, facts=facts))
    return text(offered[0].code.program).splitlines()[1:] if offered else None


def test_the_call_moves_above_the_first_use_of_the_devices():
    lines = repaired("a = 1\nb = jax.devices()\nc = 2\njax.distributed.initialize()\n", "initialize", "b =")
    assert lines == ["a = 1", "jax.distributed.initialize()", "b = jax.devices()", "c = 2"]


def test_it_takes_its_condition_and_its_import_along():
    source = "b = jax.devices()\nimport os\nif os.getenv('POD'):\n    jax.distributed.initialize()\n"
    assert repaired(source, "initialize", "b =") == [*source.splitlines()[1:], "b = jax.devices()"]


@pytest.mark.parametrize(
    "needed",
    [
        ["os.environ['JAX_PROCESS_ID'] = '0'"],
        ["os.environ.setdefault('JAX_PROCESS_ID', '0')"],
        ["parser.add_argument('--rank')", "os.environ['JAX_PROCESS_ID'] = parser.parse_args().rank"],
        ["old = os.getenv('RANK')", "del os.environ['RANK']"],
        ["def settle(): os.environ.update(RANK='0')", "done = settle()"],
    ],
)
def test_it_takes_the_environment_that_it_reads_along(needed):
    source = "\n".join(
        ["import os", "parser = make()", "b = jax.devices()", *needed, "c = 2", "jax.distributed.initialize()"]
    )
    wanted = [*needed, "jax.distributed.initialize()", "b = jax.devices()", "c = 2"]
    assert repaired(source + "\n", "initialize", "b =")[2:] == wanted


def test_a_library_that_was_seen_to_set_the_environment_comes_along():
    source = "import dotenv\nb = jax.devices()\ndotenv.load_dotenv()\njax.distributed.initialize()\n"
    assert repaired(source, "initialize", "b =", settings=["load_dotenv"])[1:3] == source.splitlines()[2:]


def test_it_moves_above_the_call_of_a_function_that_starts_the_back_end():
    source = "def log():\n    print(jax.devices())\ndef main():\n    log()\n    jax.distributed.initialize()\nmain()\n"
    lines = repaired(source, "initialize", "main()", "    log()", "print")
    assert lines[3:5] == ["    jax.distributed.initialize()", "    log()"]


def test_it_leaves_main_for_a_constant_at_the_top_of_the_file():
    source = "KEY = jax.random.key(0)\ndef main():\n    jax.distributed.initialize()\n    train()\nmain()\n"
    assert repaired(source, "initialize", "KEY")[:2] == ["jax.distributed.initialize()", "KEY = jax.random.key(0)"]


@pytest.mark.parametrize(
    "source",
    [
        "b = jax.devices()\naddress = find(b)\njax.distributed.initialize(address)\n",
        "import os\nb = jax.devices()\nos.environ['HOSTS'] = str(len(b))\njax.distributed.initialize()\n",
        "import os\nb = jax.devices()\ndef main():\n    os.putenv('RANK', '0')\n    jax.distributed.initialize()\n",
        "b = jax.devices()\ndef main(address):\n    jax.distributed.initialize(address)\n",
        "b = jax.devices()\nif pod:\n    prepare()\n    jax.distributed.initialize()\n",
    ],
)
def test_a_call_that_needs_what_comes_before_it_stays(source):
    assert repaired(source, "initialize", "b =") is None


def test_a_late_choice_of_the_cpu_is_not_made_to_count():
    source = "b = jax.devices()\njax.config.update('jax_platforms', 'cpu')\n"
    assert repaired(source, "update", "b =", name="jax_platforms") is None
