"""A retired TPU Node's address becomes `"local"`, the TPU of the machine itself."""

import libcst as cst

from tpuready.records.codes import Code, WrongAddress
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import flow, strategy
from tpuready.repair.source.code import SourceCode, Unfit, argument, first_of, last_name, need, receiver, string
from tpuready.repair.source.draft import Draft

_VARIABLE = "COLAB_TPU_ADDR"


@rewrite(WrongAddress, Code.TPU_ADDRESS)
def patches(code: SourceCode, finding: Finding, facts: WrongAddress) -> Patches:
    draft = Draft(code)
    if facts.kind == "worker":
        _ask_for_master(draft, finding)
        yield Patch(draft.done(), "asked the resolver for its master, since a TPU VM has no workers")
        return
    local = strategy.local(code)
    if facts.kind in ("no-name", "grpc"):
        resolver = first_of(call for call in code.at(finding.location, cst.Call) if is_resolver(call))
        if facts.kind == "no-name" and finding.severity == "warning":
            # The program falls back to the CPU when the resolver raises, and one for "local" never does.
            local = _only_with_a_tpu(draft, resolver, local)
        draft.set_argument(resolver, 0, "tpu", local)
    else:
        # One retired variable is one cause, however often the program reads it.
        for read in reads(code, facts.name):
            _replace_read(draft, read, local)
    yield Patch(draft.done(), "connected to the machine's own TPU")


def is_resolver(call: cst.Call) -> bool:
    named = receiver(call) if last_name(call) == "connect" else call
    return last_name(named) == "TPUClusterResolver"


def reads(code: SourceCode, variable: str = _VARIABLE) -> list[cst.CSTNode]:
    """Return the expressions that read an environment variable, or test for it."""
    found: list[cst.CSTNode] = []
    for literal in (each for each in code.all(cst.SimpleString) if string(each) == variable):
        kinds = cst.Subscript | cst.Call | cst.Comparison
        read = next((each for each in code.ancestors(literal) if isinstance(each, kinds)), None)
        if read and {"environ", "getenv"} & {name.value for name in code.all(cst.Name, read)}:
            found += [] if flow.is_target(code, read) else [read]
    return found


def _replace_read(draft: Draft, read: cst.CSTNode, local: str) -> None:
    code = draft.code
    if isinstance(read, cst.Comparison) or is_tested(code, read):
        devices = _tpu_devices(draft, read)
        negated = isinstance(read, cst.Comparison) and isinstance(read.comparisons[0].operator, cst.NotIn)
        draft.replace(read, f"not {devices}" if negated else devices if is_tested(code, read) else f"bool({devices})")
        return
    address = _address_around(code, read)
    if address is read and isinstance(read, cst.Call) and len(read.args) == 1 and _is_kept_whole(code, read):
        local = _only_with_a_tpu(draft, read, local)  # `get` gave None without a TPU, and the program may test for that
    draft.replace(address, local)
    for later in flow.onwards(code, address)[1:]:
        if isinstance(later, cst.Name) and "grpc://" in code.plain(outer := _address_around(code, later)):
            draft.replace(outer, later.value)


def _is_kept_whole(code: SourceCode, read: cst.CSTNode) -> bool:
    return isinstance(code.parent(read), cst.Assign | cst.AnnAssign | cst.Arg | cst.Return)


def _only_with_a_tpu(draft: Draft, at: cst.CSTNode, local: str) -> str:
    return f"{local} if {_tpu_devices(draft, at)} else None"


def _tpu_devices(draft: Draft, at: cst.CSTNode) -> str:
    return f"{draft.name('tensorflow.config.list_physical_devices', at)}({draft.code.quoted('TPU')})"


def is_tested(code: SourceCode, node: cst.CSTNode) -> bool:
    """Say whether only an expression's truth matters."""
    parent = code.parent(node)
    if isinstance(parent, cst.BooleanOperation):
        return is_tested(code, parent)
    return node is getattr(parent, "test", None) or isinstance(getattr(parent, "operator", None), cst.Not)


def _address_around(code: SourceCode, node: cst.CSTNode) -> cst.CSTNode:
    """Return the `grpc://` string that is made of a value, or else the value."""
    for outer in code.ancestors(node):
        if isinstance(outer, cst.BinaryOperation | cst.FormattedString) or last_name(outer) == "format":
            if code.plain(outer).lstrip("(fF\"'").startswith("grpc://"):
                return outer
        elif isinstance(outer, cst.Call | cst.BaseSmallStatement):
            break
    return node


def _ask_for_master(draft: Draft, finding: Finding) -> None:
    code = draft.code
    call = first_of(code.calls_at([finding.location], "cluster_spec"))
    outer = flow.whole_use(code, call)
    shown = code.enclosing(outer, cst.Call)
    if not shown or last_name(shown) not in ("print", "format", "info") or argument(call, 0):
        raise Unfit  # the program computes with the answer
    draft.replace(outer, f"{code.text(need(receiver(call)))}.master()")
