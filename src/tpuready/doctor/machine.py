"""The packages and settings of a machine, read without importing a framework."""

import os
import sys
from contextlib import suppress
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tpuready import keras_settings
from tpuready.scan.packages import PACKAGES, Setup
from tpuready.train.training.machine import has_tpu_chips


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
        keras_backend=keras_settings.backend(),
        windows=sys.platform == "win32",
    )
