"""The kinds of guard, strongest first, and what the user is told when a weaker one is in use."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from tpuready.records.errors import UsageError

KINDS = ("namespaces", "landlock", "redirect", "copy")

_LINUX_ONLY = ("namespaces", "landlock")
_NEEDS = {"namespaces": "namespaces", "landlock": "Landlock", "redirect": "symbolic links"}
_VIEW = "The program runs in a scratch view of its folder, and can start Python but no other program."
_REDIRECTS = (
    "Writes by Python, TensorFlow, Orbax, h5py, SQLite and OpenCV are redirected, but other native code could still "
    "change your files or use the network."
)
_LIMITS = {
    "landlock": f"{_VIEW} Landlock denies a write by native code that tpuready does not know.",
    "redirect": f"{_VIEW} {_REDIRECTS}",
    "copy": f"{_VIEW} {_REDIRECTS} Such code may also fail to read a large file in a folder that the program changes.",
}
# A setting below /proc/sys, and the value with which it forbids what the first kind needs.
_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": "1",
    "kernel.unprivileged_userns_clone": "0",
    "user.max_user_namespaces": "0",
}


def candidates() -> list[str]:
    """List the kinds to try."""
    forced = os.environ.get("TPUREADY_GUARD")
    if forced and forced not in KINDS:
        raise UsageError(f"TPUREADY_GUARD is {forced!r}; it must be one of {', '.join(KINDS)}")
    return [kind for kind in ([forced] if forced else KINDS) if sys.platform == "linux" or kind not in _LINUX_ONLY]


def limit(kind: str, failures: Mapping[str, str], settings: Path = Path("/proc/sys")) -> str | None:
    """Say why this kind is in use and what it cannot do, given why each stronger one failed; None for the first."""
    if kind == KINDS[0]:
        return None
    reasons = [f"{_NEEDS[failed]} could not be used ({reason})" for failed, reason in failures.items()]
    if os.environ.get("TPUREADY_GUARD"):
        reasons.append("TPUREADY_GUARD asks for it")
    elif sys.platform != "linux":
        reasons.insert(0, "namespaces and Landlock exist only on Linux")
    advice = _forbidding(settings) if "namespaces" in failures else ""
    if sys.platform == "win32" and "redirect" in failures:
        advice = " Developer Mode allows symbolic links."
    return f"The weaker guard `{kind}` is in use, because {' and '.join(reasons)}.{advice} {_LIMITS[kind]}"


def _forbidding(settings: Path) -> str:
    for name, value in _SWITCHES.items():
        with contextlib.suppress(OSError):
            if settings.joinpath(*name.split(".")).read_text().strip() == value:
                return f" The setting {name}={value} forbids namespaces; an administrator can change it with sysctl."
    return ""
