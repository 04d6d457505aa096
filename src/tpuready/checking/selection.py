"""Which of a project's files are TPU programs. Where the text cannot tell, a rehearsal does."""

import ast
import enum
import functools
import importlib.metadata
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tpuready import keras_settings
from tpuready.program import Program, siblings
from tpuready.program.syntax import parse

# JAX takes a TPU wherever there is one. The others use it only when they are told to.
_ON_JAX = {"jax", "flax", "optax", "haiku", "equinox"}
_CAN_USE_A_TPU = {"tensorflow", "keras", "tf_keras", "tpuready"}
_TELLS_THEM = re.compile(
    r"(?<![A-Za-z])(?i:tpu|jax)(?![a-z])|\bset_distribution\b|\btpuready\b(?s:.*)\b(connect|Trainer)\b"
)
_SETS_UP = re.compile(r"TPUStrategy|TPUClusterResolver")
_RUNS_OTHER_CODE = {"__import__", "exec", "import_module", "exec_module", "run_module", "run_path"}
_MOVES_THE_SEARCH = ({"sys", "path"}, {"addsitedir"}, {"chdir"})
_IMPORT = re.compile(r"^[ \t]*(?:import|from(?= [\w.]+ import)) (\w+)", re.MULTILINE)


class TpuUse(enum.Enum):
    NO = enum.auto()
    POSSIBLE = enum.auto()
    """It may reach a TPU through code that only a run shows."""
    YES = enum.auto()


def tpu_use(program: Program, loaded: Sequence[Program] = (), imported: Iterable[str] = ()) -> TpuUse:
    """Judge a program with its own modules. A rehearsal adds the files and the packages that it has `loaded`."""
    roots = _project_roots(program)
    programs = [program, *siblings(program, roots), *loaded]
    modules = {name.partition(".")[0] for name in (*imported, *_imports(programs))}
    packages = modules.union(*map(_needed_by, modules))
    words = " ".join(_words(programs))
    can_use = packages & _CAN_USE_A_TPU
    keras_is_on_jax = "keras" in can_use and keras_settings.backend() == "jax"
    is_told = _TELLS_THEM.search(" ".join([*modules, words])) or keras_is_on_jax
    if packages & _ON_JAX or (can_use and is_told) or any(map(_SETS_UP.search, _texts(programs))):
        return TpuUse.YES
    unknown = [name for name in modules if not _is_installed(name) and not _is_in(name, roots)]
    names = set(words.split())
    is_open = names & _RUNS_OTHER_CODE or (unknown and any(names >= way for way in _MOVES_THE_SEARCH))
    return TpuUse.POSSIBLE if can_use or is_open else TpuUse.NO


def names_a_framework(text: str) -> bool:
    """Say whether a file that cannot be read as a program may be one for a TPU."""
    return bool(_SETS_UP.search(text)) or not (_ON_JAX | _CAN_USE_A_TPU).isdisjoint(re.findall(r"\w+", text))


def as_started(program: Program) -> Program:
    """Return a package's file as the module that `python -m` starts, if its imports work only so."""
    parts = Path(os.path.relpath(program.path)).with_suffix("").parts
    if program.is_notebook or len(parts) < 2 or not all(part.isidentifier() for part in parts):
        return program
    is_relative = any(isinstance(node, ast.ImportFrom) and node.level for node in _nodes([program]))
    names = {name.partition(".")[0] for name in _imports([program])}
    searched = [program.import_folder, *filter(None, sys.path)]
    if is_relative or any(_is_in(name, [""]) and not (_is_in(name, searched) or _is_installed(name)) for name in names):
        return replace(program, module=".".join(parts))
    return program


def _project_roots(program: Program) -> list[str]:
    """Return the folders in which the project's own modules may lie, an editable install's among them."""
    added = (folder for folder in sys.path if not folder.startswith((sys.prefix, sys.base_prefix)))
    own = str(Path(__file__).parents[2])
    return [program.import_folder, "", *(folder for folder in added if folder != own)]


def _is_in(name: str, roots: Collection[str]) -> bool:
    paths = (os.path.join(root, name) for root in roots)
    return any(os.path.isdir(path) or os.path.isfile(f"{path}.py") for path in paths)


def _texts(programs: Sequence[Program]) -> Iterator[str]:
    return (cell.source for program in programs for cell in program.cells)


@functools.lru_cache(maxsize=1024)
def _nodes_of(python: str) -> tuple[ast.AST, ...]:
    tree = parse(python)
    return tuple(ast.walk(tree)) if tree else ()


def _nodes(programs: Sequence[Program]) -> Iterator[ast.AST]:
    return (node for program in programs for cell in program.cells for node in _nodes_of(cell.python))


def _broken_texts(programs: Sequence[Program]) -> Iterator[str]:
    return (cell.source for program in programs for cell in program.cells if not _nodes_of(cell.python))


def _imports(programs: Sequence[Program]) -> Iterator[str]:
    for node in _nodes(programs):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
    for text in _texts(programs):  # in a cell that does not parse, or in the body of `%%writefile`
        yield from _IMPORT.findall(text)


def _words(programs: Sequence[Program]) -> Iterator[str]:
    """Yield the names and the strings of one word, and so neither comments nor prose."""
    for node in _nodes(programs):
        for _, value in ast.iter_fields(node):
            if isinstance(value, str) and " " not in value:
                yield value
    yield from _broken_texts(programs)


@functools.cache
def _distributions() -> dict[str, list[str]]:
    return dict(importlib.metadata.packages_distributions())


def _is_installed(module: str) -> bool:
    return module in sys.stdlib_module_names or module in _distributions()


@functools.cache
def _needed_by(module: str) -> frozenset[str]:
    """Return all that an installed package requires, so that any library on JAX counts as JAX."""
    if module in sys.stdlib_module_names or module in _CAN_USE_A_TPU:
        return frozenset()
    names = list(_distributions().get(module, ()))
    for name in names:  # the list grows while it is walked
        names += [each for each in _requirements(name) if each not in names]
    return frozenset(canonicalize_name(name).replace("-", "_") for name in names)


def _requirements(distribution: str) -> list[str]:
    try:
        required = [Requirement(line) for line in importlib.metadata.requires(distribution) or ()]
    except (importlib.metadata.PackageNotFoundError, InvalidRequirement):
        return []
    return [each.name for each in required if not each.marker or each.marker.evaluate({"extra": ""})]
