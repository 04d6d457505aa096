"""Compiling steps in the background, through the cache."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace

from tpuready.compiler.backend import Backend
from tpuready.compiler.cache import Cache
from tpuready.records.compiling import Answer, Module, Request
from tpuready.records.tpus import Tpu


class Compiler(AbstractContextManager["Compiler"]):
    """Answers for modules, one at a time, while the caller goes on."""

    def __init__(self, backend: Backend, cache: Cache | None = None) -> None:
        self._backend = backend
        self._worker = backend.worker()
        self._cache = cache
        self._thread = ThreadPoolExecutor(1)
        self._asked: dict[tuple[Module, Tpu, bool], Future[Answer]] = {}
        self.is_stopped = False
        timer = backend.timer
        self._timer = Compiler(timer, cache.of(timer.identity) if cache else None) if timer else None

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the worker, and free its files."""
        self.stop()
        self._thread.shutdown()
        self._worker.close()
        if self._timer:
            self._timer.close()

    def warm_up(self) -> None:
        """Load the compiler in the background, ahead of the first step."""
        self._thread.submit(self._worker.start)
        if self._timer:
            self._timer.warm_up()

    def forget(self) -> None:
        """Begin another check, which must not get an earlier one's crash for an answer."""
        self._asked.clear()
        if self._timer:
            self._timer.forget()

    def submit(self, module: Module, tpu: Tpu, quick: bool = False) -> Future[Answer]:
        """Queue a module for the back end's judgement."""
        key = (module, tpu, quick)
        if key not in self._asked:
            self._asked[key] = self._thread.submit(self._judge, module, tpu, quick)
        return self._asked[key]

    def _judge(self, module: Module, tpu: Tpu, quick: bool) -> Answer:
        # The timer works meanwhile. Only its estimate of time is taken, so it never changes a verdict.
        timed = self._timer.submit(module, tpu) if self._timer else None
        answer = self._backend.judge(module, tpu, quick, self)
        if timed is None or not answer.passed:
            return answer
        second = timed.result()
        reason = "" if second.timing else second.message or "the open XLA, which estimates it, refuses the step"
        return replace(answer, timing=second.timing, why_untimed=reason)

    def stop(self) -> None:
        """Give up on everything that the cache cannot answer."""
        self.is_stopped = True
        self._worker.stop()
        if self._timer:
            self._timer.stop()

    def is_cached(self, request: Request) -> bool:
        return self._cache is not None and self._cache.get(request) is not None

    def ask(self, request: Request) -> Answer:
        """Return the stored answer to a request, or else the worker's."""
        if self._cache and (known := self._cache.get(request)):
            return known
        answer = self._worker.ask(request)
        if self._cache and answer.outcome not in ("crashed", "unavailable"):
            self._cache.put(request, answer)
        return answer
