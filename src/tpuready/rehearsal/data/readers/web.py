"""Downloads through `requests` and `urllib`, which a `--map` or a made-up file answers."""

import email.message
import functools
import io
import os
import urllib.parse
from pathlib import Path
from typing import Any

from tpuready.importhooks import after_import
from tpuready.rehearsal.data import files, places, resolve
from tpuready.rehearsal.session import Session

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def install(session: Session) -> None:
    after_import("urllib.request", functools.partial(_patch_urllib, session))
    after_import("requests.adapters", functools.partial(_patch_requests, session))


def _download(session: Session, url: str, target: str | None = None) -> str | None:
    """Return the file that answers a request, or None if the request is to take its course."""
    parts = urllib.parse.urlsplit(url)
    if parts.scheme not in ("http", "https"):
        return None
    is_left_alone = parts.hostname in _THIS_MACHINE or not resolve.is_asked_by_program(session, url)
    if (session.job.allow_network or is_left_alone) and not places.map_of(session, url):
        return None
    target = target or places.writable(session, files.name_in(url) or "download")
    if files.fetch(session, url, target, f"{places.remedy(url)} or --allow-network"):
        return target
    resolve.resolve(session, url, can_make=False)
    return None


def _patch_urllib(session: Session, module: Any) -> None:
    @session.patcher.around(module, "urlretrieve")
    def _(retrieve: Any, url: Any, filename: Any = None, *args: Any, **kwargs: Any) -> Any:
        if filename is not None and _download(session, str(url), os.fspath(filename)):
            return filename, email.message.Message()
        return retrieve(url, filename, *args, **kwargs)

    @session.patcher.around(module, "urlopen")
    def _(urlopen: Any, url: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
        address = getattr(url, "full_url", url)
        if (data or getattr(url, "data", None)) or not (path := _download(session, str(address))):
            return urlopen(url, data, *args, **kwargs)
        headers = email.message.Message()
        headers["Content-Length"] = str(os.path.getsize(path))
        return module.addinfourl(io.BytesIO(Path(path).read_bytes()), headers, address, 200)


def _patch_requests(session: Session, module: Any) -> None:
    @session.patcher.around(module.HTTPAdapter, "send")
    def _(send: Any, adapter: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if request.method != "GET" or not (path := _download(session, request.url)):
            return send(adapter, request, *args, **kwargs)
        from urllib3 import HTTPResponse

        body, headers = io.BytesIO(Path(path).read_bytes()), {"Content-Length": str(os.path.getsize(path))}
        return adapter.build_response(request, HTTPResponse(body, headers, status=200, preload_content=False))
