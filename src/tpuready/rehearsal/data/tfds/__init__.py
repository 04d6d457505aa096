"""Made-up data for the common sets of TensorFlow Datasets, whether or not that package is installed."""

import importlib

from tpuready.importhooks import after_import
from tpuready.rehearsal.session import Session


def install(session: Session) -> None:
    """Patch the real package when the program imports it."""
    after_import(
        "tensorflow_datasets", lambda module: importlib.import_module(f"{__name__}.api").patch(session, module)
    )
