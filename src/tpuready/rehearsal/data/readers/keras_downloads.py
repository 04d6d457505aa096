"""Keras's `get_file`, which `keras.datasets` and `keras.applications` download through, and `load_weights`."""

import contextlib
import functools
import glob
import os
import urllib.parse
from pathlib import Path
from typing import Any

from tpuready.importhooks import after_import
from tpuready.rehearsal.data import files, places, resolve
from tpuready.rehearsal.failures import Unavailable
from tpuready.rehearsal.session import Session

_NO_WEIGHTS = b"made-up pretrained weights"


class _Restored:
    """What `load_weights` returns for a checkpoint: every assertion on it holds."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: self


def install(session: Session) -> None:
    """Patch each Keras as it loads."""
    for module in ("keras.src.utils.file_utils", "tf_keras.src.utils.data_utils"):
        after_import(module, functools.partial(_patch_get_file, session))
    for package in ("keras", "tf_keras"):
        after_import(package, functools.partial(_patch_load_weights, session))


def _patch_get_file(session: Session, module: Any) -> None:
    served: set[str] = set()

    @session.patcher.around(module, "urlretrieve", optional=True)
    def _(retrieve: Any, url: str, target: str, *args: Any, **kwargs: Any) -> Any:
        scheme = urllib.parse.urlsplit(url).scheme
        if not (scheme and places.map_of(session, url)):
            if scheme not in ("http", "https", "ftp"):
                return retrieve(url, target, *args, **kwargs)
            if session.job.allow_network:
                with contextlib.suppress(OSError):
                    return retrieve(url, target, *args, **kwargs)
        served.add(os.fspath(target))
        return _serve(session, url, target)

    @session.patcher.around(module, "validate_file", optional=True)
    def _(validate: Any, fpath: Any, *args: Any, **kwargs: Any) -> bool:
        """Neither a sample nor a made-up file has the real one's hash."""
        return os.fspath(fpath) in served or validate(fpath, *args, **kwargs)


def _serve(session: Session, url: str, target: str) -> None:
    name = files.name_in(url)
    advice = f"{places.remedy(url)} or --allow-network"
    if session.job.allow_network:
        advice = f"the download failed, so {places.remedy(url)}"
    if name.endswith((".h5", ".hdf5")) and not places.map_of(session, url):
        Path(target).write_bytes(_NO_WEIGHTS)
        places.say_made_up(session, f"random weights took the place of {name}", advice, "weights")
    elif not files.fetch(session, url, target, advice):
        raise Unavailable(f"it downloads {url}, which cannot be made up; {advice}")


def _patch_load_weights(session: Session, keras: Any) -> None:
    @session.patcher.around(keras.Model, "load_weights")
    def _(load: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        given = args[0] if args else kwargs.get("filepath")
        path = os.fspath(given) if isinstance(given, str | os.PathLike) else ""
        file = Path(places.local(session, path))
        if file.is_file() and file.stat().st_size == len(_NO_WEIGHTS) and file.read_bytes() == _NO_WEIGHTS:
            return None
        # A TensorFlow checkpoint is a prefix of its files' names.
        is_outside = places.root_of(path) and not resolve.exists(glob.escape(str(file)) + ".*")
        if is_outside and resolve.is_made_up(session, path):
            places.say_made_up(session, f"random weights took the place of {path}", places.remedy(path), "weights")
            return _Restored()
        return load(model, *args, **kwargs)
