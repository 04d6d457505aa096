"""The child's entry point. The job arrives on standard input, and observations leave on standard output."""

import gc
import importlib
import os
import threading
import time

from tpuready.guard import inside
from tpuready.importhooks import after_import
from tpuready.records.observations import Position
from tpuready.rehearsal import addresses, channel, data, frames, resizing
from tpuready.rehearsal.patching import contained, supported
from tpuready.rehearsal.runner import Runner

_PATCHES = {
    "os": "tpuready.rehearsal.frameworks.jax.settings",
    "jax": "tpuready.rehearsal.frameworks.jax",
    "tensorflow": "tpuready.rehearsal.frameworks.tensorflow",
    "keras": "tpuready.rehearsal.frameworks.keras.version3",
    "tf_keras": "tpuready.rehearsal.frameworks.keras.version2",
}


def _patch_on_import(framework: str, patches: str) -> None:
    def install(module: object) -> None:
        with supported(framework, getattr(module, "__version__", "of an unknown version")):
            importlib.import_module(patches).install(module)

    after_import(framework, install)


def _report_position() -> None:
    while True:
        time.sleep(0.5)
        if stack := frames.main_stack():
            channel.emit(Position(stack[-1]))


def main() -> None:
    """Rehearse the program, then answer the parent until it hangs up."""
    gc.set_threshold(50_000, 10, 10)  # imports and traces make millions of objects that live on
    channel.open_pipes()
    inside.activate()
    addresses.install()
    data.install()
    for framework, patches in _PATCHES.items():
        _patch_on_import(framework, patches)
    threading.Thread(target=_report_position, daemon=True).start()
    owner = os.getpid()
    ended = Runner(channel.job.program, channel.job.arguments).run()
    if os.getpid() == owner:
        for work in channel.at_end:
            with contained():
                work()
        channel.emit(ended)
        for request in channel.requests():
            channel.emit(resizing.answer(request))
    os._exit(0)  # frameworks can hang in their exit handlers


if __name__ == "__main__":
    main()
