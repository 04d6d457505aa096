"""`tf.summary` without TensorBoard, which TensorFlow no longer brings along, so that the steps are reached."""

import importlib
from types import ModuleType
from typing import Any

from tpuready.records.gaps import GapCode
from tpuready.records.observations import Gap
from tpuready.rehearsal.data.modules import part
from tpuready.rehearsal.session import Session

_ADVICE = "install it with `pip install tensorboard`"


def fill(session: Session, module: ModuleType) -> None:
    """Fill in the functions that `tf.summary` takes from TensorBoard."""
    session.emit_once(
        Gap(GapCode.MISSING_PACKAGE, f"tf.summary needs tensorboard, which is not installed; {_ADVICE}", fatal=True)
    )
    vars(module).update(advice=_ADVICE)
    part(part(module, "summary"), "v2", **dict.fromkeys(("scalar", "image", "histogram", "text", "audio"), _write))


def _write(name: str, data: Any, step: Any = None, **options: Any) -> Any:
    return importlib.import_module("tensorflow").summary.write(name, data, step)
