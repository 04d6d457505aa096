"""A saved model or its weights get the file suffix that Keras 3 asks for."""

import re

import libcst as cst

from tpuready.records.codes import Code, WrongSuffix
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import names
from tpuready.repair.source.code import SourceCode, argument, first_of, need, string
from tpuready.repair.source.draft import Draft


@rewrite(WrongSuffix, Code.REMOVED_API)
def patches(code: SourceCode, finding: Finding, facts: WrongSuffix) -> Patches:
    suffix = facts.suffix
    saver = first_of(code.calls_at([finding.location], "save", "save_weights", "ModelCheckpoint"))
    path = need(argument(saver, 0, "filepath"))
    old = next(filter(None, map(string, names.origins(code, path))), "")
    if not old or old.endswith(("/", suffix)):
        return
    new, draft = re.sub(r"(\.(h5|hdf5|ckpt|tf|keras))?$", suffix, old, count=1), Draft(code)
    for literal in code.all(cst.SimpleString):  # the program may load it again by the same name
        if string(literal) == old:
            draft.replace(literal, literal.value.replace(old, new))
    yield Patch(draft.done(), f"named the file {new}", f"the program no longer writes or reads {old}")
