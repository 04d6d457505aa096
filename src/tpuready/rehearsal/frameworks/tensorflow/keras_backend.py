"""Both versions of Keras on TensorFlow: their data is a distributed data set, and their optimizers are watched."""

import functools
import gc
from typing import Any

from tpuready.rehearsal import tensors
from tpuready.rehearsal.frameworks.keras import abridging, updates
from tpuready.rehearsal.frameworks.keras.abridging import Data
from tpuready.rehearsal.frameworks.keras.calls import Call
from tpuready.rehearsal.frameworks.tensorflow import batches, feeds, hollow, steps
from tpuready.rehearsal.frameworks.tensorflow.trials.effects import Metrics
from tpuready.rehearsal.frameworks.tfdata import extent
from tpuready.rehearsal.session import Part, Session

_MOST_GARBAGE_BYTES = 2**27


class Garbage(Part):
    """The batches that earlier calls kept. Their data sets are reference cycles, which only the collector frees."""

    size = 0

    def collect_if_large(self) -> None:
        if self.size > _MOST_GARBAGE_BYTES:
            gc.collect()
            self.size = 0


class Keras3(Part):
    def install(self, keras: Any) -> type:
        from keras.src.backend.tensorflow import trainer

        self._session.patcher.expect(keras.Model, "_maybe_symbolic_build", optional=True)
        self._session.part(updates.Updates).watch_keras_3(keras)
        self._session.part(Metrics).watch(keras.metrics.Metric)
        hollow.install(self._session, keras)
        return trainer.TFEpochIterator

    def abridge(self, call: Call, data: Data, feeder: Any) -> list[Any]:
        feeder._distributed_dataset, kept = _abridged(self._session, call, data, feeder._distributed_dataset)
        if kept:
            feeder.data_adapter = abridging.ChosenBatches(feeder.data_adapter, kept)
        return kept


class Keras2(Part):
    def install(self, keras: Any) -> type:
        from tf_keras.src.engine import data_adapter

        self._session.part(updates.Updates).watch_keras_2(keras)
        self._session.part(Metrics).watch(keras.metrics.Metric)
        hollow.install(self._session, keras)
        hollow.watch_slots(self._session, keras)
        return data_adapter.DataHandler

    def abridge(self, call: Call, data: Data, feeder: Any) -> list[Any]:
        feeder._dataset, kept = _abridged(self._session, call, data, feeder._dataset)
        return kept


def _abridged(session: Session, call: Call, data: Data, dataset: Any) -> tuple[Any, list[Any]]:
    """Return a data set like the given one that has only the batches worth running, and those batches."""
    data.feed = feeds.of(dataset)
    data.work = 2 * steps.work_of_a_call(session.job.tpu.cores)
    if (whole := batches.undivided(dataset)) is not None:
        data.add(extent.of(whole))
    else:
        data.length, data.endless = None, batches.is_endless(dataset)
    garbage = session.part(Garbage)
    if not call.feeds:
        garbage.collect_if_large()
    kept = abridging.abridge(session, call, data, batches.read(dataset), functools.partial(batches.split, dataset))
    garbage.size += tensors.bytes_of(kept)
    return (batches.with_only(dataset, kept) if kept else dataset), kept
