"""Telling the user's own callbacks of the epochs in which their rare branches are first taken."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tpuready.rehearsal.forecasts import Forecast
from tpuready.rehearsal.probes import Probes
from tpuready.rehearsal.session import Session


class RareEpochs:
    """The epochs between the first and the last of one `fit`. They train nothing, and repeat the first one's logs."""

    def __init__(self, session: Session, epochs: range) -> None:
        self._session = session
        self._epochs = epochs
        self._probes = session.part(Probes)
        self._forecast = Forecast()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Read the tests that callbacks make meanwhile."""
        self._probes.forecasts.append(self._forecast)
        try:
            yield
        finally:
            self._probes.forecasts.remove(self._forecast)

    def visit(self, callbacks: list[Any], logs: dict[str, Any]) -> None:
        """Call this at the end of the first epoch. The second shows how fast the tested numbers grow."""
        forecast, own = self._forecast, list(filter(self._is_own, callbacks))
        forecast.end_turn()
        turn = 1 if forecast.has_open_tests else None
        while turn is not None:
            self._probes.skip(forecast, turn)
            with self.watching():
                for callback in own:
                    callback.on_epoch_begin(self._epochs[turn], {})
                    callback.on_epoch_end(self._epochs[turn], dict(logs))
            forecast.end_turn()
            turn = forecast.next_visit(end=len(self._epochs) - 1)
        self._probes.skip(forecast, len(self._epochs) - 1)

    def _is_own(self, callback: Any) -> bool:
        methods = (callback.on_epoch_begin, callback.on_epoch_end)
        files = {method.__code__.co_filename for method in methods if hasattr(method, "__code__")}
        return type(callback).__name__ == "LambdaCallback" or not files.isdisjoint(self._session.code.sources)
