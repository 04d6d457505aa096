"""The packages and settings of a machine, read without importing a framework."""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tpuready.train.training.machine import has_tpu_chips

TENSORFLOWS = ("tensorflow-tpu", "tensorflow", "tensorflow-cpu", "tf-nightly")
PACKAGES = (*TENSORFLOWS, "keras", "tf-keras", "jax", "jaxlib", "libtpu", "libtpu-nightly")


@dataclass(frozen=True)
class Setup:
    """Packages by normalised name, and what else decides whether they work."""

    versions: Mapping[str, Version]
    asks: Mapping[tuple[str, str], SpecifierSet] = field(default_factory=dict)
    """What the first package requires of the second, for use on a TPU."""
    complete: bool = True
    """False if packages that are not listed may be there all the same."""
    has_tpu: bool = False
    legacy_keras: bool = False
    keras_backend: str | None = None
    windows: bool = False
    """Commands are for Windows's Command Prompt."""

    @property
    def tensorflow(self) -> str | None:
        """The name of the distribution that provides TensorFlow."""
        return next((name for name in TENSORFLOWS if name in self.versions), None)

    def lacks(self, package: str) -> bool:
        """Say whether the package is known to be absent."""
        return self.complete and package not in self.versions


def this_machine() -> Setup:
    """Read the running interpreter's packages and settings."""
    versions: dict[str, Version] = {}
    asks: dict[tuple[str, str], SpecifierSet] = {}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError, InvalidVersion):
            fields = metadata.metadata(name)
            versions[name] = Version(next(iter(fields.get_all("Version") or ()), ""))
            for line in fields.get_all("Requires-Dist") or ():
                with suppress(InvalidRequirement):
                    needed = Requirement(line)
                    # JAX's `tpu` extra also narrows jaxlib, which it does not insist on when it is imported.
                    extra = "tpu" if needed.name == "libtpu" else ""
                    if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                        asks[name, needed.name] = needed.specifier
    legacy = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
    return Setup(
        versions,
        asks,
        has_tpu=has_tpu_chips(),
        legacy_keras=legacy,
        keras_backend=_keras_backend(),
        windows=sys.platform == "win32",
    )


def _keras_backend() -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings = Path(os.environ.get("KERAS_HOME", os.path.expanduser("~/.keras")), "keras.json")
        return os.environ.get("KERAS_BACKEND") or str(json.loads(settings.read_bytes())["backend"])
    return "tensorflow"
