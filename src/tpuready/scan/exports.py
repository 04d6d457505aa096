"""What the installed TensorFlow and Keras export, read from their generated API files without importing them."""

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tpuready.program.syntax import parse

# An import name, the package that holds it, and the folders that each release series has kept its API in.
_ROOTS = (
    ("tensorflow.keras", "keras", ("_tf_keras/keras",)),
    ("tensorflow", "tensorflow", ("_api/v2",)),
    ("tf_keras", "tf_keras", ("api/_v2/keras",)),
    ("keras", "keras", ("api", "")),
)


def exists(name: str) -> bool | None:
    """Say whether a dotted name is exported; None if its package is absent or the files cannot tell."""
    return None if (gap := first_missing(name)) is None else not gap


def first_missing(name: str) -> str | None:
    """Return the shortest prefix of the name that is not exported, "" if all of it is, or None if unknown."""
    parts = name.split(".")
    for length in range(1, len(parts)):
        module, member = ".".join(parts[:length]), parts[length]
        members = _members(module)
        if members is None:
            return None
        if member not in members:
            return f"{module}.{member}"
    return "" if _members(parts[0]) is not None else None


def twin(name: str, modules: tuple[str, ...]) -> str | None:
    """Find another name, in one of the modules, for the very same function or class."""
    home, _, member = name.rpartition(".")
    origin = (_members(home) or {}).get(member)
    names = (
        f"{module}.{other}" for module in modules for other, its in (_members(module) or {}).items() if its == origin
    )
    return next(names, None) if origin else None


@cache
def _members(module: str) -> dict[str, str] | None:
    """Map each name of an API module to where it is defined; submodules map to an empty string."""
    root, package, layouts = next((row for row in _ROOTS if f"{module}.".startswith(row[0] + ".")), ("", "", ()))
    if not (home := _home(package)):
        return None
    api = next((home / layout for layout in layouts if (home / layout).is_dir()), None)
    if api is None:
        return None
    folder = api.joinpath(*module.split(".")[root.count(".") + 1 :])
    folders = [home, folder] if module == root == package else [folder]
    if not (folders[0] / "__init__.py").is_file() or folder.is_relative_to(home / "src"):
        return None
    members = {entry.name.removesuffix(".py"): "" for place in folders for entry in place.iterdir()}
    tree = parse((folders[0] / "__init__.py").read_text(encoding="utf-8"))
    if tree is None:
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            members.update({alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names})
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            members.setdefault(node.id, "")
    if module == "tensorflow":
        members["keras"] = ""  # set with setattr
    return None if "*" in members else members


def _home(package: str) -> Path | None:
    try:
        spec = find_spec(package) if package else None
    except ValueError:  # a made-up module without a spec
        return None
    return Path(spec.origin).parent if spec and spec.origin else None
