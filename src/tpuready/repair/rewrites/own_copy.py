"""An array that is donated twice is copied where it gets its second name."""

import re
from collections.abc import Iterator

import libcst as cst

from tpuready.records.codes import Code
from tpuready.records.findings import Finding
from tpuready.records.runtime import SharedArray
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import flow, names
from tpuready.repair.source.code import SourceCode, first_of, last_name, string
from tpuready.repair.source.draft import Draft

_MOST_TRIES = 3


@rewrite(SharedArray, Code.DONATED_BUFFER)
def patches(code: SourceCode, finding: Finding, facts: SharedArray) -> Patches:
    """A copy changes no value, so a wrong guess does no harm: the next check then still has the finding."""
    call = first_of(code.at(finding.location, cst.Call))
    given = [each.value for each in call.args if not each.star]
    summary = "gave the second use of the array a copy of its own"
    for alias in list(dict.fromkeys((*_repeated(code, given), *_named(code, facts))))[:_MOST_TRIES]:
        draft = Draft(code)
        draft.wrap(alias, _copying(draft, alias), ")")
        yield Patch(draft.done(), summary)
    # The array was shared somewhere else, as in a library. Before the loop, one copy of the whole state parts them.
    carried = [each for each in given if isinstance(each, cst.Name) and _is_assigned_by(code, call, each)]
    if carried:
        first, draft = code.statement([call, *flow.loops_around(code, call)][-1]), Draft(code)
        draft.before(first, "\n".join(f"{each.value} = {_copying(draft, first)}{each.value})" for each in carried))
        yield Patch(draft.done(), "copied the state once, so that no two of its arrays are the same")


def _copying(draft: Draft, at: cst.CSTNode) -> str:
    return f"{draft.name('jax.tree.map', at)}({draft.name('jax.numpy.copy', at)}, "


def _repeated(code: SourceCode, arguments: list[cst.BaseExpression]) -> Iterator[cst.BaseExpression]:
    """Yield the second mention of a name among a call's arguments, or among the parts that one is built from."""
    groups = [arguments]
    for origin in (origin for each in arguments for origin in names.origins(code, each)):
        parts = origin.args if isinstance(origin, cst.Call) else getattr(origin, "elements", ())
        groups.append([part.value for part in parts])
    for group in groups:
        plain = [each for each in group if isinstance(each, cst.Name | cst.Attribute) and last_name(each) != "None"]
        texts = [code.plain(each) for each in plain]
        yield from (each for at, each in enumerate(plain) if texts[at] in texts[:at])


def _named(code: SourceCode, facts: SharedArray) -> list[cst.BaseExpression]:
    """Return the plain names that are assigned to a key, field or variable on which the two places differ."""
    words = set(re.findall(r"\w+", facts.donated)) ^ set(re.findall(r"\w+", facts.other))
    pairs = [
        *((string(each.key), each.value) for each in code.all(cst.DictElement)),
        *((last_name(each.keyword), each.value) for each in code.all(cst.Arg)),
        *((last_name(each.targets[-1].target), each.value) for each in code.all(cst.Assign)),
    ]
    plain = [(word, value) for word, value in pairs if word in words and isinstance(value, cst.Name | cst.Attribute)]
    # `params=params` is where an array has its first name.
    return [value for word, value in plain if word != last_name(value) and last_name(value) != "None"]


def _is_assigned_by(code: SourceCode, call: cst.Call, name: cst.Name) -> bool:
    assignment = code.parent(call)
    targets = assignment.targets if isinstance(assignment, cst.Assign) else ()
    return any(each.value == name.value for target in targets for each in code.variables(target))
