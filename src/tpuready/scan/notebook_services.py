"""`version-mismatch` for a program that needs what Colab's or Kaggle's TPU machines do not have."""

import re
from collections.abc import Iterator, Mapping, Sequence

from tpuready.program import Program
from tpuready.program.names import Block, Use, names_in
from tpuready.records.codes import Code
from tpuready.records.findings import Finding
from tpuready.records.location import Location
from tpuready.records.observations import Span
from tpuready.scan import conflicts, pip_lines
from tpuready.scan.pip_lines import Install

_FACTS_DATE = "2026"
_SERVICES = {"colab": ("Colab", "no TensorFlow"), "kaggle": ("Kaggle", "only tensorflow-cpu")}
_COLAB_PYTHON = "3.13"
# TensorFlow is built for Colab's Python from 2.20 on, and that is also the last tensorflow-tpu.
_RELEASES = [f"2.{minor}.{patch}" for minor in range(20, 40) for patch in range(5)]
_RELEASES_FOR_COLAB = {"tensorflow-tpu": _RELEASES[:1], "tensorflow": _RELEASES, "tensorflow-cpu": _RELEASES}
# The builds of TensorFlow, and the packages that require one.
_BRINGS_TENSORFLOW = re.compile(
    r"tensorflow(-(tpu|cpu|text|hub|recommenders|ranking|decision-forests|transform|gnn))?"
    r"|tf-(nightly|keras|models-official)|keras-(hub|nlp)"
)
_NEEDS_TENSORFLOW = ("tensorflow", "tf_keras", "tensorflow_hub", "tensorflow_text")
_CATCHES_IMPORTS = frozenset(("ImportError", "ModuleNotFoundError", "Exception", "BaseException"))
_RUNS_PIP = re.compile(r"""\bpip3?["', ]+install\b""")


def findings(
    programs: Sequence[Program], platform: str | None, connections: Sequence[Location], not_taken: Sequence[Span]
) -> Iterator[Finding]:
    """Judge a program, given first, and its sibling modules by what the named service has installed.

    `connections` are the lines at which the rehearsal made a TPUStrategy, and `not_taken` those that it never ran.
    """
    if not platform:
        return
    installs = pip_lines.requirements(programs[0])
    lacks_tpu_build = bool(connections) and "tensorflow-tpu" not in installs
    if lacks_tpu_build:
        name, has = _SERVICES[platform]
        yield _mismatch(
            f"TPUStrategy needs a TPU build of TensorFlow, and {name}'s TPU machines have {has} (as of {_FACTS_DATE})",
            "move the program to JAX with `tpuready fix --to jax`, "
            f"or begin with `!{conflicts.INSTALL_TENSORFLOW_TPU}`",
            connections[0],
        )
    if platform == "colab":
        imports = list(_tensorflow_imports(programs, not_taken))
        yield from _pins(installs, is_needed=bool(imports or connections))
        if imports and not lacks_tpu_build:
            yield from _missing_tensorflow(programs[0], installs, *max(imports, key=lambda found: found[1]))


def _mismatch(message: str, remedy: str, place: Location, certain: bool = True, goes_wrong: bool = False) -> Finding:
    return Finding(
        Code.VERSION_MISMATCH, "error" if certain else "warning", message, remedy, place, goes_wrong=goes_wrong
    )


def _pins(installs: Mapping[str, Install], is_needed: bool) -> Iterator[Finding]:
    """Report the pip lines for TensorFlow that cannot work on Colab."""
    for name, releases in _RELEASES_FOR_COLAB.items():
        if (install := installs.get(name)) and not any(map(install.requirement.specifier.contains, releases)):
            command = conflicts.INSTALL_TENSORFLOW_TPU if name == "tensorflow-tpu" else f"pip install {name}"
            message = (
                f"there is no {name}{install.requirement.specifier} for Python {_COLAB_PYTHON}, "
                f"which Colab has (as of {_FACTS_DATE}), so this line installs nothing"
            )
            yield _mismatch(message, f"use `{command}`", install.location, is_needed)
    build, libtpu = installs.get("tensorflow-tpu"), installs.get("libtpu")
    if build and (libtpu is None or libtpu.requirement.specifier.contains(conflicts.COLAB_LIBTPU)):
        message = (
            f"tensorflow-tpu is built for libtpu {conflicts.ITS_LIBTPU}; with Colab's {conflicts.COLAB_LIBTPU} "
            f"(as of {_FACTS_DATE}) or a later one, `import tensorflow` aborts"
        )
        yield _mismatch(message, f"use `{conflicts.INSTALL_TENSORFLOW_TPU}`", (libtpu or build).location, is_needed)


def _missing_tensorflow(
    program: Program, installs: Mapping[str, Install], place: Location, is_reached: bool
) -> Iterator[Finding]:
    for name, install in installs.items():
        is_in_time = not is_reached or _order(install.location) < _order(place)
        if is_in_time and (_BRINGS_TENSORFLOW.fullmatch(name) or {"tensorflow", "tf"} & install.requirement.extras):
            return
    may_install = pip_lines.installs_unknown(program) or any(_RUNS_PIP.search(cell.python) for cell in program.cells)
    message = f"this imports TensorFlow, which Colab's TPU machines do not have (as of {_FACTS_DATE})"
    if may_install:
        message += "; make sure that the program's own installation brings it"
    remedy = "begin with `!pip install tensorflow-cpu`, which is enough for tf.data and leaves the TPU to JAX"
    yield _mismatch(message, remedy, place, certain=is_reached and not may_install, goes_wrong=not may_install)


def _order(place: Location) -> tuple[int, int]:
    return place.cell or 0, place.line


def _tensorflow_imports(programs: Sequence[Program], not_taken: Sequence[Span]) -> Iterator[tuple[Location, bool]]:
    """Yield each import that would stop the program, and whether it is sure to run."""
    walks = [names_in(program) for program in programs]
    mentioned = {name for walk in walks for name, _ in walk.mentions}
    for walk in walks:
        for use in filter(_is_unguarded_import, walk.uses):
            if any(arm.holds(use.location) for arm in not_taken):
                continue
            function = _function_around(use.guards.block)
            if not function or not mentioned.isdisjoint(function):
                yield use.location, not function and walk is walks[0]


def _is_unguarded_import(use: Use) -> bool:
    is_import = use.alias is None and use.keyword is None and use.name.partition(".")[0] in _NEEDS_TENSORFLOW
    return is_import and not use.guards.conditional and not use.guards.caught & _CATCHES_IMPORTS


def _function_around(block: Block | None) -> tuple[str, ...]:
    """Return the names by which the innermost function around some lines can be called."""
    return (block.names or _function_around(block.outer)) if block else ()
