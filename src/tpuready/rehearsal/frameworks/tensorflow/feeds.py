"""Describing the data sets that the program distributes."""

from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.distribute import input_lib, tpu_strategy

from tpuready.records.findings import Stage, TensorInfo
from tpuready.records.observations import Feed
from tpuready.rehearsal import channel, frames
from tpuready.rehearsal.frameworks.keras.layers import info_of
from tpuready.rehearsal.frameworks.tensorflow import origins
from tpuready.rehearsal.patching import around, contained

_FEED = "_tpuready_feed"
_MOST_REMEMBERED = 8
_recent: dict[Feed, tuple[Stage, ...]] = {}
"""The feeds, with the one that was last made or iterated at the end."""


def install() -> None:
    """Remember the line of every data set, and describe those that reach the strategy."""

    @around(dataset_ops.DatasetV2, "__init__")
    def _(initialize: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
        initialize(dataset, *args, **kwargs)
        vars(dataset)[origins.SITE] = frames.here()

    @around(tpu_strategy.TPUExtended, "_experimental_distribute_dataset")
    def _(distribute: Any, extended: Any, dataset: Any, options: Any) -> Any:
        feed = remember(dataset, "global batch")
        distributed = distribute(extended, dataset, options)
        setattr(distributed, _FEED, feed)
        return distributed

    @around(tpu_strategy.TPUExtended, "_distribute_datasets_from_function")
    def _(distribute: Any, extended: Any, make: Any, options: Any) -> Any:
        def made(context: Any) -> Any:
            dataset = make(context)
            remember(dataset, "batch")
            return dataset

        distributed = distribute(extended, made, options)
        setattr(distributed, _FEED, latest())
        return distributed

    def iterate(original: Any, distributed: Any) -> Any:
        if (feed := of(distributed)) is not None:
            _recent[feed] = _recent.pop(feed, ())
        return original(distributed)

    around(input_lib.DistributedDataset, "__iter__")(iterate)
    around(input_lib.DistributedDatasetsFromFunction, "__iter__")(iterate)


def remember(dataset: Any, batch_name: str) -> Feed | None:
    """Describe a data set that is about to feed steps."""
    if not isinstance(dataset, tf.data.Dataset):
        return None
    with contained():
        chain = list(origins.chain(dataset))
        batching = next(filter(origins.is_batching, chain), None)
        size = tf.get_static_value(getattr(batching, "_batch_size", None))
        feed = Feed(
            origins.leaves(dataset),
            frames.stack(),
            source=next(filter(None, map(origins.site_of, reversed(chain))), None),
            batch_site=origins.site_of(batching),
            batch_size=int(size) if size is not None and batch_name == "global batch" else None,
        )
        _recent.pop(feed, None)
        _recent[feed] = _stages(chain, batch_name) if channel.job.shapes else ()
        if len(_recent) > _MOST_REMEMBERED:
            del _recent[next(iter(_recent))]
        return feed
    return None


def _stages(chain: list[Any], batch_name: str) -> tuple[Stage, ...]:
    def tensors(dataset: Any) -> tuple[TensorInfo, ...]:
        return tuple(info_of(spec) for spec in tf.nest.flatten(dataset.element_spec) if hasattr(spec, "dtype"))

    stages: list[Stage] = []
    for dataset in reversed(chain):
        kind, site = type(dataset).__name__.strip("_").removesuffix("Dataset"), origins.site_of(dataset)
        # Keras makes data sets of its own from arrays, and the user's last line then stands for all of them.
        if site != frames.here() and tensors(dataset) and not (stages and stages[-1].tensors == tensors(dataset)):
            stages.append(Stage("", f"data set ({kind})", tensors(dataset), site))
    return (*stages, Stage("", batch_name, tensors(chain[0]), origins.site_of(chain[0])))


def of(distributed: Any) -> Feed | None:
    """Return the description of a distributed data set."""
    return getattr(distributed, _FEED, None)


def latest() -> Feed | None:
    """Return the feed that was last made or iterated."""
    return next(reversed(_recent), None)


def feeding(inputs: tuple[TensorInfo, ...]) -> Feed | None:
    """Return the latest feed that has tensors like these, or else the latest."""

    def example(info: TensorInfo) -> tuple[Any, str]:
        return info.shape and info.shape[1:], info.dtype

    wanted = set(map(example, inputs))
    alike = (feed for feed in reversed(_recent) if {example(leaf.info) for leaf in feed.leaves} <= wanted)
    return next(alike, latest())


def stages_of(feed: Feed | None) -> tuple[Stage, ...]:
    """Return the stages of a feed's pipeline."""
    return _recent.get(feed, ()) if feed else ()
