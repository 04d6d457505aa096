"""The planned length of `tpuready.Trainer.fit`, whose loops are cut like the program's own."""

import sys
from typing import Any

from tpuready.rehearsal.session import Session
from tpuready.rehearsal.tally import Tally

MODULE = "tpuready.train.training.fitting"


def install(session: Session, fitting: Any) -> None:
    """Count the steps of each `fit` by its arguments."""
    # The program's functions are rewritten here, so their instructions are not those that a checkpoint knows.
    session.patcher.replace(sys.modules["tpuready.train.training.describing"], "code_of", lambda function: {})

    @session.patcher.around(fitting.Fitting, "run")
    def _(run: Any, call: Any, resumed: Any) -> Any:
        given = call._arguments
        batches = {"train_step": given.steps_per_epoch or given.source.length}
        if given.validation is not None:
            batches["test_step"] = given.validation_steps or given.validation.length
        epochs = given.epochs - given.initial_epoch
        plan = {name: count and count * epochs for name, count in batches.items()}
        with session.part(Tally).planned(session.code.stack(), plan):
            return run(call, resumed)
