"""The callback that keeps a run folder up to date while the run trains."""

from typing import Any

import keras

from tpuready.train.recipes.outputs import RunFolder


class Recorder(keras.callbacks.History):
    """A history that writes itself to `run`, unless that is None, as it is on all hosts but one."""

    def __init__(self, run: RunFolder | None) -> None:
        super().__init__()
        self._run = run
        self._is_training = False
        """The epochs of a checkpoint are replayed first, and the file is not cut back for them."""

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        if self._run is not None:
            self._run.write_settings()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._is_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self._run is not None and self._is_training:
            self._run.write_metrics(self.history)
