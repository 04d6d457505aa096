"""Showing a child that has waited inside its guard the files as they are now."""

import contextlib
import os
from collections.abc import Collection, Mapping

from tpuready.guard import linux, trees
from tpuready.guard.paths import below, within
from tpuready.guard.view.files import View


def rebuild(view: View, folder: str, maps: Mapping[str, str]) -> None:
    """Lay a view out anew. It keeps its temporary files, which the child's imports may have made."""
    aside = os.path.join(view.scratch, "temporary")
    os.rename(view.temporary, aside)
    trees.remove(view.root)
    view.create(folder, maps)
    trees.remove(view.temporary)
    os.rename(aside, view.temporary)


def frozen_state(places: Collection[str]) -> set[object]:
    """Describe what a mirror that is built now will not follow, in and around some folders.

    An overlay shows the present state of each file that was not yet looked at through it. But it keeps the folders
    that lead to the places, and a folder with a mount below it may have been copied.
    """
    state: set[object] = {(place, os.stat(place).st_ino) for place in places if os.path.isdir(place)}
    mounts = linux.mount_table()
    state.update(mounts)
    for holder in _holders(mounts):
        if any(within(holder, place) or below(place, holder) for place in places):
            with contextlib.suppress(OSError), os.scandir(holder) as entries:
                state.update(_described(entry) for entry in entries if not entry.name.startswith((".", "tpuready-")))
    return state


def _holders(mounts: Collection[str]) -> set[str]:
    holders = set()
    for point in mounts:
        while point != "/":
            holders.add(point := os.path.dirname(point))
    return holders


def _described(entry: os.DirEntry[str]) -> tuple[object, ...]:
    status = entry.stat(follow_symlinks=False)
    if entry.is_dir(follow_symlinks=False):
        return entry.path, status.st_ino
    return entry.path, status.st_ino, status.st_size, status.st_mtime_ns
