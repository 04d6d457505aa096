"""A small substitute for an image model from TensorFlow Hub or a bucket, whose layers nothing here can know."""

import functools
import importlib
import importlib.util
import os
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn

from tpuready.records.gaps import GapCode
from tpuready.records.observations import Gap
from tpuready.rehearsal.data import places, resolve
from tpuready.rehearsal.failures import Unavailable
from tpuready.rehearsal.session import Session

_FEATURES, _IMAGENET_CLASSES = 1280, 1001
_PATCH = 16
_HUB_OPTIONS = "arguments _sentinel tags signature signature_outputs_as_dict output_key load_options"


@dataclass(frozen=True)
class _Unknown:
    """What loading an absent SavedModel returns. It is good only for making a `KerasLayer`."""

    handle: str

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) from _unavailable(self.handle)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _unavailable(self.handle)


def _advice(handle: str) -> str:
    if handle.startswith("http"):
        return f"pass --allow-network, or --map {handle}=DIR with the unpacked model"
    return places.remedy(handle)


def _unavailable(handle: str) -> Unavailable:
    return Unavailable(f"the model {handle} is not on this machine; {_advice(handle)}")


def fill(session: Session, module: ModuleType) -> None:
    """Fill in a substitute for `tensorflow_hub`."""
    vars(module).update(advice="install it with `pip install tensorflow-hub`", __version__="0.16.1")

    def layer(handle: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_out_of_reach(session, handle):
            raise Unavailable(f"tensorflow_hub is not installed; {module.advice}")
        return _layer_class(session)(handle, *args, **kwargs)

    def load(handle: str, *args: Any, **kwargs: Any) -> Any:
        if _is_out_of_reach(session, handle):
            return _Unknown(handle)
        return _tensorflow().saved_model.load(places.local(session, handle))

    vars(module).update(KerasLayer=layer, load=load)
    _patch_saved_model(session)


def _tensorflow() -> Any:
    return importlib.import_module("tensorflow")


def _is_out_of_reach(session: Session, handle: Any) -> bool:
    if not isinstance(handle, str):
        return isinstance(handle, _Unknown)
    if handle.startswith(("http://", "https://")):
        return not session.job.allow_network and places.map_of(session, handle) is None
    return bool(places.root_of(handle)) and resolve.is_made_up(session, handle)


def patch_resolve(session: Session, module: Any) -> None:
    @session.patcher.around(module, "resolve")
    def _(resolve: Any, handle: Any) -> Any:
        return resolve(places.local(session, handle) if isinstance(handle, str) else handle)

    @session.patcher.around(module, "load")
    def _(load: Any, handle: Any, *args: Any, **kwargs: Any) -> Any:
        return _Unknown(handle) if _is_out_of_reach(session, handle) else load(handle, *args, **kwargs)


def patch_layer(session: Session, module: Any) -> None:
    real = module.KerasLayer

    def new(kind: type, handle: Any = None, *args: Any, **kwargs: Any) -> Any:
        if _is_out_of_reach(session, handle):
            return _layer_class(session)(handle, *args, **kwargs)
        return super(real, kind).__new__(kind)

    session.patcher.replace(real, "__new__", new)
    _patch_saved_model(session)


def _patch_saved_model(session: Session) -> None:
    @session.patcher.around(_tensorflow().saved_model, "load")
    def _(load: Any, export_dir: Any, *args: Any, **kwargs: Any) -> Any:
        path = os.fspath(export_dir)
        return _Unknown(path) if _is_out_of_reach(session, path) else load(export_dir, *args, **kwargs)


@functools.cache
def _layer_class(session: Session) -> Any:
    # Hub's layer is a Keras 2 layer, which Keras 3 refuses; the substitute must be refused alike.
    if importlib.util.find_spec("tf_keras") is None:
        raise Unavailable("TensorFlow Hub needs tf_keras; `tpuready doctor` prints the command that installs it")
    keras, tf = importlib.import_module("tf_keras"), _tensorflow()

    class KerasLayer(keras.layers.Layer):  # type: ignore[name-defined]
        def __init__(self, handle: Any, trainable: bool = False, output_shape: Any = None, **options: Any) -> None:
            super().__init__(trainable=trainable, **{k: v for k, v in options.items() if k not in _HUB_OPTIONS.split()})
            self._handle = getattr(handle, "handle", handle)
            usual = _IMAGENET_CLASSES if "classification" in self._handle else _FEATURES
            self._patches = keras.layers.Conv2D(output_shape[-1] if output_shape else usual, _PATCH, _PATCH, "same")
            what, advice = f"a single layer took the place of the model {self._handle}", _advice(self._handle)
            message = f"{what}, so its operations and memory are unchecked; {advice}"
            session.emit_once(Gap(GapCode.MADE_UP, message, "data", advice, fatal=True))

        def call(self, images: Any) -> Any:
            if not tf.is_tensor(images) or images.shape.rank != 4:
                raise _unavailable(self._handle)
            return tf.reduce_mean(self._patches(images), axis=(1, 2))

        def get_config(self) -> dict[str, Any]:
            return {**super().get_config(), "handle": self._handle}

    return KerasLayer
