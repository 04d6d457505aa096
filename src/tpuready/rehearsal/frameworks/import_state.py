"""What the frameworks read or start as they are imported, beside the environment variables."""

import sys
from typing import Any

from tpuready import keras_settings
from tpuready.records.warm_children import Import
from tpuready.rehearsal.frameworks.jax.devices.environment import Environment
from tpuready.rehearsal.session import Part, Session

_PLATFORM_VARIABLES = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")


class ImportState(Part):
    """Tells a warm child when an import cannot be made ahead of the program."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._keras_files = {keras_settings.read()}
        self._jax: Any = None
        self._jax_options: dict[str, Any] = {}

    def obstacle(self, order: Import) -> str | None:
        """Say why the import that was just made cannot serve any program."""
        if any(name in _PLATFORM_VARIABLES for name, _ in order.settings):
            return "the program chooses JAX's platform, and a report would name that line"
        self._keras_files.add(keras_settings.read())  # Keras writes its defaults where it finds no file
        self._jax = sys.modules.get("jax")
        for package, name in self._session.frameworks.items():
            if (internals := sys.modules.get(f"{__package__}.{package}.internals")) and internals.has_started():
                return f"importing {order.module} starts {name}"
        return None

    def settle(self) -> None:
        """Note the state that the imports have left, and forget the settings that were made for them."""
        self._session.part(Environment).written.clear()
        self._jax_options = self._options()

    def change(self) -> str | None:
        """Say what the program has changed since."""
        if self._options() != self._jax_options:
            return "the program sets one of JAX's options between its imports"
        if keras_settings.read() not in self._keras_files:
            return "keras.json has changed"
        return None

    def _options(self) -> dict[str, Any]:
        return dict(self._jax.config.values) if self._jax else {}
