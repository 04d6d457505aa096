"""Which rules of Keras's `LayoutMap` find a weight. Keras copies a weight without a rule to every core, in silence."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from tpuready.records.runtime import LayoutRule, Layouts
from tpuready.rehearsal.frameworks.keras import internals as keras_internals
from tpuready.rehearsal.session import Part, Session


@dataclass
class _Map:
    held: Any
    """The map itself, so that its identity is not given to another."""
    rules: dict[str, LayoutRule] = field(default_factory=dict)
    weights: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, None] = field(default_factory=dict)


class LayoutMaps(Part):
    """Each map's rules, and the paths that it was asked for in vain."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._maps: dict[int, _Map] = {}

    def install(self, distribution: Any) -> None:
        patcher = self._session.patcher
        self._session.hooks.program_ended.add(self._report)

        @patcher.around(distribution.LayoutMap, "__setitem__")
        def _(add: Any, layouts: Any, pattern: str, layout: Any) -> None:
            add(layouts, pattern, layout)
            code, rank = self._session.code, len(getattr(layout, "axes", layout))
            writer = code.caller(through=("collections", "_collections_abc", "tpuready"))
            rule = LayoutRule(pattern, rank, code.here(), used=False, by_user=writer.owner == "user")
            self._of(layouts).rules[pattern] = rule

        @patcher.around(distribution.ModelParallel, "get_variable_layout")
        def _(get: Any, plan: Any, variable: Any) -> Any:
            layout = get(plan, variable)
            if not self._note_use(keras_internals.layout_map_of(plan), variable.path, layout) and variable.trainable:
                self._of(keras_internals.layout_map_of(plan)).weights[variable.path] = len(variable.shape)
            return layout

        @patcher.around(distribution.ModelParallel, "get_tensor_layout")
        def _(get: Any, plan: Any, path: str) -> Any:
            layout = get(plan, path)
            if not self._note_use(keras_internals.layout_map_of(plan), path, layout):
                self._of(keras_internals.layout_map_of(plan)).outputs[path] = None
            return layout

    def _of(self, layouts: Any) -> _Map:
        return self._maps.setdefault(id(layouts), _Map(layouts))

    def _note_use(self, layouts: Any, path: str, layout: Any) -> bool:
        """Mark the rule that gave a layout. Keras's own answer decides, since its versions match in different ways."""
        rules = self._of(layouts).rules
        giving = (pattern for pattern in layouts if pattern in rules and layouts[pattern] is layout)
        matching = [pattern for pattern in giving if pattern == path or re.search(pattern, path)]
        rules.update({pattern: replace(rules[pattern], used=True) for pattern in matching})
        return bool(matching)

    def _report(self) -> None:
        for each in self._maps.values():
            rules = tuple(rule for pattern, rule in each.rules.items() if pattern in list(each.held))
            if not all(rule.used for rule in rules) and (each.weights or any(rule.used for rule in rules)):
                self._session.emit(Layouts(rules, tuple(each.weights.items()), tuple(each.outputs)))
