"""Recognising a PyTorch program, which tpuready cannot rehearse."""

import re
from collections.abc import Sequence

from tpuready.program import Program
from tpuready.program.names import names_in

NOT_REHEARSED = "this is a PyTorch program, which is not rehearsed; tpuready checks Keras, TensorFlow and JAX programs"

_DRIVES_A_TPU = {"torch_xla", "torch_tpu"}
_PYTORCH = {"torch", "torchvision", "lightning", "pytorch_lightning", "fastai", "accelerate", "timm", *_DRIVES_A_TPU}
_REHEARSED = re.compile(r"tensorflow|(tf_)?keras|jax|flax|optax|haiku|equinox|tpuready")
_KERAS_ON_TORCH = re.compile(r"^[^#\n]*KERAS_BACKEND\W{1,10}torch\b", re.MULTILINE)


def is_pytorch(programs: Sequence[Program]) -> bool:
    """Say whether a program trains with PyTorch. One that only loads its data with it does not."""
    found = [use for program in programs for use in names_in(program).uses]
    modules = {use.name.partition(".")[0] for use in found}
    required = {use.name.partition(".")[0] for use in found if not use.guards.caught and not use.guards.conditional}
    if modules & _PYTORCH and not any(map(_REHEARSED.match, modules)):
        return True
    if required & _DRIVES_A_TPU and "jax" not in modules:
        return True  # it has TensorFlow for its files or its logs
    return any(_KERAS_ON_TORCH.search(cell.source) for cell in programs[0].cells)
