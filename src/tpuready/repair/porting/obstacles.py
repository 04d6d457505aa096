"""The lines of a program that have no meaning on the JAX backend."""

from collections.abc import Iterator

import libcst as cst

from tpuready.records.codes import Code
from tpuready.records.findings import Finding
from tpuready.records.location import Location
from tpuready.repair.porting import set_up
from tpuready.repair.source import flow, models, names, strategy
from tpuready.repair.source.code import SourceCode, last_name

_IN_THE_STEP = (
    "Layer",
    "Model",
    "Sequential",
    "layers",
    "models",
    "losses",
    "metrics",
    "regularizers",
    "constraints",
    "optimizers",
    "initializers",
)
_OWN_STEPS = ("train_step", "test_step", "predict_step")
_TAKE_FUNCTIONS = ("loss", "metrics", "weighted_metrics", "activation", "regularizer", "constraint", "initializer")
_PACKAGES = ("tensorflow_hub", "tensorflow_addons", "tensorflow_probability", "transformers.TF", "tensorflow.contrib")
_NEED_VARIABLES = (
    "tensorflow.saved_model.save",
    "tensorflow.train.Checkpoint",
    "tensorflow.lite.",
    "tensorflow.Variable",
)
_STILL_IN_BACKEND = ("epsilon", "floatx", "image_data_format", "clear_session", "backend", "set_floatx")
_STRATEGY_METHODS = ("experimental_distribute_dataset", "distribute_datasets_from_function", "get_replica_context")
_USE_FIT = "JAX has no tape and no strategy.run: train with `fit`, or with tpuready.Trainer"


def finding(place: Location, message: str, remedy: str) -> Finding:
    return Finding(Code.CANNOT_MOVE, "error", message, remedy, place)


def found(code: SourceCode) -> list[Finding]:
    """Return one finding for each such line, in their order."""
    by_line: dict[Location, Finding] = {}
    for node, message, remedy in sorted(_all(code), key=lambda each: code.order(each[0])):
        by_line.setdefault(code.location(node), finding(code.location(node), message, remedy))
    if not by_line and not any(flow.is_fit(code, call) for call in code.all(cst.Call)):
        start = Location(code.program.path, 1, code.program.cells[0].number)
        return [finding(start, "this file does not call `fit`", "move the file that builds and trains the model")]
    return list(by_line.values())


def _all(code: SourceCode) -> Iterator[tuple[cst.CSTNode, str, str]]:
    in_step = {part for root in _step_code(code) for part in names.reach(code, root)}
    for call in code.all(cst.Call):
        name, written = names.api(code, call), code.plain(call.func).strip()
        is_legacy = name.startswith("keras.backend.") and last_name(call) not in _STILL_IN_BACKEND
        is_tensorflow = name.startswith("tensorflow.") and last_name(call) != "TensorShape"
        if name.endswith("GradientTape") or last_name(call) in _STRATEGY_METHODS:
            yield call, f"`{written}` belongs to a hand-written TensorFlow loop", _USE_FIT
        elif name.startswith(_PACKAGES):
            yield call, f"`{written}` works on TensorFlow only", "use its counterpart in Keras 3 or KerasHub"
        elif (is_tensorflow or is_legacy) and (call in in_step or (is_tensorflow and _takes_symbols(code, call))):
            yield call, f"`{written}` is part of the model, which JAX will run", "write it with `keras.ops`"
        elif name.startswith(_NEED_VARIABLES):
            yield (
                call,
                f"`{written}` needs TensorFlow's variables",
                "use `keras.Variable`, `model.save` or `model.export`",
            )
    for call in strategy.runs(code):
        yield call, f"`{code.plain(call.func)}` belongs to a hand-written TensorFlow loop", _USE_FIT
    for owner in _keras_classes(code):
        for method in (each for each in code.all(cst.FunctionDef, owner) if each.name.value in _OWN_STEPS):
            yield method.name, f"`{method.name.value}` is stateless on JAX", "override `compute_loss` in its place"
    for use in set_up.loose_ends(code):
        yield (
            use,
            f"`{use.value}` is TensorFlow's TPU set-up, and JAX has nothing that does this",
            "rewrite or remove it",
        )


def _keras_classes(code: SourceCode) -> list[cst.ClassDef]:
    """Return the program's layers, models, losses and so on."""
    result: list[cst.ClassDef] = []
    for owner in code.all(cst.ClassDef):
        for base in (each.value for each in owner.bases):
            root, family, *_ = [*names.api(code, base).split("."), ""]
            if (root == "keras" and family in _IN_THE_STEP) or set(names.classes(code, base)) & set(result):
                result.append(owner)
    return result


def _step_code(code: SourceCode) -> Iterator[cst.CSTNode]:
    """Yield the classes and functions that Keras calls while it runs a step."""
    yield from _keras_classes(code)
    for call in code.all(cst.Call):
        if names.api(code, call).startswith("keras.") or (
            last_name(call) == "compile" and not names.dotted(code, call)
        ):
            whole = last_name(call) in ("Lambda", "compile", "Activation")
            given = [each.value for each in call.args if whole or last_name(each.keyword).endswith(_TAKE_FUNCTIONS)]
            for origin in (
                origin for value in given for part in code.walk(value) for origin in names.origins(code, part)
            ):
                yield from names.functions(code, origin)


def _takes_symbols(code: SourceCode, call: cst.Call) -> bool:
    """Say whether a call is applied to a symbolic tensor of a functional model."""
    made = (origin for each in call.args for origin in names.origins(code, each.value))
    layers = (each.func for each in made if isinstance(each, cst.Call) and isinstance(each.func, cst.Call))
    inputs = (origin for each in call.args for origin in names.origins(code, each.value))
    return any(models.makes_variables(code, layer) for layer in layers if isinstance(layer, cst.Call)) or any(
        names.api(code, each) in ("keras.Input", "keras.layers.Input") for each in inputs
    )
