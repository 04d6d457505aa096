"""The names under which a program can reach Keras."""

KERAS_PACKAGES = ("tensorflow.keras", "tensorflow.compat.v1.keras", "tensorflow.compat.v2.keras", "tf_keras")
"""The import names that stand for the whole of `keras`."""

KERAS_ALIASES = {
    **dict.fromkeys(KERAS_PACKAGES, "keras"),
    "tensorflow.initializers": "keras.initializers",
    "tensorflow.losses": "keras.losses",
    "tensorflow.metrics": "keras.metrics",
    "tensorflow.optimizers": "keras.optimizers",
}
"""Each other name for Keras or for one of its modules, with the plain name."""


def as_keras(name: str) -> str:
    """Spell a dotted name with plain `keras`: `tensorflow.losses.Huber` gives `keras.losses.Huber`.

    A name that does not lead to Keras is returned as it is.
    """
    for alias, plain in KERAS_ALIASES.items():
        if name == alias or name.startswith(f"{alias}."):
            return plain + name.removeprefix(alias)
    return name
