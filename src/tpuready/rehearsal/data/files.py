"""Choosing a made-up file by its name, and writing it where the program will look."""

import functools
import os
import posixpath
import re
import shutil
import urllib.parse
from typing import IO

import numpy as np

from tpuready.masking import urls
from tpuready.rehearsal.data import contents, hints, keras_files, places, tables, tokenizer_files
from tpuready.rehearsal.data.keras_files import Download
from tpuready.rehearsal.data.places import Outside
from tpuready.rehearsal.failures import Unavailable
from tpuready.rehearsal.session import Session

_ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tar\.(gz|bz2|xz))$")
_TOKENIZER = re.compile(r"(?i)\.(spm|model)$|^tokenizer.*\.model")
_TOKENS = re.compile(r"(?i)train|val|test|token|shard|data|corpus")
_TOKEN_COUNT, _HIGHEST_TOKEN = 2**21, 63
_MANY_TOKENS = 2**32
# The shards of llm.c and the nanoGPT speedruns begin with this number, their version and their length.
_SHARD_MAGIC, _SHARD_HEADER = 20240520, 256
_END_OF_TEXT, _DOCUMENT = 50_256, 1000  # they hold GPT-2's tokens, and this one begins each document


def name_in(url: str) -> str:
    """Return the name of the file that a URL or a path leads to."""
    return posixpath.basename(urllib.parse.urlsplit(urls.public(url)).path) if "://" in url else os.path.basename(url)


def find(session: Session, path: str) -> Download | None:
    """Return the made-up file for a path or a URL, if its content can be told from its name."""
    name = name_in(path)
    suffix = os.path.splitext(name)[1].lower()
    if known := keras_files.KNOWN.get(name):
        return known
    if kind := contents.IMAGE_FORMATS.get(suffix):
        size = (480, 640) if "://" in path else hints.image_size(session)
        return Download(lambda file: file.write(contents.picture(*size, kind=kind)), "pictures were made up")
    if suffix == ".txt":
        return Download(functools.partial(_text, session), f"{name} was replaced by made-up text")
    if suffix in tables.SUFFIXES:
        return Download(functools.partial(tables.write, session, name), f"the table {name} was made up", is_guess=True)
    if _TOKENIZER.search(name):
        return tokenizer_files.sentencepiece_download(session, path)
    if suffix in (".bin", ".npy") and _holds_tokens(session, name):
        write = functools.partial(_tokens, session, suffix)
        return Download(write, f"{name} was replaced by made-up tokens", is_guess=True)
    return None


def _holds_tokens(session: Session, name: str) -> bool:
    text = hints.text(session)
    if name.endswith(".bin") and text.mentions("memmap|fromfile") and text.mentions("u?int(16|32)"):
        return "model" not in name
    return _TOKENS.search(name) is not None and text.mentions(r"(?i).*(vocab|token).*")


def _text(session: Session, file: IO[bytes]) -> None:
    """Write sentences, with the tabs and the marks between documents at which the program splits its text."""
    lines, marks = contents.sentences(contents.CORPUS_LINES), hints.separators(session)
    if "\t" in marks:
        lines = [f"{line}\t{line}" for line in lines]
    for mark in (each for each in marks if re.fullmatch(r"\s*<.+>\s*|\n\n+", each)):
        lines = [line + mark for line in lines]
    file.write("".join(f"{line}\n" for line in lines).encode())


def _tokens(session: Session, suffix: str, file: IO[bytes]) -> None:
    """Write numbers that even a vocabulary of letters has, as wide as the program says that they are."""
    dtype = hints.token_type(session)
    tokens = np.random.default_rng(0).integers(0, _HIGHEST_TOKEN + 1, _TOKEN_COUNT).astype(dtype)
    if suffix == ".npy":
        np.save(file, tokens)
    elif any(getattr(node, "value", None) == _SHARD_MAGIC for node in hints.text(session).nodes):
        header = np.zeros(_SHARD_HEADER, np.int32)
        header[:3] = _SHARD_MAGIC, 1, len(tokens)
        tokens = tokens.astype(np.uint16)
        tokens[::_DOCUMENT] = _END_OF_TEXT
        file.write(header.tobytes() + tokens.tobytes())
    else:
        file.write(tokens.tobytes())
        if os.name == "posix" and hints.maps_many_tokens(session):
            file.truncate(_MANY_TOKENS * tokens.itemsize)  # the rest is a hole, which reads as zeros and takes no space


def write(session: Session, download: Download, target: str, advice: str) -> None:
    """Write a made-up file, with the folders above it, and list it in the report."""
    places.make_folder(session, os.path.dirname(os.path.abspath(target)))
    with open(target, "wb") as file:
        download.write(file)
    session.part(Outside).made_up_files.add(os.path.abspath(target))
    if download.is_guess:
        places.say_guessed(session, download.what, advice)
    else:
        places.say_made_up(session, download.what, advice, download.deviation)


def supply(session: Session, path: str, download: Download | None = None) -> str:
    """Make up a file that the program reads and this machine lacks, where that is possible. Return its local path."""
    target = places.local(session, path)
    if places.can_make_up(session, path) and (download := download or find(session, path)):
        target = places.writable(session, name_in(path)) if "://" in target else target
        write(session, download, target, places.advice(session, path))
    return target


def fetch(session: Session, url: str, target: str, advice: str) -> bool:
    """Do what a download would, from a `--map` or with a made-up file, and say whether that was possible."""
    if source := places.map_of(session, url):
        served = places.local(session, url.partition("?")[0])
        if os.path.isdir(served):  # the map names the file's own URL
            served = os.path.join(served, name_in(url))
        if not os.path.isfile(served):
            missing = urls.public(url)[len(urls.public(source)) + 1 :]
            raise Unavailable(f"the folder that --map gives for {source} has no {missing or name_in(url)}")
        places.say_sample(session, source)
        os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
        shutil.copyfile(served, target)
        return True
    download = find(session, url) or find(session, target)
    if download is None and (archive := _ARCHIVE.search(name_in(url)) or _ARCHIVE.search(target)):
        download = keras_files.empty_archive(name_in(url), is_zip=archive[1].lower() == "zip")
        places.promise(session, os.path.dirname(target) or os.curdir, advice)
        places.promise(session, os.curdir, advice)  # it may be unpacked anywhere
    if download:
        write(session, download, target, advice)
    return download is not None
