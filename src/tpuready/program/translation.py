"""IPython's dialect as plain Python, line for line."""

import ast
import re
import warnings
from typing import Any

from tpuready.program import magics
from tpuready.program.logical_lines import continued_to, statement_end
from tpuready.program.model import Skipped, is_export
from tpuready.program.syntax import character_column, deep_trees, parse
from tpuready.records.location import Location

_CELL_MAGIC = re.compile(r"%%(\w+|!)(?![\w?])\s*(.*)")
_INSTALLER = re.compile(r"(\s*)((?:pip3?|conda|mamba|uv pip)\s+(?:-\S+\s+)*(?:install|uninstall|list|show|freeze)\b.*)")
_SHELL_ASSIGNMENT = re.compile(r"\s*\w[\w, ]*=\s*!.*")  # IPython 7, as on Colab, misses these from Python 3.12 on
_AUTOMAGIC = re.compile(
    r"(?:cd|ls|ll|mkdir|rm|rmdir|cp|mv|cat|run|env|set_env|matplotlib|load_ext) +[\w/.~$\"'{-]|(?:ls|pwd)$"
)
_MAY_BE_COMMAND = re.compile(r"[!%?]|\A\s*[,;/]")
_MOST_NESTED = 8  # commands in one line, as in `%time files = !ls`
_PROMPT = re.compile(r"^[ \t]*(?:>>>|(?:\[\w+\] )?In \[\d+\]: )", re.MULTILINE)
_SHELL_METHODS = ("system", "system_raw", "system_piped", "getoutput")


def translate(path: str, number: int | None, source: str) -> tuple[str, list[Skipped]]:
    """Return a cell's code as plain Python with the same line numbers, and the commands that it leaves out."""
    cell = _Cell(path, number, source)
    if number is not None:
        cell.dedent()
        cell.prompts()
        cell.cell_magics()
        cell.prompts()  # again, for the body of a cell magic
        cell.automagic()
    cell.escapes()
    cell.calls()
    return cell.text, sorted(cell.skipped, key=lambda skipped: skipped.location.line)


