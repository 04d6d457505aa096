"""The very expressions that a `removed-api` finding is about, and their arguments under a new name."""

from typing import TypeVar

import libcst as cst

from tpuready.catalogue import signatures
from tpuready.program.names import names_in
from tpuready.records.codes import RemovedName
from tpuready.records.location import Location
from tpuready.repair.source.code import SourceCode, Unfit
from tpuready.repair.source.draft import Draft
from tpuready.scan import exports
from tpuready.scan.keras_aliases import as_keras

Node = TypeVar("Node", cst.Attribute, cst.Arg)


def members(code: SourceCode, place: Location, facts: RemovedName) -> list[cst.Attribute]:
    """Return the attributes on a line that belong to the kind of object that has lost one."""
    return _used(code, place, cst.Attribute, facts.used, None)


def keywords(code: SourceCode, place: Location, facts: RemovedName) -> list[cst.Arg]:
    """Return the arguments on a line that go to the function that has lost their keyword."""
    return _used(code, place, cst.Arg, facts.used, facts.name)


def _used(code: SourceCode, place: Location, kind: type[Node], name: str, keyword: str | None) -> list[Node]:
    found = names_in(code.program, exports.exists).uses
    marks = [use.location for use in found if (use.location, use.name, use.keyword) == (place, name, keyword)]
    start, nodes = code.offsets[code.row(place)], code.at(place, kind)
    if keyword:
        return [node for node in nodes if code.span(node)[0] - start in {mark.column for mark in marks}]
    return [node for node in nodes if code.span(node)[1] - start in {mark.end_column for mark in marks}]


def keep_arguments(draft: Draft, use: cst.BaseExpression, old: str) -> None:
    """Give each argument in a call of a renamed function to the parameter that it went to before."""
    signature, call = signatures.changed().get(as_keras(old)), draft.code.parent(use)
    if signature is None:
        return
    if not isinstance(call, cst.Call) or call.func is not use or any(each.star == "*" for each in call.args):
        raise Unfit  # its arguments cannot be seen
    pass_arguments(draft, call, signature)


def pass_arguments(draft: Draft, call: cst.Call, signature: signatures.Signature) -> None:
    """Rename, name or drop a call's arguments, as the change of its function's signature asks."""
    for position, given in enumerate(call.args):
        if given.star:
            continue
        if not given.keyword and position >= len(signature.old):
            raise Unfit
        name = given.keyword.value if given.keyword else signature.old[position]
        if name in signature.idle:
            draft.drop_item(given, call.args)
        elif given.keyword and name in signature.renamed:
            draft.replace(given.keyword, signature.renamed[name])
        elif not given.keyword and position >= signature.same:
            draft.wrap(given.value, f"{signature.renamed.get(name, name)}=", "")
