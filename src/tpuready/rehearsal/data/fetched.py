"""Making up what a notebook's skipped shell lines would have fetched or unpacked."""

import contextlib
import functools
import os
import shutil
import sys
import tarfile
import zipfile

from tpuready.program.model import Skipped
from tpuready.records.location import Location
from tpuready.rehearsal.data import commands, places
from tpuready.rehearsal.data.commands import Effect
from tpuready.rehearsal.session import Session

_LARGEST_ARCHIVE = 2**28


def install(session: Session) -> None:
    @functools.cache
    def skipped() -> list[Skipped]:  # a child may be started before its program is known
        return list(session.job.program.skipped)

    def make_files_before(place: Location) -> None:
        pending = skipped()
        while pending and (pending[0].location.cell or 0, pending[0].location.line) < (place.cell or 0, place.line):
            command = pending.pop(0)
            for effect in commands.effects(command.text, vars(sys.modules["__main__"])):
                with contextlib.suppress(OSError):  # the program then finds that the file is missing
                    _bring_about(session, effect, f"run the command at {command.location} yourself")

    session.hooks.statement_begins.add(make_files_before)


def _bring_about(session: Session, effect: Effect, advice: str) -> None:
    from tpuready.rehearsal.data import files

    target = os.path.expanduser(effect.target)
    if effect.kind == "folder":
        places.make_folder(session, target)
    elif effect.kind == "file":
        if not os.path.exists(target):
            files.fetch(session, effect.source, target, f"{advice}, or {places.remedy(effect.source)}")
    elif effect.kind == "unpack" and os.path.isfile(effect.source):
        if places.is_made_up(session, effect.source):
            places.promise(session, target, advice)
        _unpack(session, effect.source, target)
    else:
        places.promise(session, target, advice)


def _unpack(session: Session, archive: str, folder: str) -> None:
    """Unpack a small archive that is here, be it real or made up."""
    if os.path.getsize(archive) > _LARGEST_ARCHIVE:
        return
    places.make_folder(session, folder)
    with contextlib.suppress(tarfile.TarError, zipfile.BadZipFile):
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, folder, "zip")
        elif hasattr(tarfile, "data_filter"):
            shutil.unpack_archive(archive, folder, "tar", filter="data")
