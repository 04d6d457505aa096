"""A copy-on-write mirror of the whole file system, built inside a private mount namespace."""

import contextlib
import itertools
import os
import shutil
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence

from tpuready.guard import linux
from tpuready.guard.config import IN_MEMORY
from tpuready.guard.paths import below, within

assert sys.platform == "linux"

_KERNEL_FILE_SYSTEMS = {"autofs", "binfmt_misc", "cgroup", "cgroup2", "devpts", "devtmpfs", "nsfs", "proc", "sysfs"}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# Only the machine's root may use the first, which renames folders and files without copying them.
_OVERLAY_OPTIONS = ("redirect_dir=on,metacopy=on", "redirect_dir=on", "userxattr")
_MOST_ENTRIES_TO_SPLIT = 500
_FOLDERS_TO_SEARCH = 100
_BYTES_TO_COPY = 64 << 20


def enter(scratch: str, folder: str, places: Sequence[str], maps: Mapping[str, str]) -> None:
    """Make a mirror this process's root; `places` are the folders in which writes are most likely."""
    linux.call("unshare", linux.CLONE_NEWNS)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_PRIVATE)
    mirror = _Mirror(scratch, [folder, *_shared_folders(folder), *places, *maps.values(), *maps])
    mirror.build()
    if os.statvfs(mirror.root + folder).f_flag & os.ST_RDONLY:
        raise OSError(f"no overlay can be mounted on {folder}")
    os.chroot(mirror.root)
    # All sources are opened first, because one map may cover the source of another.
    with contextlib.ExitStack() as stack:
        sources = {target: stack.enter_context(_handle(source)) for target, source in maps.items()}
        for target in sorted(sources):
            os.makedirs(target, exist_ok=True)
            linux.mount(sources[target], target, flags=linux.MS_BIND | linux.MS_REC)
    os.chdir(folder)


def _shared_folders(top: str) -> list[str]:
    """List the nearest subfolders that belong to another user or group, as in a team's project."""
    folders, shared, mine = [top], [], (os.geteuid(), os.getegid())
    for folder in itertools.islice(folders, _FOLDERS_TO_SEARCH):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in itertools.islice(entries, _FOLDERS_TO_SEARCH):
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    folders.append(entry.path)
                    if (entry.stat().st_uid, entry.stat().st_gid) != mine and os.access(entry, os.W_OK):
                        shared.append(entry.path)
    return shared[:_FOLDERS_TO_SEARCH]


