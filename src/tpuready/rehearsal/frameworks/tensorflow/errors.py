"""What TensorFlow was doing when the program raised."""

import functools
import re
from dataclasses import replace

import tensorflow as tf
from tensorflow.python.distribute import values
from tensorflow.python.framework import func_graph

from tpuready.records.failures import Raised
from tpuready.records.observations import StepInfo
from tpuready.rehearsal import failures
from tpuready.rehearsal.frameworks.tensorflow import NAME, sites, variables
from tpuready.rehearsal.frameworks.tensorflow.replicate import Replicator
from tpuready.rehearsal.frameworks.tfdata.feeds import Feeds
from tpuready.rehearsal.session import Session

_TRACERS = ("func_graph_from_py_func", "_experimental_distribute_dataset")


def install(session: Session) -> None:
    session.patcher.expect(func_graph, "func_graph_from_py_func")
    session.hooks.failed.add(functools.partial(_describe, session))


def _describe(session: Session, error: BaseException, raised: Raised) -> Raised:
    feeds = session.part(Feeds)
    # AutoGraph raises a copy of the exception, with a trace of its own in front of the message.
    metadata = getattr(error, "ag_error_metadata", None)
    kind, _, message = metadata.cause_message.partition(": ") if metadata else ("", "", raised.message)
    functions = {frame.f_code.co_name for frame in failures.passed(error)}
    step = session.part(Replicator).failed_step if "on_core" in functions else None
    if not step and "_maybe_symbolic_build" in functions and (feed := feeds.latest()):
        # Keras 3 first builds the model on one core's part of a batch.
        step = StepInfo("the model", feed.stack, (), session.job.tpu.cores, feed=feed, framework=NAME)
    distributed = isinstance(getattr(error, "obj", None), values.PerReplica) or "PerReplica" in message
    types = raised.types if kind in ("", *raised.types) else (kind, *raised.types)
    if isinstance(error, StopIteration) and isinstance(error.__context__, tf.errors.OutOfRangeError):
        types += ("OutOfRangeError",)
    return replace(
        raised,
        types=types,
        message=re.sub(r"\{\{function_node \w+\}\} ?", "", message),
        step=step,
        building=raised.building or not functions.isdisjoint(_TRACERS),
        feed=feeds.latest(),
        operands=session.part(sites.Recorder).operands_of_failure(list(failures.chain(error))),
        unscoped_variables=session.part(variables.Unscoped).living(),
        distributed=distributed,
        frameworks=tuple(dict.fromkeys((*raised.frameworks, NAME))) if distributed else raised.frameworks,
    )
