"""What TensorFlow was doing when the program raised."""

import functools
import re
from dataclasses import replace

import tensorflow as tf

from tpuready.records.failures import Raised
from tpuready.records.observations import StepInfo
from tpuready.rehearsal import failures
from tpuready.rehearsal.frameworks.keras import internals as keras_internals
from tpuready.rehearsal.frameworks.tensorflow import NAME, internals
from tpuready.rehearsal.frameworks.tensorflow.steps.replicate import Replicator
from tpuready.rehearsal.frameworks.tensorflow.tracing import sites, variables
from tpuready.rehearsal.frameworks.tensorflow.tracing.traces import Tracer
from tpuready.rehearsal.frameworks.tfdata.feeds import Feeds
from tpuready.rehearsal.session import Session


def install(session: Session) -> None:
    session.hooks.failed.add(functools.partial(_describe, session))


def _describe(session: Session, error: BaseException, raised: Raised) -> Raised:
    feeds = session.part(Feeds)
    # AutoGraph raises a copy of the exception, with a trace of its own in front of the message.
    metadata = getattr(error, "ag_error_metadata", None)
    kind, _, message = metadata.cause_message.partition(": ") if metadata else ("", "", raised.message)
    passed = [frame.f_code for frame in failures.passed(error)]
    functions = {code.co_name for code in passed}
    step = session.part(Replicator).failed_step if Tracer.trace.__code__ in passed else None
    if not step and keras_internals.BUILD_ON_A_CORE in functions and (feed := feeds.latest()):
        # Keras 3 first builds the model on one core's part of a batch.
        step = StepInfo("the model", feed.stack, (), session.job.tpu.cores, feed=feed, framework=NAME)
    distributed = isinstance(getattr(error, "obj", None), internals.PerReplica) or "PerReplica" in message
    types = raised.types if kind in ("", *raised.types) else (kind, *raised.types)
    if isinstance(error, StopIteration) and isinstance(error.__context__, tf.errors.OutOfRangeError):
        types += ("OutOfRangeError",)
    return replace(
        raised,
        types=types,
        message=re.sub(r"\{\{function_node \w+\}\} ?", "", message),
        step=step,
        building=raised.building or not functions.isdisjoint(internals.TRACERS),
        feed=feeds.latest(),
        operands=session.part(sites.Recorder).operands_of_failure(list(failures.chain(error))),
        unscoped_variables=session.part(variables.Unscoped).living(),
        distributed=distributed,
        frameworks=tuple(dict.fromkeys((*raised.frameworks, NAME))) if distributed else raised.frameworks,
    )
