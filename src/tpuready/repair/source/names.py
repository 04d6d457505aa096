"""What a name stands for: the import, assignment or argument behind it."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import Assignment

from tpuready.repair.source.code import SourceCode, argument, last_name, parameters, receiver, remembered, string
from tpuready.scan import exports, keras_aliases

Function = cst.FunctionDef | cst.Lambda
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    cst.Add: operator.add,
    cst.Subtract: operator.sub,
    cst.Multiply: operator.mul,
    cst.Divide: operator.truediv,
    cst.FloorDivide: operator.floordiv,
}


def imported(statement: cst.Import | cst.ImportFrom) -> dict[str, str]:
    """Map the names that an import binds to their dotted names; `*` maps to its module."""
    if isinstance(statement, cst.Import):
        roots = [(alias.evaluated_alias, alias.evaluated_name) for alias in statement.names]
        return {alias or name.partition(".")[0]: name if alias else name.partition(".")[0] for alias, name in roots}
    module = "." * len(statement.relative) + ((statement.module and get_full_name_for_node(statement.module)) or "")
    if isinstance(statement.names, cst.ImportStar):
        return {"*": module}
    return {each.evaluated_alias or each.evaluated_name: f"{module}.{each.evaluated_name}" for each in statement.names}


def imports(code: SourceCode) -> list[cst.Import | cst.ImportFrom]:
    found: list[cst.Import | cst.ImportFrom] = [*code.all(cst.Import), *code.all(cst.ImportFrom)]
    return sorted(found, key=code.order)


def definitions(code: SourceCode, name: str, at: cst.CSTNode) -> list[cst.CSTNode]:
    """Return every node that binds a name as it is seen from some place, in the order of the text."""
    scope = code.scopes.get(at)
    found = {each.node for each in scope[name] if isinstance(each, Assignment)} if scope else set()
    return sorted(found, key=code.order)


@remembered
def bindings(code: SourceCode, name: cst.Name) -> list[cst.CSTNode]:
    """Return the definitions that may hold when a name is read, the latest first."""
    found = definitions(code, name.value, name)
    own = [each for each in found if code.function(each) is code.function(name)]
    earlier = [each for each in own if code.order(each) < code.order(name) and not _is_read_first(code, name, each)]
    reaching = []
    for each in reversed(earlier):
        reaching.append(each)
        blocks = (node for node in code.ancestors(each) if isinstance(node, cst.IndentedBlock))
        block = next((block for block in blocks if not isinstance(code.parent(block), cst.With)), code.module)
        if code.holds(block, name) and not isinstance(code.parent(each), cst.AugAssign):
            break
    return reaching or found[::-1]


def _is_read_first(code: SourceCode, name: cst.Name, binding: cst.CSTNode) -> bool:
    kinds = cst.Assign | cst.AugAssign | cst.AnnAssign
    assignment = next((node for node in code.ancestors(binding) if isinstance(node, kinds)), None)
    return assignment is not None and code.holds(assignment, name) and not code.enclosing(binding, cst.CompFor)


@remembered
def dotted(code: SourceCode, node: cst.CSTNode | None) -> str:
    """Return the imported name that an expression spells, or what a call calls; "" for anything else."""
    node = node.func if isinstance(node, cst.Call) else node
    if isinstance(node, cst.Attribute):
        owner = "" if isinstance(node.value, cst.Call) else dotted(code, node.value)
        return owner and f"{owner}.{node.attr.value}".replace("tensorflow.compat.v2.", "tensorflow.")
    if not isinstance(node, cst.Name):
        return ""
    for each in (found := bindings(code, node)):
        if isinstance(each, cst.Import | cst.ImportFrom):
            return imported(each).get(node.value, "").removesuffix(".compat.v2")
        target = code.parent(each)
        assignment = code.parent(target)
        if isinstance(assignment, cst.Assign) and isinstance(assignment.value, cst.Attribute) and len(found) == 1:
            return "" if node.value in code.plain(assignment.value).split(".")[:1] else dotted(code, assignment.value)
    stars = (imported(each).get("*") for each in ([] if found else code.all(cst.ImportFrom)))
    return next((name for module in stars if module and exports.exists(name := f"{module}.{node.value}")), "")


def api(code: SourceCode, node: cst.CSTNode | None) -> str:
    """Return `dotted`, with every way to Keras spelled `keras`."""
    return keras_aliases.as_keras(dotted(code, node))


def calls(code: SourceCode, *names: str, within: cst.CSTNode | None = None) -> list[cst.Call]:
    """Return the calls whose last word is one of these."""
    return [call for call in code.all(cst.Call, within) if last_name(call) in names]


@remembered
def functions(code: SourceCode, node: cst.CSTNode | None) -> list[Function]:
    """Return the program's own functions that an expression may name. A class stands for its `__init__`."""
    if isinstance(node, cst.Lambda):
        return [node]
    if isinstance(node, cst.Attribute) and not dotted(code, node):
        owners = classes(code, node.value)
        found = (code.parent(name) for name in code.by_name[node.attr.value])
        return [
            each for each in found if isinstance(each, cst.FunctionDef) and code.parent(code.parent(each)) in owners
        ]
    result: list[Function] = []
    for each in bindings(code, node) if isinstance(node, cst.Name) else ():
        if isinstance(each, cst.ClassDef):
            result += [method for method in code.all(cst.FunctionDef, each) if method.name.value == "__init__"][:1]
        elif isinstance(each, cst.FunctionDef):
            result.append(each)
        elif isinstance(value := getattr(code.parent(code.parent(each)), "value", None), cst.Lambda):
            result.append(value)
    return result


