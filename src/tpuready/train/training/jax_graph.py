"""A jaxpr as a `Graph`."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tpuready.train.training.graph import Graph, Operation, Value


def graph_of(function: Callable[..., list[Any]], *arguments: Any) -> Graph:
    """Trace `function`, whose first argument is a list of weights, on nests of things with a shape and a dtype."""
    specs = jax.tree.map(lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype), arguments)

    def gradients(values: list[Any], *rest: Any) -> list[Any]:
        outputs, backward = jax.vjp(lambda values: function(values, *rest), values)
        seeds = [out if _is_float(out) else np.zeros(out.shape, jax.dtypes.float0) for out in outputs]
        return list(filter(_is_float, backward(seeds)[0]))

    def traced(function: Callable[..., list[Any]]) -> Graph:
        return _graph(jax.make_jaxpr(function)(*specs))

    graph = traced(function)
    if any(operation.name.startswith("custom_vjp") for operation in graph.walk()):
        graph.gradients = lambda: traced(gradients)
    return graph


def _is_float(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, np.inexact))


def _graph(closed: Any) -> Graph:
    jaxpr = getattr(closed, "jaxpr", closed)
    values: dict[int, Value] = {}

    def value_of(variable: Any, constant: Any = None) -> Value:
        if id(variable) not in values:
            constant = getattr(variable, "val", constant)
            aval = variable.aval
            values[id(variable)] = Value(
                getattr(aval, "shape", None), str(getattr(aval, "dtype", "")), _array(constant)
            )
        return values[id(variable)]

    for variable, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False):
        value_of(variable, constant)
    operations = []
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        inputs, outputs = list(map(value_of, equation.invars)), list(map(value_of, equation.outvars))
        parts = [part for param in params.values() for part in (param if type(param) is tuple else [param])]
        bodies = [_graph(part) for part in parts if hasattr(part, "eqns")]
        settings = ",".join(f"{key}={_text(params[key])}" for key in sorted(params) if key != "name")
        operations.append(Operation(name, settings, inputs, outputs, _along(equation), bodies))
    return Graph(list(map(value_of, jaxpr.invars)), operations, list(map(value_of, jaxpr.outvars)))


def _array(constant: Any) -> Any:
    if constant is None or isinstance(constant, jax.core.Tracer):
        return None
    is_key = isinstance(constant, jax.Array) and jax.numpy.issubdtype(constant.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(constant) if is_key else constant)


def _text(setting: Any) -> str:
    """Spell plain settings. Functions and shardings have addresses and devices in their text."""
    if isinstance(setting, tuple | list):
        return f"({','.join(map(_text, setting))})"
    return str(setting) if isinstance(setting, int | float | str | np.number | np.dtype | enum.Enum) else ""


def _along(equation: Any) -> Sequence[int]:
    name, params = equation.primitive.name, equation.params
    after = getattr(equation.outvars[0].aval, "shape", ()) if equation.outvars else ()
    before = getattr(equation.invars[0].aval, "shape", ()) if equation.invars else after
    axes: Sequence[int] = ()
    if name == "scan":
        return [params["length"]]
    if name.startswith("cum"):
        axes = [params["axis"]]
    elif name in ("sort", "iota"):
        axes = [params["dimension"]]
    elif name == "rev":
        axes = params["dimensions"]
    elif name == "gather":
        axes = params["dimension_numbers"].start_index_map
    elif name.startswith("scatter"):
        axes = params["dimension_numbers"].scatter_dims_to_operand_dims
    elif name == "conv_general_dilated":
        axes = params["dimension_numbers"].lhs_spec[1:]
    elif name in ("fft", "top_k"):
        axes = range(-len(params.get("fft_lengths", [0])), 0)
    elif "window_dimensions" in params:
        axes = [axis for axis, length in enumerate(params["window_dimensions"]) if length > 1]
    elif name == "pad":
        axes = [axis for axis, amounts in enumerate(params["padding_config"]) if any(amounts)]
    elif name in ("slice", "dynamic_slice", "dynamic_update_slice"):
        part = equation.invars[1].aval.shape if name == "dynamic_update_slice" else after
        axes = [axis for axis, length in enumerate(before) if part[axis] != length]
    return [before[axis] for axis in axes]
