"""tiktoken and SentencePiece, which get a made-up vocabulary in place of a file that cannot be had."""

import functools
import os
import posixpath
from typing import Any

from tpuready.rehearsal.data import files, places, schema
from tpuready.rehearsal.data.tokenizers import vocabularies
from tpuready.rehearsal.session import Session


def patch_tiktoken(session: Session, module: Any) -> None:
    for loader in ("load_tiktoken_bpe", "data_gym_to_mergeable_bpe_ranks"):
        session.patcher.around(module, loader, optional=True)(functools.partial(_ranks, session))


def _ranks(session: Session, load: Any, *args: Any, **kwargs: Any) -> dict[bytes, int]:
    url = args[0] if args else kwargs["vocab_bpe_file"]
    known = schema.facts("vocabularies")["tiktoken"].get(posixpath.basename(url).partition(".")[0])
    try:
        return load(*args, **kwargs)  # from tiktoken's cache, or over the network if that is allowed
    except OSError:
        if known is None:
            raise
    advice = f"{places.remedy(url)} or --allow-network"
    places.say_made_up(session, "tiktoken's vocabulary was replaced by a made-up one of its size", advice)
    tokens = vocabularies.numbered(known["ranks"], {}, map(chr, range(256)), " ")
    return {token.encode("latin-1"): rank for rank, token in enumerate(tokens) if rank != known.get("special")}


def patch_sentencepiece(session: Session, module: Any) -> None:
    def served(path: Any) -> Any:
        if not isinstance(path, str | os.PathLike):
            return path
        return files.supply(session, os.fspath(path), files.sentencepiece(session, os.fspath(path)))

    for method in ("LoadFromFile", "load_from_file"):
        session.patcher.change_argument(module.SentencePieceProcessor, method, 1, "filename", served, optional=True)
