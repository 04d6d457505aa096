"""Telling a secret from an ordinary value. A name can only make a value secret, and never clears one."""

import os
import re
from collections.abc import Iterator

from tpuready.masking import urls

_SHORTEST = 4
_SHORTEST_UNDER_ANY_NAME = 8
_MOST_WORDS = 3

_CREDENTIAL = re.compile(
    r"(?i)secret|passw|passphrase|credential|(api|access|auth|private)[_-]?(key|token)|(?<![a-z])(pass|pw)$|[_-]pwd$"
)
# These also name a column, a word of a vocabulary or a random key.
_PERHAPS_CREDENTIAL = re.compile(r"(?i)(token|key)(?![a-z])|(?<![a-z])(auth|authorization|pat|pin|cookie)(?![a-z])")
_SWITCH = re.compile(r"(?i)true|false|none|null|[\d.]{1,5}")
_NUMBERS = re.compile(r"[\d.,: ]{1,11}|-?\d*\.\d+(e-?\d+)?|\d+(,\d+)+")
_URL = re.compile(r"\w[\w+.-]*://\S+")
_ADDRESS = re.compile(r"[\w.-]+:\d+(,[\w.-]+:\d+)*|\d+(\.\d+){3}")
_FLAGS = re.compile(r"\s*(--?[a-z][\w.-]*(=\S*)?(\s+|$))+")
_PATH = re.compile(r"(?P<root>(~|\.\.?|[A-Za-z]:)?[/\\]+)?(?P<first>[\w.-]+)(?P<rest>[/\\][\w./\\ ~:;,@*?=-]*)?")
_FILE = re.compile(r"[\w.-]+\.[a-z][a-z\d]{1,7}")
_RUN = re.compile(r"[^\W_]+")
_WORD = re.compile(
    r"[A-Z]?[a-z]{1,14}|[A-Z]{1,14}|(?:[A-Z]?[a-z]{1,11}|[A-Z]{1,11})\d{1,3}|\d{1,4}[a-z]{0,8}|[^\W_]{1,4}"
)
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SPOKEN = re.compile(r"(?i)(?=.{3})[b-df-hj-np-tv-xz]{0,3}([aeiouy]{1,3}[b-df-hj-np-tv-xz]{0,4}+)++")
_TOKEN = re.compile(r"[A-Za-z\d_+-]{12,}")
_LIKE_A_PASSWORD = re.compile(r"[!@#$%^&]|\d[A-Za-z]+\d")
_BASE64 = re.compile(r"[A-Za-z\d_+/-]+=*")
_SETTING = re.compile(
    r"""(?<![\w-])(?:(?P<flag>--[\w-]+)[ =]|(?P<name>\w+)=)(?:"(?P<a>[^"]*)"|'(?P<b>[^']*)'|(?P<c>[^\s'"&;]+))"""
)
_PLACEHOLDER = re.compile(r"\$\w+|\$?\{.*\}|<.*>")


def in_variable(name: str, value: str, is_used: bool) -> Iterator[str]:
    """Yield the secrets in a variable: the whole value, or parts of it such as the password in a database's URL."""
    value = value.strip()
    is_named = bool(_CREDENTIAL.search(name) or _PERHAPS_CREDENTIAL.search(name))
    is_suspect = is_used or (len(value.split()) == 1 and _LIKE_A_PASSWORD.search(value))
    if len(value) < _SHORTEST or _SWITCH.fullmatch(value) or _is_rooted_path(value):
        return
    if _is_key(value):
        yield value
    elif not _URL.fullmatch(value) and (is_named or (is_suspect and not _is_ordinary(value))):
        yield from (value, *in_text(value))
    else:
        yield from in_text(value)


def is_secret_literal(name: str, value: str) -> bool:
    """Say whether a string is a secret, given the name that the program's text gives it."""
    if len(value) < _SHORTEST or _SWITCH.fullmatch(value) or _PLACEHOLDER.fullmatch(value) or _is_rooted_path(value):
        return False
    if _CREDENTIAL.search(name):
        return True
    return bool(_PERHAPS_CREDENTIAL.search(name)) and not all(map(_WORD.fullmatch, _RUN.findall(value)))


def in_text(text: str) -> Iterator[str]:
    """Yield the passwords of URLs, the values of settings such as `--token`, and whatever looks generated."""
    yield from (each for each in urls.passwords(text) if is_secret_literal("password", each))
    for setting in _SETTING.finditer(text):
        value = setting["a"] or setting["b"] or setting["c"] or ""
        if is_secret_literal(setting["flag"] or setting["name"], value):
            yield value
    for word in text.split():
        if not _is_rooted_path(word):
            yield from (token for token in _TOKEN.findall(word) if _looks_generated(token))


def is_plain(text: str) -> bool:
    """Say whether a text is a few ordinary words, such as `bert-base-uncased` or `resnet50`."""
    runs = [run for run in _RUN.findall(text) if not re.fullmatch(r"\d", run)]
    return len(runs) <= _MOST_WORDS and all(map(_WORD.fullmatch, runs))


def _is_ordinary(value: str) -> bool:
    if len(value) < _SHORTEST_UNDER_ANY_NAME or any(
        form.fullmatch(value) for form in (_NUMBERS, _FILE, _ADDRESS, _FLAGS)
    ):
        return True
    if (path := _PATH.fullmatch(value)) and path["rest"] and is_plain(path["first"]):
        return True
    return is_plain(value) and re.fullmatch(r"[\w.,: -]+", value) is not None


def _is_rooted_path(value: str) -> bool:
    path = _PATH.fullmatch(value)
    if path and path["root"] and is_plain(path["first"]) and not _is_key(value):
        return True
    return os.path.isabs(value) and os.path.exists(value.split(os.pathsep)[0])


def _is_key(value: str) -> bool:
    """A key in Base64 may look like a path or a flag, but does not begin with a word."""
    begins_with_word = re.match(r"[/-]*[A-Z]?[a-z]{2,}[/_-]", value)
    return not begins_with_word and _BASE64.fullmatch(value) is not None and _looks_generated(value)


def _looks_generated(token: str) -> bool:
    """Tell a key from a name such as `EfficientNetV2B0`: it has many digits, or most of it cannot be pronounced."""
    runs = [run for run in _RUN.findall(token) if not _WORD.fullmatch(run) and not run.isdigit()]
    if any(len(run) >= 12 and sum(map(str.isdigit, run)) >= 4 and len(_SYLLABLE.findall(run)) >= 3 for run in runs):
        return True
    syllables = [syllable for run in runs for syllable in _SYLLABLE.findall(run)]
    length, spoken = sum(map(len, syllables)), sum(len(each) for each in syllables if _SPOKEN.fullmatch(each))
    return (length >= 12 and spoken < length / 2) or 24 <= length < 3.6 * len(syllables)