class _Cell:
    """The lines of a cell while they are rewritten; their count never changes."""

    def __init__(self, path: str, number: int | None, source: str) -> None:
        self.path, self.number = path, number
        self.lines = source.split("\n")  # not splitlines: Python breaks no line at a form feed or U+2028
        self.skipped: list[Skipped] = []

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    def code_rows(self) -> list[int]:
        return [row for row, line in enumerate(self.lines) if line.strip() and not line.lstrip().startswith("#")]

    def put(self, first: int, last: int, line: str) -> None:
        self.lines[first : last + 1] = [line] + [""] * (last - first)

    def skip(self, row: int, text: str, binds: tuple[str, ...] = ()) -> str:
        self.skipped.append(Skipped(Location(self.path, row + 1, self.number), text.strip(), binds))
        return "[]"

    def dedent(self) -> None:
        """IPython accepts a cell that is indented as a whole."""
        if rows := self.code_rows():
            first = self.lines[rows[0]]
            indent = first[: len(first) - len(first.lstrip(" \t"))]
            self.lines = [line.removeprefix(indent) for line in self.lines]

    def prompts(self) -> None:
        """Remove the `>>> ` and `In [1]: ` of a pasted session, as IPython does."""
        if not _PROMPT.search(self.text):
            return
        from IPython.core.inputtransformer2 import classic_prompt, ipython_prompt

        rows = self.code_rows()
        if self.lines[rows[0]].startswith("%%"):  # the body may be a file's text, and is not Python until it is run
            return
        # `>>>` in a cell that parses is inside a string. `In [1]: x = 1` parses, as an annotated assignment.
        for strip in [ipython_prompt] if parse(self.text) else [classic_prompt, ipython_prompt]:
            stripped = strip([line + "\n" for line in self.lines[rows[0] :]])
            if len(stripped) == len(self.lines) - rows[0]:
                self.lines[rows[0] :] = [line.removesuffix("\n") for line in stripped]

    def cell_magics(self) -> None:
        """Translate the `%%` lines that head the cell; Colab allows comments above them."""
        for row in self.code_rows():
            if not (match := _CELL_MAGIC.match(self.lines[row])):
                return
            name, arguments = match.groups()
            if name != "capture" and name not in magics.MEASURING:
                body = "\n".join(self.lines[row + 1 :])
                self.put(row, len(self.lines) - 1, self.consume(row, name, arguments, body))
                return
            self.lines[row] = ""
            self.dedent()
            self.lines[row] = _preamble(name, arguments)

    def consume(self, row: int, name: str, arguments: str, body: str) -> str:
        """Return one line for a cell magic whose body is not Python to run."""
        if name in magics.COSMETIC:
            return ""
        if name in ("writefile", "file") and (code := magics.write_file(arguments, body)):
            return code
        binds = tuple(re.findall(r"--(?:out|err|proc)[ =]([A-Za-z_]\w*)", arguments))
        self.skip(row, f"%%{name} {arguments}".strip() + "\n" + body, binds)
        return "; ".join(f"{bound} = []" for bound in binds)

    def automagic(self) -> None:
        """IPython reads a cell such as `cd data` as a magic, even where it would parse as Python."""
        rows = self.code_rows()
        if len(rows) == 1 and _AUTOMAGIC.match(line := self.lines[rows[0]].rstrip()):
            tree = parse(line)
            if tree is None or isinstance(tree.body[0], ast.Expr):
                self.lines[rows[0]] = "%" + line

    def escapes(self) -> None:
        """Translate `!`, `%` and `?` lines. Only the start of a statement can be one, never a string or an operator."""
        if not re.search(r"[!%?]|\b(pip3?|conda|mamba)\s", self.text) or parse(self.text):
            return
        from IPython.core.inputtransformer2 import TransformerManager

        manager, row = TransformerManager(), 0
        while row < len(self.lines):
            for _ in range(_MOST_NESTED):
                if not self.command(manager, row, continued_to(self.lines, row)) and not self.unmarked(row):
                    break
            last = statement_end(self.lines, row)
            if last > row and re.search(r"=\s*[!%]", self.lines[last]):  # as in `(a,\n b) = !ls`
                self.command(manager, row, last)
            row = last + 1

    def command(self, manager: Any, row: int, last: int) -> bool:
        """Translate the command in these rows, if there is one. IPython gets no others, since it reads all it gets."""
        before = [line + "\n" for line in self.lines[row : last + 1]]
        if not _MAY_BE_COMMAND.search("".join(before)):
            return False
        try:
            with warnings.catch_warnings(action="ignore"):
                changed, after = manager.do_one_token_transform(before)
        except (SyntaxError, ValueError, IndexError, AssertionError):
            return False  # the tokenizer gave up on broken code, which syntax_errors reports
        return changed and self.escape(row, before, after)

    def unmarked(self, row: int) -> bool:
        """Turn a command that IPython overlooked into a magic."""
        line = self.lines[row]
        if match := _INSTALLER.fullmatch(line):
            self.lines[row] = f"{match[1]}%{match[2]}"
        elif _SHELL_ASSIGNMENT.fullmatch(line):
            self.lines[row] = line.replace("!", "%sx ", 1)
        return self.lines[row] != line

    def escape(self, start: int, before: list[str], after: list[str]) -> bool:
        """Apply IPython's rewrite of the lines from row `start` on, but in plain Python."""
        changed = next((row for row, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), None)
        if changed is None:
            return False
        first, last = start + changed, start + min(changed + len(before) - len(after), len(before) - 1)
        lead, shell, rest = after[changed].partition("get_ipython().")
        tree = parse(shell + rest)
        call = tree.body[0].value if tree and tree.body and isinstance(tree.body[0], ast.Expr) else None
        if not (command := _command(call)):
            return False
        kind, name, arguments, _ = command
        if name.startswith("%"):  # a cell magic below the top, as in cells pasted into a script
            name = name[1:]
            if name == "capture" or name in magics.MEASURING:
                self.put(first, last, lead + (_preamble(name, arguments) or "pass"))
            else:
                self.put(first, last, lead + self.skip(first, f"%%{name} {arguments}"))
        elif kind == "%" and name in magics.MEASURING:
            self.unwrap(first, lead, name)
        else:
            value = self.value(first, kind, name, arguments, _targets(parse(lead.strip() + " 0")))
            idle = value in ("[]", "None") and not lead.strip()
            self.put(first, last, (lead + "pass" if lead else "") if idle else lead + value)
        return True

    def unwrap(self, row: int, lead: str, name: str) -> None:
        """Remove `%time` from its statement, which keeps its columns where Python allows."""
        line = self.lines[row]
        code = magics.measured_code(name, line[len(lead) + 1 + len(name) :])
        width = len(line) - len(code)
        if lead.strip():
            self.lines[row] = lead.ljust(width) + (code or "None")
        elif re.match(r"[!%]|(for|while|with|if|def|class|async)\b|\w+\s*=\s*[!%]", code):
            self.lines[row] = lead + code
        else:
            self.lines[row] = (lead + "pass;").ljust(width) + code

    def value(self, row: int, kind: str, name: str, arguments: str, binds: tuple[str, ...]) -> str:
        """Return an expression that stands for a shell line or line magic."""
        if kind == "!" or name in ("sx", "system"):
            return self.skip(row, "!" + arguments, binds)
        return magics.line_magic(name, arguments) or self.skip(row, f"%{name} {arguments}", binds)

    def calls(self) -> None:
        """Translate the `get_ipython()` calls that nbconvert writes, and what else only IPython accepts."""
        if not re.search("get_ipython|__future__", self.text) or not (tree := parse(self.text)):
            return
        edits: list[tuple[ast.expr | ast.stmt, str]] = []
        pending: list[tuple[ast.AST, ast.AST, bool]] = [(tree, tree, False)]
        interactive = self.number is not None or is_export(self.text)
        while pending:
            parent, node, in_try = pending.pop()
            # A script may ask for IPython in a `try`, to learn whether it runs in a notebook.
            has_shell = self.number is not None or (interactive and not in_try)
            if isinstance(node, ast.Call) and (command := _command(node)):
                edits.append((node, self.exported(node.lineno - 1, parent, *command)))
            elif has_shell and isinstance(node, ast.Call) and _is_shell(node):
                edits.append((node, "(None)".ljust(len("get_ipython()"))))
            else:
                in_try = in_try or isinstance(node, ast.Try)
                pending += [(node, child, in_try) for child in ast.iter_child_nodes(node)]
        if interactive:
            edits += [(late, "pass") for late in _late_futures(tree)]
        for node, code in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            head = self.lines[first][: character_column(self.lines[first], node.col_offset)]
            tail = self.lines[last][character_column(self.lines[last], node.end_col_offset or 0) :]
            if tail.strip() and not tail.lstrip().startswith("#"):
                self.lines[first : last + 1] = (head + code + " \\\n" * (last - first) + tail).split("\n")
            else:
                self.put(first, last, head + code + tail)

    def exported(self, row: int, parent: ast.AST, kind: str, name: str, arguments: str, body: str) -> str:
        """Return one line for a command in nbconvert's spelling."""
        if kind == "%%" and (name == "capture" or name in magics.MEASURING):
            code = _preamble(name, arguments) + "\n" + body
        elif kind == "%" and name in magics.MEASURING:
            code = magics.measured_code(name, arguments)
        elif kind == "%%":
            return self.consume(row, name, arguments, body) or "None"
        else:
            return self.value(row, kind, name, arguments, _targets(parent))
        python, skipped = translate(self.path, self.number or 1, code)
        for inner in skipped:
            self.skip(row, inner.text, inner.binds)
        return _one_line(python, is_statement=isinstance(parent, ast.Expr))


