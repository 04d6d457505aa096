"""Telling which data set each distributed data set comes from."""

from typing import Any

from tensorflow.python.distribute import input_lib, tpu_strategy

from tpuready.records.observations import Feed
from tpuready.rehearsal.frameworks.tensorflow import sites
from tpuready.rehearsal.frameworks.tfdata.feeds import Feeds
from tpuready.rehearsal.session import Session

_FEED = "_tpuready_feed"


def install(session: Session) -> None:
    """Describe the data sets that reach the strategy."""
    feeds, around = session.part(Feeds), session.patcher.around
    feeds.install(lambda op: sites.of(op).location)

    @around(tpu_strategy.TPUExtended, "_experimental_distribute_dataset")
    def _(distribute: Any, extended: Any, dataset: Any, options: Any) -> Any:
        feed = feeds.remember(dataset)
        distributed = distribute(extended, dataset, options)
        setattr(distributed, _FEED, feed)
        return distributed

    @around(tpu_strategy.TPUExtended, "_distribute_datasets_from_function")
    def _(distribute: Any, extended: Any, make: Any, options: Any) -> Any:
        def made(context: Any) -> Any:
            dataset = make(context)
            feeds.remember(dataset, "batch")
            return dataset

        distributed = distribute(extended, made, options)
        setattr(distributed, _FEED, feeds.latest())
        return distributed

    def iterate(original: Any, distributed: Any) -> Any:
        if (feed := of(distributed)) is not None:
            feeds.iterated(feed)
        return original(distributed)

    around(input_lib.DistributedDataset, "__iter__")(iterate)
    around(input_lib.DistributedDatasetsFromFunction, "__iter__")(iterate)


def of(distributed: Any) -> Feed | None:
    """Return the description of a distributed data set."""
    return getattr(distributed, _FEED, None)
