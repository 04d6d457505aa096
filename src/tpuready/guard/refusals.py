"""Tell the failures that the guard caused from the program's own."""

import errno
import re
import socket
import subprocess
from collections.abc import Iterator

from tpuready.guard import notes
from tpuready.guard.config import State

_ELSEWHERE = "run the check on Linux with user namespaces enabled"
NETWORK = "The check runs without a network; pass --allow-network, or serve the data from a local folder with --map."
SUBPROCESS = f"Without namespaces the check lets the program start Python, but no other program; {_ELSEWHERE}."
BUCKET = "Without namespaces the check does not let TensorFlow open remote paths; serve a local sample with --map."
WRITE = f"The check denied a write that it could not redirect to its scratch folder; {_ELSEWHERE}."
UNMIRRORED = (
    "The check could not make a scratch copy of a file or folder that the program changes (a mount point, a large "
    "file beside one, or one with another owner or group); have the program write to a new folder of your own."
)

# TensorFlow is handed remote paths under this scheme, which it cannot open and names in its error.
REFUSED_SCHEME = "tpuready.refused."

# Native libraries and download helpers keep only the text of the error.
_OFFLINE = re.compile(
    r"Network is unreachable|Connection refused|Temporary failure in name resolution|Name or service not known"
    r"|Could(n't| not) resolve|Couldn't connect to server|Cannot assign requested address"
)
_NOT_COPIED = re.compile(
    r"Read-only file system|Invalid cross-device link|Device or resource busy|Value too large for defined data type"
)
_DENIED = re.compile(r"Permission denied|readonly database|unable to open database|[Nn]o write intent")
_DOWNLOADERS = re.compile(r"\b(curl|wget|pip3?|git|gsutil|gcloud|gdown|kaggle|apt|apt-get)\b")


class Refused(PermissionError):
    """The guard does not allow this; an OSError, which libraries that probe the system already expect."""


def refuse(sentence: str, subject: object = None) -> Refused:
    """Build the exception for one of this module's sentences."""
    return Refused(errno.EPERM, sentence) if subject is None else Refused(errno.EPERM, sentence, subject)


def explain(error: BaseException, state: State) -> str | None:
    """Say what the guard refused, if that is this exception or led to it."""
    for cause in chain(error):
        text = text_of(cause)
        for sentence in (NETWORK, SUBPROCESS, BUCKET, WRITE):
            if sentence in text:
                return sentence
        if REFUSED_SCHEME in text:
            return BUCKET
        if not state.allow_network and _needed_network(cause):
            return NETWORK
        if state.kind != "redirect" and not state.allow_network and _OFFLINE.search(text):
            return NETWORK
        if state.kind == "namespaces" and _NOT_COPIED.search(text):
            return UNMIRRORED
        if state.kind == "landlock" and _DENIED.search(text):
            return WRITE
        if isinstance(cause, subprocess.CalledProcessError) and (said := notes.read(state.scratch, notes.REFUSALS)):
            return said[-1]
    return None


def text_of(error: BaseException) -> str:
    """Give an exception's message, and for a failed subprocess what it printed."""
    try:
        return f"{error} {error.stderr!r}" if isinstance(error, subprocess.CalledProcessError) else str(error)
    except Exception:
        return ""


def _needed_network(error: BaseException) -> bool:
    if isinstance(error, subprocess.CalledProcessError):
        return _DOWNLOADERS.search(str(error.cmd)) is not None
    return isinstance(error, socket.gaierror)


def chain(error: BaseException) -> Iterator[BaseException]:
    """Yield an exception, those that led to it and those that it wraps."""
    seen = [error]
    for link in seen:
        yield link
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for inner in (link.__cause__, link.__context__, *link.args, *members):
            if isinstance(inner, BaseException) and not any(inner is known for known in seen):
                seen.append(inner)
