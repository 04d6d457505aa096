"""Teaching the filter the secrets that can be known before a program runs."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tpuready import masking
from tpuready.program.model import Program
from tpuready.program.syntax import parse

_LONGEST_TEXT = 8192  # a longer string is data
_MOST_SETTINGS_BYTES = 2**20
_SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?$)""",
    re.MULTILINE,
)


def learn_secrets(programs: Sequence[Program], arguments: Sequence[str] = ()) -> None:
    """Look in the environment, in `.env` files, in the programs' text and in their arguments."""
    text = "\n".join(cell.source for program in programs for cell in program.cells)
    masking.learn_environment(used=re.findall(r"\w+", text))
    for file in _settings_files({Path.cwd(), *(Path(program.path).absolute().parent for program in programs)}):
        _learn_settings(file)
    for program in programs:
        learn_source(program)
    masking.learn_text(" ".join(arguments))


def learn_source(program: Program) -> None:
    """Look in a program's strings, comments and shell lines."""
    texts = [skipped.text for skipped in program.skipped]
    for cell in program.cells:
        tree = parse(cell.python)
        texts += re.findall(r"#(.*)", cell.source) if tree else cell.source.split("\n")
        for node in ast.walk(tree) if tree else ():
            if (text := _string(node)) is not None:
                texts.append(text)
            for name, value in _named_values(node):
                if (text := _string(value)) is not None:
                    masking.learn_literal(name, text)
                elif setting := os.environ.get(_key(value) or ""):  # as in `token = os.environ["X"]`
                    masking.learn_literal(name, setting)
    for text in texts:
        masking.learn_text(text[:_LONGEST_TEXT])


def _string(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _key(node: ast.AST | None) -> str | None:
    """Return the string in `table["key"]` or `get("key")`."""
    if isinstance(node, ast.Call) and node.args:
        return _string(node.args[0])
    return _string(node.slice) if isinstance(node, ast.Subscript) else None


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.AST | None]]:
    if isinstance(node, ast.keyword):
        yield node.arg or "", node.value
    elif isinstance(node, ast.Dict):
        yield from ((_string(key) or "", value) for key, value in zip(node.keys, node.values, strict=True))
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            yield _key(target) or getattr(target, "id", None) or getattr(target, "attr", ""), node.value


def _settings_files(folders: set[Path]) -> set[Path]:
    """Return the files that a library such as python-dotenv may read without touching the environment."""
    files = set()
    for folder in folders:
        with contextlib.suppress(OSError):
            files |= {parent / ".env" for parent in folder.parents} | {*folder.glob(".env*"), *folder.glob("*.env")}
    return files


def _learn_settings(file: Path) -> None:
    with contextlib.suppress(OSError):
        if file.is_file() and file.stat().st_size <= _MOST_SETTINGS_BYTES:
            for name, *spellings in _SETTING.findall(file.read_text("utf-8-sig", "replace")):
                masking.learn_variable(name, "".join(spellings))
