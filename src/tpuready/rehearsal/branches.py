"""Seeing which branches the program does not take, since a removed name in one of those harms nobody."""

import ast
import builtins

from tpuready.records.findings import Location
from tpuready.records.observations import NotTaken
from tpuready.rehearsal.session import Part, Session

_RUNTIME = "__tpuready_taken__"


class Branches(Part):
    """The arms of the program's `if` statements, and which of them have run."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._taken: dict[int, bool] = {}
        self._arms: list[NotTaken | None] = []
        """The two arms of each `if`, at an even index and the one after it."""

    def marked(self, tree: ast.Module, path: str, cell: int | None) -> ast.Module:
        """Make each arm of each `if` record that it ran. The tree is changed in place, with every line kept."""
        setattr(builtins, _RUNTIME, self._taken)
        for node in [node for node in ast.walk(tree) if isinstance(node, ast.If)]:
            for arm in (node.body, node.orelse):
                mark = ast.parse(f"{_RUNTIME}[{len(self._arms)}] = True").body[0]
                for part in ast.walk(mark):
                    ast.copy_location(part, node.test)
                lines = NotTaken(Location(path, arm[0].lineno, cell), arm[-1].end_lineno or 0) if arm else None
                self._arms.append(lines)
                arm.insert(0, mark)
        return tree

    def report(self) -> None:
        """Report each arm that never ran although the other one did."""
        for index, arm in enumerate(self._arms):
            if arm and index not in self._taken and index ^ 1 in self._taken:
                self._session.emit(arm)
