"""The other files of a program: its local modules."""

import ast
import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from tpuready.program.model import Program
from tpuready.program.reading import load
from tpuready.program.syntax import parse
from tpuready.records.errors import UsageError
from tpuready.records.location import Location

_RUN_MAGIC = re.compile(r"^[ \t]*%run[ \t]+(?:-\w[ \t]+)*(\S+\.py)\b", re.MULTILINE)


def siblings(program: Program, roots: Sequence[str] = ()) -> list[Program]:
    """Return the local modules that the program imports or `%run`s, directly or through each other.

    They are looked for beside the program, and in any further `roots`.
    """
    roots = (program.import_folder, *roots)
    seen = {os.path.realpath(program.path)}
    programs = [program]
    for importer in programs:  # the list grows while it is walked
        for path in _imported_paths(importer, roots):
            if os.path.isfile(path) and (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                if module := try_load(path):
                    programs.append(module)
    return programs[1:]


def modules_at(places: Iterable[Location], known: Sequence[Program]) -> list[Program]:
    """Return the further modules that some places lie in, such as those that a program finds through `sys.path`."""
    seen = {os.path.realpath(program.path) for program in known}
    paths = dict.fromkeys(place.path for place in places if place.cell is None)
    modules = (try_load(path) for path in paths if os.path.realpath(path) not in seen)
    return [module for module in modules if module]


def _imported_paths(program: Program, roots: Sequence[str]) -> Iterator[str]:
    for cell in program.cells:
        yield from (os.path.join(roots[0], name) for name in _RUN_MAGIC.findall(cell.source))
        for level, parts in _imports(cell.python):
            folder = program.path
            for _ in range(level):
                folder = os.path.dirname(folder)
            for root in [folder] if level else roots:
                yield from _module_paths(root, parts)


@functools.lru_cache(maxsize=1024)
def _imports(python: str) -> list[tuple[int, list[str]]]:
    """Return the dots before each imported name, and the name's parts."""
    tree, found = parse(python), []
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Import):
            found += [(0, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            found += [(node.level, [*package, alias.name]) for alias in node.names]
    return found


def _module_paths(folder: str, parts: list[str]) -> Iterator[str]:
    for part in parts:
        folder = os.path.join(folder, part)
        package = os.path.join(folder, "__init__.py")
        yield package if os.path.isfile(package) else folder + ".py"


def try_load(path: str) -> Program | None:
    """Read a module, unless it is unusable."""
    try:
        return load(path)
    except UsageError:
        return None  # an empty `__init__.py` is usual, and the run itself reports an unreadable module
