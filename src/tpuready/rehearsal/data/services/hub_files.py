"""`hf_hub_download` and `snapshot_download`, where the program itself calls them."""

import functools
import os
import shutil
from typing import Any

from tpuready.guard import inside
from tpuready.rehearsal.data import files, places
from tpuready.rehearsal.data.places import Outside
from tpuready.rehearsal.failures import Unavailable
from tpuready.rehearsal.session import Session


def patch(session: Session, module: Any) -> None:
    """Patch the names that the package exports."""
    session.patcher.around(module, "hf_hub_download")(functools.partial(_file, session))
    session.patcher.around(module, "snapshot_download")(functools.partial(_snapshot, session))


def _address(repo_id: str, options: dict[str, Any]) -> str:
    return f"hf://datasets/{repo_id}" if options.get("repo_type") == "dataset" else f"hf://{repo_id}"


def _folder(session: Session, address: str, options: dict[str, Any]) -> str:
    in_scratch = os.path.join(session.part(Outside).scratch, address.removeprefix("hf://"))
    return os.fspath(options.get("local_dir") or inside.resolve(in_scratch))  # where native readers find it too


def _file(session: Session, download: Any, repo_id: str, filename: str, **options: Any) -> Any:
    address, name = _address(repo_id, options), "/".join(filter(None, (options.get("subfolder"), filename)))
    if not places.map_of(session, address):
        try:
            return download(repo_id, filename, **options)
        except OSError:
            if session.code.caller().owner != "user":
                raise
    target = os.path.join(_folder(session, address, options), name)
    advice = f"pass --map {address}=DIR or --allow-network"
    if not files.fetch(session, f"{address}/{name}", target, advice):
        raise Unavailable(f"it downloads {name} from {repo_id}, which cannot be made up; {advice}")
    return target


def _snapshot(session: Session, download: Any, repo_id: str, **options: Any) -> Any:
    address = _address(repo_id, options)
    if source := places.map_of(session, address):
        places.say_sample(session, source)
        if folder := options.get("local_dir"):
            return shutil.copytree(places.local(session, address), os.fspath(folder), dirs_exist_ok=True)
        return places.local(session, address)
    try:
        return download(repo_id, **options)
    except OSError:
        if session.code.caller().owner != "user":
            raise
    advice = f"pass --map {address}=DIR or --allow-network"
    places.say_made_up(session, f"{repo_id} was not downloaded, and what is read from it is made up", advice, "data")
    return places.promise(session, _folder(session, address, options), advice)