def classes(code: SourceCode, node: cst.CSTNode) -> list[cst.ClassDef]:
    """Return the program's own classes that an object may belong to."""
    if not isinstance(node, cst.Name):
        return []
    if node.value == "self":
        return list(filter(None, [code.enclosing(node, cst.ClassDef)]))
    made = (getattr(code.parent(code.parent(each)), "value", None) for each in bindings(code, node))
    names = [node, *(call.func for call in made if isinstance(call, cst.Call) and isinstance(call.func, cst.Name))]
    return [each for name in names for each in bindings(code, name) if isinstance(each, cst.ClassDef)]


@remembered
def references(code: SourceCode, function: cst.FunctionDef) -> list[cst.BaseExpression]:
    """Return the expressions that name a function."""
    owner = code.enclosing(function, cst.ClassDef)
    word = owner.name.value if owner and function.name.value == "__init__" else function.name.value
    names = [name for name in code.by_name[word] if name is not getattr(code.parent(name), "name", None)]
    found = (name if code.is_variable(name) else code.parent(name) for name in names)
    return [each for each in found if isinstance(each, cst.BaseExpression) and function in functions(code, each)]


def callers(code: SourceCode, function: cst.FunctionDef) -> list[cst.Call]:
    pairs = ((each, code.parent(each)) for each in references(code, function))
    return [call for each, call in pairs if isinstance(call, cst.Call) and call.func is each]


def results(code: SourceCode, function: Function) -> list[cst.BaseExpression]:
    """Return what a function returns."""
    if isinstance(function, cst.Lambda):
        return [function.body]
    return [each.value for each in code.all(cst.Return, function) if each.value and code.function(each) is function]


@remembered
def values(code: SourceCode, node: cst.CSTNode) -> list[cst.BaseExpression]:
    """Go one step back: from a name, a field or a call of the program's own to the expressions that give its value."""
    if isinstance(node, cst.Name):
        return [value for each in bindings(code, node) for value in assigned(code, each)]
    if isinstance(node, cst.Call):
        return [value for function in functions(code, node.func) for value in results(code, function)]
    if isinstance(node, cst.IfExp):
        return [node.body, node.orelse]
    if isinstance(node, cst.Attribute) and not dotted(code, node):
        return _field(code, node)
    if isinstance(node, cst.Subscript) and (key := string(getattr(node.slice[0].slice, "value", None))):
        tables = (each for each in origins(code, node.value) if isinstance(each, cst.Dict))
        return [item.value for table in tables for item in table.elements if string(getattr(item, "key", None)) == key]
    return []


def _field(code: SourceCode, node: cst.Attribute) -> list[cst.BaseExpression]:
    found = []
    for owner in classes(code, node.value):
        for name in code.by_name[node.attr.value]:
            if code.holds(owner, name) and not (code.is_variable(name) and code.function(name)):
                found += assigned(code, name if code.is_variable(name) else code.parent(name))
    if isinstance(node.value, cst.Name) and not found:
        for call in calls(code, "add_argument", "DEFINE_integer"):
            flags = {(string(each.value) or "").lstrip("-").replace("-", "_") for each in call.args if not each.keyword}
            default = argument(call, 1 if last_name(call) == "DEFINE_integer" else None, "default")
            found += [default] if default and node.attr.value in flags else []
    return found


