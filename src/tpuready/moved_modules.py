"""The module paths of release 0.1.0, which programs import and pickles name.

Each gives the very module that it stands for. A second copy would have classes of its own, which `isinstance` and
`except` would tell apart from the real ones.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

MOVED = {
    "tpuready.errors": "tpuready.records.errors",
    "tpuready.findings": "tpuready.records.findings",
    "tpuready.images": "tpuready.train.images",
    "tpuready.recipes": "tpuready.train.recipes",
    "tpuready.training": "tpuready.train.training",
    "tpuready.units": "tpuready.records.units",
}


def install() -> None:
    """Make the paths in `MOVED`, and the modules below them, importable."""
    # Python's own finder comes later, because it would load a package's modules a second time under the other path.
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        top = ".".join(name.split(".")[:2])
        if top not in MOVED:
            return None
        home = MOVED[top] + name.removeprefix(top)
        if find_spec(home) is None:
            return None
        # `importlib.abc.Loader` would add nothing but the time that its import takes.
        return ModuleSpec(name, _Loader(home))  # type: ignore[arg-type]


class _Loader:
    def __init__(self, home: str) -> None:
        self._home = home

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever it finds in `sys.modules` after this.
        sys.modules[module.__name__] = import_module(self._home)