def _preamble(name: str, arguments: str) -> str:
    return magics.capture(arguments) if name == "capture" else magics.measured_code(name, arguments)


def _is_shell(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "get_ipython"


def _command(node: ast.AST | None) -> tuple[str, str, str, str] | None:
    """Read a `get_ipython().method(...)` call as its escape, magic name, arguments and cell body."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and _is_shell(node.func.value)):
        return None
    method = node.func.attr
    texts = [str(value.value) if isinstance(value, ast.Constant) else _unparsed(value) for value in node.args]
    first, second, third = [*texts, "", "", ""][:3]
    if method in _SHELL_METHODS:
        return "!", "", first, ""
    if method == "magic":
        first, _, second = first.lstrip("%").partition(" ")
    if method in ("magic", "run_line_magic", "show_usage"):
        return "%", first or "quickref", second, ""
    return ("%%", first, second, third) if method == "run_cell_magic" else None


def _unparsed(node: ast.AST) -> str:
    with deep_trees():
        return ast.unparse(node)


def _targets(statement: ast.AST | None) -> tuple[str, ...]:
    nodes = ast.walk(statement) if isinstance(statement, ast.Module | ast.Assign) else ()
    return tuple(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


def _late_futures(tree: ast.Module) -> list[ast.stmt]:
    """Find `from __future__` below other code, which IPython allows because it compiles each statement alone."""
    late: list[ast.stmt] = []
    started = False
    for statement in tree.body[ast.get_docstring(tree) is not None :]:
        if not (isinstance(statement, ast.ImportFrom) and statement.module == "__future__"):
            started = True
        elif started:
            late.append(statement)
    return late


def _one_line(python: str, is_statement: bool) -> str:
    if tree := parse(python):
        parts = [_unparsed(statement) for statement in tree.body]
        if not is_statement and len(parts) == 1 and isinstance(tree.body[0], ast.Expr):
            return f"({parts[0]})"
        if is_statement and not any("\n" in part for part in parts):
            return "; ".join(parts) or "None"
    return f"exec({python!r}, globals())"
