"""Keras on JAX predicts or evaluates on a batch that the cores cannot share, with the results of one core."""

import contextlib

import libcst as cst

from tpuready.records.codes import Code, UnevenBatch
from tpuready.records.findings import Finding
from tpuready.repair.rewrite import Patch, Patches, rewrite
from tpuready.repair.source import flow, models, names
from tpuready.repair.source.code import SourceCode, Statement, Unfit, argument, first_of, last_name, need, receiver
from tpuready.repair.source.draft import Draft
from tpuready.repair.source.places import frames

_FILLED = '''\
def {name}(model, x, *args, **kwargs):
\t"""Fill the rows up to a multiple of the cores, predict, and leave out the results for the filling."""
\tcount = len({keras}.tree.flatten(x)[0])
\trows = {np}.arange(count + -count % len({keras}.distribution.list_devices())) % count
\tfilled = {keras}.tree.map_structure(lambda array: {np}.asarray(array)[rows], x)
\treturn {keras}.tree.map_structure(lambda output: output[:count], model.predict(filled, *args, **kwargs))
'''
_WHOLE = '''\
def {name}(method):
\t"""Give every core the whole of each batch, so that a batch may have any number of rows."""

\tdef call(*args, **kwargs):
\t\tplan = {copy}({keras}.distribution.distribution())
\t\tif plan is None:
\t\t\treturn method(*args, **kwargs)
\t\tplan.get_data_layout = lambda shape: {keras}.distribution.TensorLayout([None] * len(shape), plan.device_mesh)
\t\twith plan.scope():
\t\t\treturn method(*args, **kwargs)

\treturn call
'''
_METHODS = {"test_step": "evaluate", "predict_step": "predict"}


@rewrite(UnevenBatch, Code.BATCH_NOT_DIVISIBLE, Code.PARTIAL_BATCH)
def patches(code: SourceCode, finding: Finding, facts: UnevenBatch) -> Patches:
    # On several hosts each has rows of its own, and they would have to agree on the filling.
    if finding.severity != "error" or not facts.step or facts.step.framework != "JAX" or code.hosts > 1:
        return
    call = first_of(code.calls_at(frames(finding), *flow.LOOPS))
    if last_name(call) == "predict" and facts.fillable:
        with contextlib.suppress(Unfit):
            yield Patch(_filled(code, call), "filled the rows up to a multiple of the cores, and trimmed the results")
    on_one_batch = last_name(call) in ("predict_on_batch", "test_on_batch")
    if method := last_name(call) if on_one_batch else _METHODS.get(facts.step.name):
        summary = f"let `{method}` give every core each whole batch: the same results, at the speed of one core"
        yield Patch(_on_whole_batches(code, call, method), summary)


def _filled(code: SourceCode, call: cst.Call) -> SourceCode:
    model, draft = need(receiver(call)), Draft(code)
    if not call.args or argument(call, 3, "steps") or not models.is_built(code, model) or _may_mix_rows(code):
        raise Unfit
    name, defined = _helper(code, "predict_filled", _FILLED, call)
    if not defined:
        anchor = _anchor(code, call)
        text = _FILLED.format(name=name, keras=draft.name("keras", anchor), np=draft.name("numpy", anchor))
        _define(draft, anchor, text)
    draft.replace(call.func, name)
    start = code.span(call.whitespace_before_args)[1]
    draft.splice(start, start, f"{code.text(model, parentheses=True)}, ")
    return draft.done()


def _may_mix_rows(code: SourceCode) -> bool:
    """Say whether a row's result may depend on the rest of its batch. Keras's own layers do that only in training."""
    for call in code.all(cst.Call):
        if last_name(call) == "Lambda" or names.api(code, call).startswith("keras.ops."):
            return True
        if (training := argument(call, None, "training")) and last_name(training) != "False":
            return True
        made = (each for layer in _layers_of(code, call) for each in names.origins(code, layer))
        if not all(names.api(code, each).startswith("keras.") for each in made):
            return True
    return False


def _layers_of(code: SourceCode, call: cst.Call) -> list[cst.BaseExpression]:
    """Return the layers and models that a call stacks, applies or predicts with."""
    if last_name(call) == "Sequential" and (stack := argument(call, 0, "layers")):
        return [each.value for each in stack.elements] if isinstance(stack, cst.List) else [stack]
    owner = receiver(call)
    if owner and last_name(call) in ("add", "predict") and models.is_built(code, owner):
        return [each.value for each in call.args] if last_name(call) == "add" else [owner]
    return [call.func] if names.makers(code, call.func) else []


def _on_whole_batches(code: SourceCode, call: cst.Call, method: str) -> SourceCode:
    """Wrap the method of every model. That reaches the validation inside `fit`, and data of any kind."""
    draft = Draft(code)
    name, defined = _helper(code, "on_whole_batches", _WHOLE, call)
    anchor = defined or _anchor(code, call)
    keras = draft.name("keras", anchor)
    wrapping = f"{keras}.Model.{method} = {name}({keras}.Model.{method})"
    if wrapping in code.source:
        raise Unfit
    if defined:
        draft.after(code.statement(first_of(names.callers(code, defined))), wrapping)
    else:
        text = _WHOLE.format(name=name, keras=keras, copy=draft.name("copy.copy", anchor))
        _define(draft, anchor, f"{text}\n\n{wrapping}\n")
    return draft.done()


def _helper(code: SourceCode, name: str, template: str, user: cst.Call) -> tuple[str, cst.FunctionDef | None]:
    """Return a name for a helper, and its definition if an earlier repair has written one."""
    docstring = template.split('"""')[1]
    for each in names.definitions(code, name, user):
        if isinstance(each, cst.FunctionDef) and each.get_docstring() == docstring:
            return name, each
    return code.fresh(name), None


def _define(draft: Draft, anchor: Statement, text: str) -> None:
    """Put a helper above a statement, with two blank lines on each side."""
    code, row = draft.code, draft.code.rows_with_comments(anchor).start
    above = code.source[: code.offsets[row]]
    blank_lines = 2 if row in code.cell_rows else len(above) - len(above.rstrip("\n")) - 1
    draft.before(anchor, "\n" * (2 - blank_lines) + text + "\n")


def _anchor(code: SourceCode, call: cst.Call) -> Statement:
    """Return the statement above which a helper serves all of Keras's loops, and Keras has been imported."""
    imports = [each for each in names.imports(code) if "keras" in code.plain(each)]
    home = code.function(imports[0]) if imports else None
    loops = names.calls(code, *flow.LOOPS, within=home)
    first = next((each for each in loops if not imports or code.order(imports[0]) < code.order(each)), call)
    return [each for each in code.statements(first) if code.function(each) is home][-1]