def assigned(code: SourceCode, target: cst.CSTNode) -> list[cst.BaseExpression]:
    """Return the expressions that are given to a target or a parameter."""
    parent = code.parent(target)
    if isinstance(target, cst.Param):
        function = code.parent(parent)
        if not isinstance(function, cst.FunctionDef) or target not in (given := parameters(function)):
            return []
        passed = (argument(call, given.index(target), target.name.value) for call in callers(code, function))
        return list(dict.fromkeys(filter(None, (each or target.default for each in passed))))
    if isinstance(parent, cst.AssignTarget):
        parent = code.parent(parent)
    elif isinstance(parent, cst.Element) and isinstance(group := code.parent(parent), cst.Tuple):
        sources = (origin for value in assigned(code, group) for origin in origins(code, value))
        alike = (each for each in sources if isinstance(each, cst.Tuple | cst.List))
        at = group.elements.index(parent)
        return [each.elements[at].value for each in alike if len(each.elements) == len(group.elements)]
    is_assignment = isinstance(parent, cst.Assign | cst.AnnAssign | cst.AugAssign | cst.NamedExpr)
    value = getattr(parent, "value", None) if is_assignment else None
    return [value] if value and value is not target else []


@remembered
def origins(code: SourceCode, node: cst.CSTNode) -> list[cst.CSTNode]:
    """Follow `values` to the expressions that do the work."""
    seen, ends = [node], []
    for each in seen:
        earlier = values(code, each)
        seen += [value for value in earlier if value not in seen]
        ends += [] if earlier else [each]
    return ends


def makers(code: SourceCode, node: cst.CSTNode) -> list[cst.Call]:
    """Return the calls among a value's origins."""
    return [each for each in origins(code, node) if isinstance(each, cst.Call)]


def constant(code: SourceCode, node: cst.CSTNode | None, depth: int = 0) -> Any:
    """Return the number or tuple that an expression always is on the TPU, or None."""
    if node is None or depth > 12:
        return None
    if isinstance(node, cst.Integer | cst.Float):
        return node.evaluated_value
    if last_name(node) == "num_replicas_in_sync":
        return code.cores
    if isinstance(node, cst.Tuple | cst.List):
        parts = [(each, constant(code, each.value, depth + 1)) for each in node.elements]
        spread = (v if isinstance(each, cst.StarredElement) and isinstance(v, tuple) else (v,) for each, v in parts)
        return tuple(value for part in spread for value in part)
    try:
        if isinstance(node, cst.BinaryOperation):
            left, right = constant(code, node.left, depth + 1), constant(code, node.right, depth + 1)
            return _ARITHMETIC[type(node.operator)](left, right)
        if isinstance(node, cst.Subscript) and (whole := constant(code, node.value, depth + 1)):
            return whole[constant(code, getattr(node.slice[0].slice, "value", None), depth + 1)]
    except (TypeError, LookupError, ArithmeticError, MemoryError):
        return None
    found = {constant(code, value, depth + 1) for value in values(code, node)}
    return found.pop() if len(found) == 1 else None


def reach(code: SourceCode, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """Yield a node's parts, and those of the program's functions that it names, however indirectly."""
    roots = [node]
    for root in roots:
        for part in code.walk(root):
            yield part
            if type(part) is cst.Attribute or (type(part) is cst.Name and code.is_variable(part)):
                roots += [function for function in functions(code, part) if function not in roots]


def calls_reached(code: SourceCode, node: cst.CSTNode) -> list[cst.Call]:
    """Return the calls that running a node may make."""
    return [part for part in reach(code, node) if type(part) is cst.Call]


def chain(code: SourceCode, node: cst.CSTNode | None) -> list[cst.Call]:
    """Return the calls that make a value such as a data set, from the last one back through each one's object."""
    waiting, found = [node] if node else [], []
    for each in waiting:
        for call in makers(code, each):
            if call not in found:
                found.append(call)
                passes_on = last_name(call) in ("experimental_distribute_dataset", "iter", "tqdm", "enumerate")
                source = argument(call, 0, "dataset") if passes_on else receiver(call)
                waiting += [source] if source and not dotted(code, source).endswith("Dataset") else []
    return found
