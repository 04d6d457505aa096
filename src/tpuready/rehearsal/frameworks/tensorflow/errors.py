"""What TensorFlow was doing when the program raised."""

import re
from dataclasses import replace

import tensorflow as tf
from tensorflow.python.distribute import values

from tpuready.records.observations import Raised, StepInfo
from tpuready.rehearsal import channel, failures, frames
from tpuready.rehearsal.frameworks.tensorflow import feeds, replicate, sites, variables

_TRACERS = ("func_graph_from_py_func", "_experimental_distribute_dataset")


def install() -> None:
    failures.describers.append(_describe)


def _describe(error: BaseException, raised: Raised) -> Raised:
    chain = list(failures.chain(error))
    passed = [entry.tb_frame for link in chain for entry in frames.entries(link.__traceback__)]
    rejected = sites.state.rejected
    # AutoGraph raises a copy of the exception, with a trace of its own in front of the message.
    metadata = getattr(error, "ag_error_metadata", None)
    kind, _, message = metadata.cause_message.partition(": ") if metadata else ("", "", raised.message)
    functions = {frame.f_code.co_name for frame in passed}
    step = replicate.state.failed if "on_core" in functions else None
    if not step and "_maybe_symbolic_build" in functions and (feed := feeds.latest()):
        # Keras 3 first builds the model on one core's part of a batch.
        step = StepInfo("the model", feed.stack, (), channel.job.tpu.cores, feed=feed)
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
        operands=rejected[1] if rejected and rejected[0] in chain else (),
        unscoped_variables=variables.living_unscoped(),
        distributed=distributed,
    )
