"""Spelling how the cores' results are combined, and finding how a program combines them itself."""

from collections.abc import Mapping

import libcst as cst

from tpuready.records.trials import Path
from tpuready.repair.comparison import Reduction
from tpuready.repair.source import flow
from tpuready.repair.source.code import SourceCode, argument, last_name, string
from tpuready.repair.source.draft import Draft

Reductions = Mapping[Path, Reduction]
UNMEASURED: Reductions = {(): "mean"}
"""Stands in a repair that is only offered. Before it is made, the results are measured."""
_NAMED: dict[str, Reduction] = {"sum": "sum", "mean": "mean"}


def below(reductions: Reductions, key: int | str) -> Reductions:
    """Return the reductions of one part of a result."""
    return {path[1:]: reduction for path, reduction in reductions.items() if path[:1] == (key,)}


def combiner(draft: Draft, reductions: Reductions, strategy: str, at: cst.CSTNode) -> tuple[str, str] | None:
    """Return the text to put around a result to combine it, if all its parts are combined alike."""
    if () not in reductions:
        if len(kinds := set(reductions.values())) != 1:
            return None
        each = combined(draft, {(): kinds.pop()}, strategy, "value", at)
        return f"{draft.name('tensorflow.nest.map_structure', at)}(lambda value: {each}, ", ")"
    if reductions[()] == "rows":
        return f"{strategy}.gather(", ", axis=0)"
    if reductions[()] == "first":
        return f"{strategy}.experimental_local_results(", ")[0]"
    return f"{strategy}.reduce({draft.code.quoted(reductions[()].upper())}, ", ", axis=None)"


def combined(draft: Draft, reductions: Reductions, strategy: str, name: str, at: cst.CSTNode) -> str:
    """Spell the whole batch's value of a variable that holds a step's result."""
    if not reductions:
        return name
    if around := combiner(draft, reductions, strategy, at):
        return name.join(around)
    keys = list(dict.fromkeys(path[0] for path in reductions))
    is_sequence = keys == list(range(len(keys)))
    lines = []
    for key in keys:
        spelled = draft.code.quoted(key) if isinstance(key, str) and key.isidentifier() else repr(key)
        value = combined(draft, below(reductions, key), strategy, f"{name}[{spelled}]", at).replace("\n", "\n\t")
        lines.append(f"\t{value},\n" if is_sequence else f"\t{spelled}: {value},\n")
    return "".join(lines).join(("(\n", ")") if is_sequence else ("{\n", "}"))


def of_the_author(code: SourceCode, runs: list[cst.Call]) -> frozenset[Reduction]:
    """Return the ways in which a program combines the results of some calls of `strategy.run`."""
    found: set[Reduction] = set()
    for node in (node for run in runs for node in flow.onwards(code, run)):
        if isinstance(node, cst.Call) and last_name(node) == "gather":
            found.add("rows")
        elif isinstance(node, cst.Call) and last_name(node) == "reduce":
            operation, axis = argument(node, 0, "reduce_op"), argument(node, 2, "axis")
            named = _NAMED.get((string(operation) or last_name(operation)).lower())
            if named and (axis is None or last_name(axis) == "None"):
                found.add(named)
            else:
                found.add("rows")
    return frozenset(found)
