"""Abstract weights in Keras 3's files, which get their shapes and types and none of their zeros."""

from typing import Any

from tpuready.rehearsal.abstract_arrays.pages import Pages
from tpuready.rehearsal.abstract_arrays.weights import LARGE_BYTES, Weights
from tpuready.rehearsal.frameworks.keras import internals
from tpuready.rehearsal.session import Session


def install(session: Session, keras: Any) -> None:
    import numpy as np

    pages, weights, around = session.part(Pages), session.part(Weights), session.patcher.around

    def is_abstract(value: Any) -> bool:
        return weights.are_abstract and pages.hold(
            internals.value_of(value) if isinstance(value, keras.Variable) else value
        )

    def write(original: Any, store: Any, key: str, value: Any) -> None:
        """An abstract weight is stored as no arrays of its shape."""
        original(store, key, np.zeros((0, *value.shape), value.dtype) if is_abstract(value) else value)

    around(internals.H5IOStore, "__setitem__")(write)
    around(internals.ShardedH5IOStore, "__setitem__")(write)

    @around(internals.H5IOStore, "__getitem__")
    def _(read: Any, store: Any, key: str) -> Any:
        if weights.are_abstract and key in store:
            stored = internals.stored_in(store)[key]
            dtype = np.dtype(stored.attrs.get("dtype", stored.dtype))
            if stored.ndim > 1 and stored.shape[0] == 0:
                return pages.zeros(stored.shape[1:], dtype)
            if stored.nbytes >= LARGE_BYTES:
                return pages.zeros(stored.shape, dtype)
        return read(store, key)

    @around(internals.Variable, "numpy")
    def _(copy: Any, variable: Any) -> Any:
        return pages.zeros(tuple(variable.shape), np.dtype(variable.dtype)) if is_abstract(variable) else copy(variable)
