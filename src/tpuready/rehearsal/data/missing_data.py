"""Failures that come from data which this machine lacks, each with the `--map` that would serve it."""

import ast
import functools
import os
import re
from dataclasses import replace

from tpuready.guard import refusals
from tpuready.program.model import Skipped
from tpuready.records.failures import Raised
from tpuready.records.gaps import GapCode
from tpuready.records.observations import Gap
from tpuready.rehearsal.data import names, places
from tpuready.rehearsal.session import Session

_NOT_FOUND = re.compile(
    r"No such file|[Nn]o files? match|(does not|doesn't) exist|not find|[Nn]ot found|No file or dir"
)
_PATH = re.compile(r"(?:gs://|(?<![\w/\\.])(?:[A-Za-z]:|\.\.)?[/\\])[^\s'\"`;,:]+")
_FETCHES = re.compile(r"\b(wget|curl|gsutil|gdown|kaggle|unzip|unrar|tar|7z|git clone|gcloud storage)\b")


def install(session: Session) -> None:
    session.hooks.failed.add(functools.partial(_describe, session))


def _describe(session: Session, error: BaseException, raised: Raised) -> Raised:
    message = places.in_text(session, raised.message)
    raised = replace(raised, message=message)
    if path := next(filter(functools.partial(places.is_absent, session), paths_in(message)), None):
        if _NOT_FOUND.search(message) or isinstance(error, FileNotFoundError):
            why = f"{path} is not on this machine and cannot be made up; {places.remedy(path)}"
            return replace(raised, withheld=why)
        session.emit_once(Gap(GapCode.MISSING_DATA, "", "data", places.remedy(path)))  # each library has its own words
    if raised.withheld == refusals.NETWORK and (url := session.part(places.Outside).refused_url):
        why = f"it downloads {url}, which cannot be made up; {places.remedy(url)} or --allow-network"
        return replace(raised, withheld=why)
    if isinstance(error, FileNotFoundError) and _is_in_a_missing_folder(session, error.filename):
        why = f"{error.filename} is not on this machine and cannot be made up; {places.advice(session, error.filename)}"
        return replace(raised, withheld=raised.withheld or why)
    if command := _command_behind(session, raised):
        return replace(raised, withheld=f"it needs what the command at {command.location} gives, which is not run")
    _doubt_what_was_never_read(session, raised)
    return raised


def _is_in_a_missing_folder(session: Session, path: object) -> bool:
    if not isinstance(path, str) or places.map_of(session, path) or names.is_output(path):
        return False
    folder = os.path.dirname(os.path.abspath(path))
    return not os.path.isdir(folder) or folder in session.part(places.Outside).made_up_folders


def paths_in(message: str) -> list[str]:
    """Return the absolute paths, bucket paths and paths above the working folder that a message names."""
    return [places.portable(path.rstrip(".")) for path in _PATH.findall(message)]


def _doubt_what_was_never_read(session: Session, raised: Raised) -> None:
    """`os.walk`, `cv2.imread` and their like pass over a missing file in silence, and the failure comes later."""
    for text in places.literals(session):
        # Bucket paths and /content itself are as often where the program writes.
        if re.match(r"/kaggle/input|\.\./input|/content/g?drive/", places.portable(text)) and places.is_absent(
            session, text
        ):
            session.emit_once(Gap(GapCode.MISSING_DATA, "", "data", places.remedy(text)))
    for command in _commands_before(session, raised):
        if _FETCHES.search(command.text):
            remedy = f"run the command at {command.location} yourself, or serve what it fetches with --map"
            session.emit_once(Gap(GapCode.MISSING_DATA, "", "data", remedy))


def _commands_before(session: Session, raised: Raised) -> list[Skipped]:
    reached = [(place.cell or 0, place.line) for place in raised.stack[:1]]
    skipped = session.job.program.skipped
    return [each for each in skipped if reached and (each.location.cell or 0, each.location.line) < reached[0]]


def _command_behind(session: Session, raised: Raised) -> Skipped | None:
    """Return the skipped command whose output the failing line reads, or that clones the module it imports."""
    commands = _commands_before(session, raised)
    if not commands:
        return None
    if "ModuleNotFoundError" in raised.types and raised.name:
        name = raised.name.lower().replace("_", "-")
        return next((c for c in commands if "git clone" in c.text and name in c.text.lower().replace("_", "-")), None)
    place = raised.stack[0]
    nodes = ast.walk(session.code.tree_at(place))
    read = {node.id for node in nodes if isinstance(node, ast.Name) and node.lineno == place.line}
    return next((command for command in reversed(commands) if read.intersection(command.binds)), None)
