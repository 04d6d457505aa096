"""Telling which data set each distributed data set comes from."""

from typing import Any

from tpuready.records.observations import Feed
from tpuready.rehearsal.frameworks.tensorflow import internals
from tpuready.rehearsal.frameworks.tensorflow.tracing import sites
from tpuready.rehearsal.frameworks.tfdata.feeds import Feeds
from tpuready.rehearsal.frameworks.tfdata.python_calls import PythonCalls
from tpuready.rehearsal.session import Session

_FEED = "_tpuready_feed"


def install(session: Session) -> None:
    """Describe the data sets that reach the strategy."""
    feeds, around = session.part(Feeds), session.patcher.around
    feeds.install(lambda op: sites.of(op).location)

    @around(*internals.DISTRIBUTE_DATASET)
    def _(distribute: Any, extended: Any, dataset: Any, options: Any) -> Any:
        session.part(PythonCalls).examine(dataset)
        feed = feeds.remember(dataset)
        distributed = distribute(extended, dataset, options)
        setattr(distributed, _FEED, feed)
        return distributed

    @around(*internals.DISTRIBUTE_FUNCTION)
    def _(distribute: Any, extended: Any, make: Any, options: Any) -> Any:
        def made(context: Any) -> Any:
            dataset = make(context)
            session.part(PythonCalls).examine(dataset)
            feeds.remember(dataset, "batch")
            return dataset

        distributed = distribute(extended, made, options)
        setattr(distributed, _FEED, feeds.latest())
        return distributed


def of(distributed: Any) -> Feed | None:
    """Return the description of a distributed data set."""
    return getattr(distributed, _FEED, None)