@contextlib.contextmanager
def _handle(path: str) -> Iterator[str]:
    """Name a path without the commas, colons and backslashes that mount options cannot hold."""
    descriptor = os.open(path, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


class _Mirror:
    def __init__(self, scratch: str, places: Sequence[str]) -> None:
        self.root = f"{scratch}/root"
        self._scratch = scratch
        self._places = [*places, os.path.dirname(scratch)]
        self._mounts = linux.mount_table()
        self._numbers = itertools.count()
        self._options = ""
        self._bytes_left = _BYTES_TO_COPY

    def build(self) -> None:
        if not self._takes_writes():
            # A container's disk is often an overlay itself, which cannot hold the writes of another.
            os.mkdir(os.path.join(self._scratch, IN_MEMORY))
            linux.mount("tmpfs", self._scratch, "tmpfs", options="mode=700")
            if not self._takes_writes():
                raise OSError("the kernel refuses to mount an overlay")
        os.mkdir(self.root)
        self._mirror_folder("/")

    def _takes_writes(self) -> bool:
        """Find the overlay options that work here, trying them on an empty folder."""
        for options in _OVERLAY_OPTIONS:
            trial = self._new_layer()
            os.makedirs(f"{trial}/lower/gone")
            with contextlib.suppress(OSError):
                self._mount_overlay(f"{trial}/lower", f"{trial}/lower", trial, options)
                # These need whiteouts and extended attributes, whose absence the mount itself tolerates.
                os.rmdir(f"{trial}/lower/gone")
                os.mkdir(f"{trial}/lower/gone")
                self._options = options
                return True
        return False

    def _mirror_folder(self, path: str) -> None:
        if path == "/proc":
            self._mount_proc()
        elif path == "/dev":
            self._mount_devices()
        elif self._mounts.get(path) in _KERNEL_FILE_SYSTEMS:
            self._bind_read_only(path)
            self._mirror_outermost(path, self._places)
        elif self._overlay(path):
            self._mirror_outermost(path, [*self._mounts, "/dev", "/proc"])
        elif not self._split(path):
            self._bind_read_only(path)
            ways = (os.path.relpath(place, path).partition("/")[0] for place in self._places if below(place, path))
            self._mirror_outermost(path, [os.path.join(path, name) for name in ways])

    def _mirror_outermost(self, path: str, candidates: Sequence[str]) -> None:
        inner = {candidate for candidate in candidates if below(candidate, path)}
        for candidate in sorted(inner):
            if any(below(candidate, other) for other in inner) or not os.path.exists(self.root + candidate):
                continue
            if os.path.isdir(candidate):
                self._mirror_folder(candidate)
            elif os.path.isfile(candidate):
                os.unlink(self.root + candidate)
                self._mirror_file(candidate)

    def _overlay(self, path: str) -> bool:
        layer = self._new_layer()
        try:
            self._prepare_upper(path, f"{layer}/upper")
            self._mount_overlay(path, self.root + path, layer, self._options)
        except OSError:
            return False
        return True

    def _new_layer(self) -> str:
        layer = f"{self._scratch}/{next(self._numbers)}"
        os.makedirs(f"{layer}/upper")
        os.mkdir(f"{layer}/work")
        return layer

    def _prepare_upper(self, path: str, upper: str) -> None:
        """Create the way to each likely place, since a user namespace cannot copy up other people's folders."""
        _copy_mode(path, upper)
        for place in self._places:
            real, copy = path, upper
            for name in os.path.relpath(place, path).split("/") if below(place, path) else ():
                real, copy = os.path.join(real, name), os.path.join(copy, name)
                if not os.path.isdir(real):
                    break
                os.makedirs(copy, exist_ok=True)
                _copy_mode(real, copy)
        if below(self._scratch, path):
            # A whiteout, so that a program that walks or empties the temporary folder does not meet the scratch.
            os.mknod(os.path.join(upper, os.path.relpath(self._scratch, path)), stat.S_IFCHR, 0)

    def _mount_overlay(self, lower: str, target: str, layer: str, options: str) -> None:
        with _handle(lower) as low, _handle(f"{layer}/upper") as upper, _handle(f"{layer}/work") as work:
            # Without `volatile`, each unmount would flush the whole disk.
            layers = f"lowerdir={low},upperdir={upper},workdir={work},index=off,volatile"
            linux.mount("overlay", target, "overlay", options=f"{layers},{options}")

    def _split(self, path: str) -> bool:
        """Mirror a folder entry by entry, since a user namespace cannot overlay one with mounts below it."""
        if not any(below(point, path) for point in self._mounts):
            return False
        try:
            entries = list(os.scandir(path))
        except OSError:
            return False
        if len(entries) > _MOST_ENTRIES_TO_SPLIT and path != "/":
            return False
        if path == "/":
            # Tools such as df expect the root to be a mount point.
            linux.mount(self.root, self.root, flags=linux.MS_BIND)
        elif os.listdir(self.root + path):  # the real entries show through a read-only folder above
            linux.mount(f"{self._new_layer()}/upper", self.root + path, flags=linux.MS_BIND)
        for entry in entries:
            if entry.is_symlink():
                with contextlib.suppress(FileNotFoundError):
                    os.symlink(os.readlink(entry.path), self.root + entry.path)
            elif entry.is_file():
                with contextlib.suppress(FileNotFoundError):
                    self._mirror_file(entry.path)
            elif entry.is_dir() and not within(entry.path, self._scratch):
                os.mkdir(self.root + entry.path)
                if os.access(entry.path, os.X_OK):
                    self._mirror_folder(entry.path)
        return True

    def _mirror_file(self, path: str) -> None:
        """An overlay cannot cover a single file, so it is copied, or read-only where it is too large."""
        if not os.access(path, os.R_OK):
            return
        size = os.stat(path).st_size
        if size <= self._bytes_left and os.access(path, os.W_OK):
            self._bytes_left -= size
            shutil.copy2(path, self.root + path)
        else:
            os.mknod(self.root + path)
            self._bind_read_only(path)

    def _bind_read_only(self, path: str) -> None:
        try:
            linux.mount(path, self.root + path, flags=linux.MS_BIND | linux.MS_REC)
        except OSError:
            return  # It stays empty, which is safe; failing to make it read-only would not be.
        linux.make_read_only(self.root + path)

    def _mount_proc(self) -> None:
        linux.mount("proc", f"{self.root}/proc", "proc", linux.MS_RDONLY | linux.MS_NOSUID_NODEV_NOEXEC)

    def _mount_devices(self) -> None:
        """Offer harmless devices only: no disks, and no accelerator that a real job may be using."""
        devices = f"{self.root}/dev"
        linux.mount("tmpfs", devices, "tmpfs", options="mode=755,size=1m")
        for name in _DEVICES:
            if os.path.exists(f"/dev/{name}"):
                os.mknod(f"{devices}/{name}")
                self._bind_read_only(f"/dev/{name}")
        links = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}
        for name, target in links.items():
            os.symlink(target, f"{devices}/{name}")
        os.mkdir(f"{devices}/pts")
        with contextlib.suppress(OSError):
            linux.mount("devpts", f"{devices}/pts", "devpts", options="newinstance,ptmxmode=666")
        os.mkdir(f"{devices}/shm")
        if os.path.isdir("/dev/shm"):
            self._mirror_folder("/dev/shm")


def _copy_mode(real: str, copy: str) -> None:
    os.chmod(copy, stat.S_IMODE(os.stat(real).st_mode) | stat.S_IRWXU)
