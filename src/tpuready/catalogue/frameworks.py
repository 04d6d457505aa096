"""The packages that count as frameworks, from data/frameworks.toml."""

import functools
import tomllib
from importlib import resources


@functools.cache
def packages() -> frozenset[str]:
    """Return their top-level names."""
    text = resources.files("tpuready.catalogue").joinpath("data", "frameworks.toml").read_text(encoding="utf-8")
    return frozenset(tomllib.loads(text)["packages"])
