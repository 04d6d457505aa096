"""Finding, in a program's text, the names that it may give to `TPUClusterResolver`."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_RESOLVER = "TPUClusterResolver"
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Variable = tuple[ast.AST | None, str]
"""The function that a name is local to, if any, and the name.

An attribute or a key is written `.name`, a function's result `name()`, and an environment variable `$name`.
"""


class Route(NamedTuple):
    """A way to the TPU that needs no address: a string such as `"local"`, and the resolver that it can reach."""

    name: ast.Constant
    resolver: ast.Call

    def touches(self, code: Iterable[ast.AST]) -> bool:
        """Say whether the string or the resolver stands in the code. A cell is parsed twice, so this goes by place."""
        nodes = (node for part in code for node in ast.walk(part) if isinstance(node, ast.Constant | ast.Call))
        return any(_is_same(node, self.name) or _is_same(node, self.resolver) for node in nodes)


def routes(trees: Iterable[ast.Module]) -> Iterator[Route]:
    """Yield every route, following assignments, arguments, results, defaults and settings."""
    flow = _Flow(trees)
    for call in flow.resolvers():
        sources = list(flow.values[None, "$TPU_NAME"])  # a resolver that gets no name reads this variable
        if given := _argument(call, 0, "tpu"):
            sources.append(given)
        elif any(keyword.arg is None for keyword in call.keywords):
            sources += flow.values[None, ".tpu"]
        for name in flow.strings(sources):
            if name.value and not str(name.value).startswith("grpc"):
                yield Route(name, call)


class _Flow:
    """The expressions that each variable may hold, whatever the order in which the lines run."""

    def __init__(self, trees: Iterable[ast.Module]) -> None:
        self.values: dict[_Variable, list[ast.expr]] = defaultdict(list)
        self._scopes: dict[ast.AST, ast.AST | None] = {}
        self._calls: dict[str, list[ast.Call]] = defaultdict(list)
        self._globals: set[_Variable] = set()
        self._resolver_names = {_RESOLVER}
        for tree in trees:
            self._scopes[tree] = None
            for node in ast.walk(tree):
                scope = node if isinstance(node, _Function) else self._scopes[node]
                self._scopes.update(dict.fromkeys(ast.iter_child_nodes(node), scope))
                if isinstance(node, ast.Call):
                    self._calls[_last_name(node.func)].append(node)
                elif isinstance(node, ast.Global):
                    self._globals.update((scope, name) for name in node.names)
        for node in self._scopes:
            self._read(node)

    def resolvers(self) -> Iterator[ast.Call]:
        """Yield the calls that make a resolver."""
        for name in self._resolver_names:
            yield from self._calls[name]
        for call in self._calls["connect"]:
            if isinstance(call.func, ast.Attribute) and _last_name(call.func.value) in self._resolver_names:
                yield call

    def strings(self, expressions: Iterable[ast.expr]) -> list[ast.Constant]:
        """Return the string literals that the expressions may evaluate to."""
        reached = list(expressions)
        seen = set(reached)
        for expression in reached:  # the list grows while it is walked
            fresh = [source for source in self._sources(expression) if source not in seen]
            reached += fresh
            seen.update(fresh)
        return [node for node in reached if isinstance(node, ast.Constant) and isinstance(node.value, str)]

    def _sources(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.IfExp():
                return [node.body, node.orelse]
            case ast.BoolOp():
                return node.values
            case ast.Tuple() | ast.List():
                return node.elts
            case ast.Name():
                scope = self._scopes[node]
                while scope and (scope, node.id) not in self.values:
                    scope = self._scopes[scope]
                return self.values[scope, node.id]
            case ast.Attribute(attr="value"):  # of an absl flag or an enum
                return [node.value]
            case ast.Attribute(attr=key) | ast.Subscript(slice=ast.Constant(value=str(key))):
                return self.values[None, f".{key}"]
            case ast.Subscript() | ast.NamedExpr():
                return [node.value]
            case ast.Call(args=[ast.Constant(value=str(key)), *_]) if _has_default(node):
                return [*self.values[None, f".{key}"], *filter(None, [_argument(node, 1, "default")])]
            case ast.Call():
                return self.values[None, f"{_last_name(node.func)}()"]
        return []

    def _read(self, node: ast.AST) -> None:
        match node:
            case ast.Assign():
                for target in node.targets:
                    self._assign(target, node.value)
            case ast.AnnAssign() | ast.NamedExpr() if node.value:
                self._assign(node.target, node.value)
            case ast.For() | ast.comprehension():
                # The rehearsal has wrapped what a loop goes through in a call.
                for items in node.iter.args[:1] if isinstance(node.iter, ast.Call) else [node.iter]:
                    self._assign(node.target, items)
            case ast.ClassDef():
                for line in node.body:
                    if isinstance(line, ast.FunctionDef) and line.name == "__init__":
                        self._pass_arguments(line, self._calls[node.name])
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._pass_arguments(node, self._calls[node.name])
            case ast.Return() if node.value:
                self.values[None, f"{getattr(self._scopes[node], 'name', '')}()"].append(node.value)
            case ast.Dict():
                for key, value in zip(node.keys, node.values, strict=True):
                    if isinstance(key, ast.Constant):
                        self.values[None, f".{key.value!s}"].append(value)
            case ast.keyword(arg=str(field)):  # as in `dict(tpu=...)` or `Config(tpu=...)`
                self.values[None, f".{field}"].append(node.value)
            case ast.Call() if _last_name(node.func) in ("add_argument", "DEFINE_string", "setdefault"):
                self._read_option(node)
            case ast.alias(name="TPUClusterResolver", asname=str(name)):
                self._resolver_names.add(name)

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        match target:
            case ast.Tuple():
                values = value.elts if isinstance(value, ast.Tuple) else [value] * len(target.elts)
                for part, its_value in zip(target.elts, values, strict=False):
                    self._assign(part, its_value)
            case ast.Name():
                scope = self._scopes[target]
                scope = None if (scope, target.id) in self._globals else scope
                self.values[scope, target.id].append(value)
                if scope is None:  # it may be a class's, or another file may read it as `config.TPU`
                    self.values[None, f".{target.id}"].append(value)
                if _last_name(value) == _RESOLVER:
                    self._resolver_names.add(target.id)
            case ast.Attribute(attr=key) | ast.Subscript(slice=ast.Constant(value=str(key))):
                self.values[None, f".{key}"].append(value)
                if _last_name(target.value) == "environ":
                    self.values[None, f"${key}"].append(value)

    def _pass_arguments(self, function: _Function, calls: list[ast.Call]) -> None:
        signature = function.args
        names = [each.arg for each in (*signature.posonlyargs, *signature.args) if each.arg not in ("self", "cls")]
        defaults: dict[str, ast.expr | None] = dict(zip(reversed(names), reversed(signature.defaults), strict=False))
        for keyword, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
            names.append(keyword.arg)
            defaults[keyword.arg] = default
        for position, name in enumerate(names):
            given = [_argument(call, position, name) or defaults.get(name) for call in calls] or [defaults.get(name)]
            self.values[function, name] += filter(None, given)

    def _read_option(self, call: ast.Call) -> None:
        """Read the default of a command-line option, or what `setdefault` stores."""
        names = call.args if _last_name(call.func) == "add_argument" else call.args[:1]
        default = _argument(call, len(names), "default")
        for name in [*names, _argument(call, len(call.args), "dest")]:
            if default and isinstance(name, ast.Constant):
                self.values[None, "." + str(name.value).lstrip("-").replace("-", "_")].append(default)
                if ast.unparse(call.func).endswith("environ.setdefault"):
                    self.values[None, f"${name.value!s}"].append(default)


def _is_same(one: ast.expr, other: ast.expr) -> bool:
    return (one.lineno, one.col_offset) == (other.lineno, other.col_offset) and ast.dump(one) == ast.dump(other)


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _has_default(call: ast.Call) -> bool:
    return _last_name(call.func) in ("get", "getenv", "setdefault", "DEFINE_string")


def _argument(call: ast.Call, position: int, name: str) -> ast.expr | None:
    if position < len(call.args):
        return call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)
