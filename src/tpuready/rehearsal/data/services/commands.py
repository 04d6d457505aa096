"""Reading a shell line for the files and folders that it would make. Nothing here runs a command."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from tpuready.program.magics import split_words
from tpuready.rehearsal.data import files

_URL = re.compile(r"https?://")
_VARIABLE = re.compile(r"\$(\w+)|\$?\{(\w+)\}")
_OUTPUT_FLAGS = {"wget": r"-[a-zA-Z]*O|--output-document", "curl": r"-[a-zA-Z]*o|--output"}
_ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|gz|bz2|xz|7z|rar)$")
# The tools that fill a folder with files of unknown names, each with the flags that name the folder.
_FILLS = {
    **dict.fromkeys(("hf", "huggingface-cli"), "--local-dir"),
    **dict.fromkeys(("unrar", "7z", "gunzip"), "-o"),
    "kaggle": "-p|--path",
}


@dataclass(frozen=True)
class Effect:
    """A `file` fetched from a URL, an archive to `unpack`, an empty `folder`, or a folder to `fill` with anything."""

    kind: Literal["file", "unpack", "folder", "fill"]
    target: str
    source: str = ""


def effects(command: str, names: Mapping[str, object]) -> Iterator[Effect]:
    """Yield what a line, or a `%%bash` cell, would do. `names` are the notebook's, which fill in `$x` and `{x}`."""

    def value(match: re.Match[str]) -> str:
        known = names.get(match[1] or match[2])
        return os.fspath(known) if isinstance(known, str | os.PathLike) else match[0]

    folder = ""
    for part in re.split(r"&&|\|\|?|[;\n]", _VARIABLE.sub(value, command.lstrip("!").replace("\\\n", " "))):
        try:
            tool, *words = split_words(re.sub(r"( --[\w-]+)=", r"\1 ", part), comments=True)
        except ValueError:
            continue
        if tool == "cd" and words:
            folder = os.path.join(folder, words[0])
        for effect in _effects(tool, words):
            if not re.search(r"[${}]", folder + effect.target):
                source = os.path.join(folder, effect.source) if effect.kind == "unpack" else effect.source
                yield Effect(effect.kind, os.path.normpath(os.path.join(folder, effect.target)), source)


def _effects(tool: str, words: list[str]) -> Iterator[Effect]:
    def value_of(flag: str) -> str | None:
        return next((after for word, after in itertools.pairwise(words) if re.fullmatch(flag, word)), None)

    plain = [word for word in itertools.takewhile(lambda word: ">" not in word, words) if not word.startswith("-")]
    archive = next(filter(_ARCHIVE.search, plain), "")
    if tool in _OUTPUT_FLAGS:
        keeps_name = tool == "wget" or any(re.fullmatch(r"-[a-zA-Z]*O[a-zA-Z]*|--remote-name", each) for each in words)
        path = value_of(_OUTPUT_FLAGS[tool] + "|>" * (tool == "curl"))
        for url in filter(_URL.match, words):
            name = files.name_in(url)
            if path != "-" and (path or (keeps_name and name)):
                yield Effect("file", path or os.path.join(value_of("-P|--directory-prefix") or "", name), url)
    elif tool == "unzip":
        yield Effect("unpack", value_of("-d") or ".", archive)
    elif tool == "tar" and any(re.fullmatch(r"-?[a-z]*x[a-z]*|--extract", word) for word in words[:2]):
        yield Effect("unpack", value_of("-C|--directory") or ".", archive)
    elif tool == "mkdir":
        yield from (Effect("folder", word) for word in plain)
    elif tool == "git" and plain[:1] == ["clone"] and (url := next(filter(_URL.match, plain), "")):
        named = plain[plain.index(url) + 1 :]
        yield Effect("fill", named[0] if named else files.name_in(url.rstrip("/")).removesuffix(".git"))
    elif tool in ("gsutil", "gcloud") and {"cp", "rsync"} & set(plain) and "://" not in plain[-1]:
        yield Effect("fill", plain[-1])
    elif tool == "gdown":
        yield Effect("fill", os.path.dirname(value_of("-O|--output") or "") or ".")
    elif tool in _FILLS and (archive or "download" in plain):
        yield Effect("fill", value_of(_FILLS[tool]) or ".")
