"""The kinds of guard, strongest first, and what the user is told when a weaker one is in use or none will do."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from tpuready.records.errors import UsageError

KINDS = ("namespaces", "landlock", "redirect")
CONSENT = "TPUREADY_UNSAFE_GUARD"

_LINUX_ONLY = ("namespaces", "landlock")
_NEEDS = {"namespaces": "namespaces", "landlock": "Landlock", "redirect": "symbolic links"}
_VIEW = "The program runs in a scratch view of its folder, and can start Python but no other program."
_RISK = "native code that tpuready does not redirect can change your files or use the network"
_LIMITS = {
    "landlock": f"{_VIEW} The kernel denies any write outside that view.",
    "redirect": f"{_VIEW} Common libraries write to that view, but {_RISK}.",
}
_WAYS_ON = {
    "linux": "Run it where user namespaces are allowed, or on Linux 6.2 or later with Landlock.",
    "darwin": "Run it in a Linux container or virtual machine.",
    "win32": "Run it in WSL 2.",
}
# A setting below /proc/sys, and the value with which it forbids what the first kind needs.
_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": "1",
    "kernel.unprivileged_userns_clone": "0",
    "user.max_user_namespaces": "0",
}


def candidates() -> list[str]:
    """List the kinds to try. The last has no help from the kernel, so it needs the user's consent."""
    forced = os.environ.get("TPUREADY_GUARD")
    if forced and forced not in KINDS:
        raise UsageError(f"TPUREADY_GUARD is {forced!r}; it must be one of {', '.join(KINDS)}")
    wanted = [forced] if forced else KINDS
    return [kind for kind in wanted if (sys.platform == "linux" if kind in _LINUX_ONLY else _has_consent())]


def limit(kind: str, failures: Mapping[str, str], settings: Path = Path("/proc/sys")) -> str | None:
    """Say why this kind is in use and what it cannot do, given why each stronger one failed; None for the first."""
    if kind == KINDS[0]:
        return None
    return f"The weaker guard `{kind}` is in use, because {_reasons(failures, settings)} {_LIMITS[kind]}"


def refusal(failures: Mapping[str, str], settings: Path = Path("/proc/sys")) -> str:
    """Say why no check can start, and how to go on."""
    ways = ["Unset TPUREADY_GUARD." if os.environ.get("TPUREADY_GUARD") else _WAYS_ON.get(sys.platform, "Use Linux.")]
    if not _has_consent():
        ways.append(f"Or, for a program that you trust, set {CONSENT}=1 and accept that {_RISK}.")
    elif sys.platform == "win32":
        ways.append("Or turn on Developer Mode, which allows symbolic links.")
    return f"cannot set up the guard that protects your files: {_reasons(failures, settings)} {' '.join(ways)}"


def _has_consent() -> bool:
    return os.environ.get(CONSENT) == "1"


def _reasons(failures: Mapping[str, str], settings: Path) -> str:
    reasons = [f"{_NEEDS[failed]} could not be used ({reason})" for failed, reason in failures.items()]
    if forced := os.environ.get("TPUREADY_GUARD"):
        reasons.insert(0, f"TPUREADY_GUARD asks for `{forced}`")
    if sys.platform != "linux":
        reasons.insert(0, "namespaces and Landlock exist only on Linux")
    return f"{' and '.join(reasons)}.{_forbidding(settings) if 'namespaces' in failures else ''}"


def _forbidding(settings: Path) -> str:
    for name, value in _SWITCHES.items():
        with contextlib.suppress(OSError):
            if settings.joinpath(*name.split(".")).read_text().strip() == value:
                return f" The setting {name}={value} forbids namespaces; an administrator can change it with sysctl."
    return ""
