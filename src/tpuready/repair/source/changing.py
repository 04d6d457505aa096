"""The Python values that a function reads, and that the loops around its call may change.

A rehearsal sees such a change only in the turns and branches that it runs. The text shows the rest.
"""

import libcst as cst

from tpuready.records.trials import PythonValue
from tpuready.repair.source import flow, names
from tpuready.repair.source.code import SourceCode, last_name, receiver

_FREEZING = "trainable"
"""Keras reads this attribute of a layer in every step."""
_MUTATORS = {
    name
    for kind, frozen in ((list, tuple), (dict, type(vars(type))), (set, frozenset))
    for name in set(dir(kind)) - set(dir(frozen)) - {"copy", "fromkeys"}
}
"""The methods that a list, a dictionary or a set has and its unchangeable twin lacks."""


class Changes:
    """What is assigned in the loops that call a function and do not define it anew."""

    def __init__(self, code: SourceCode, function: cst.FunctionDef, call: cst.CSTNode) -> None:
        self._code, self._function = code, function
        loops = (loop for kind in (cst.For, cst.While) for loop in code.all(kind) if not code.holds(loop, function))
        around = [loop for loop in loops if call in set(names.reach(code, loop))]
        inside = set(names.reach(code, function))
        parts = [part for loop in around for part in names.reach(code, loop) if part not in inside]
        self._bindings: set[cst.CSTNode] = set()
        self._attributes: dict[str, cst.CSTNode] = {}
        for part in parts:
            if isinstance(part, cst.Name | cst.Attribute | cst.Subscript) and flow.is_target(code, part):
                self._add(part)
            elif isinstance(part, cst.Call) and last_name(part) in _MUTATORS and (owner := receiver(part)):
                self._add_contents(owner)

    def _add(self, target: cst.CSTNode) -> None:
        if isinstance(target, cst.Subscript):
            self._add_contents(target.value)
        elif isinstance(target, cst.Attribute):
            self._attributes.setdefault(target.attr.value, target)
        else:
            self._bindings.add(target)

    def _add_contents(self, container: cst.CSTNode) -> None:
        if not isinstance(container, cst.Name):
            self._add(container)
        elif not names.dotted(self._code, container):
            self._bindings.update(names.definitions(self._code, container.value, container))

    def affect(self, node: cst.CSTNode) -> bool:
        """Say whether an expression of the caller's may have another value at the next call."""
        parts = self._code.walk(node)
        is_parameter = any(
            isinstance(each, cst.Param)
            for name in self._code.variables(node)
            for each in names.bindings(self._code, name)
        )
        return is_parameter or any(isinstance(part, cst.Call) or self._is_changed(part) for part in parts)

    def read(self) -> list[cst.Name | cst.Attribute]:
        """Return the names and attributes in the function, and in the program's own layers, that may change."""
        code = self._code
        layers = [each for each in code.all(cst.FunctionDef) if each.name.value in ("call", "__call__")]
        parts = dict.fromkeys(part for root in (self._function, *layers) for part in names.reach(code, root))
        found = (part for part in parts if isinstance(part, cst.Name | cst.Attribute) and self._is_changed(part))
        return [part for part in found if not flow.is_target(code, part)]

    def frozen(self) -> list[PythonValue]:
        """Return what a graph of the function would keep from its first call."""
        nodes = [*self.read(), *filter(None, [self._attributes.get(_FREEZING)])]
        found = {self._code.plain(node): self._code.location(node) for node in reversed(nodes)}
        return [PythonValue("read", name, location) for name, location in reversed(found.items())]

    def _is_changed(self, node: cst.CSTNode) -> bool:
        code = self._code
        if isinstance(node, cst.Attribute):
            return node.attr.value in self._attributes and not names.dotted(code, node)
        if not isinstance(node, cst.Name) or not code.is_variable(node):
            return False
        return not self._bindings.isdisjoint(names.definitions(code, node.value, node))
