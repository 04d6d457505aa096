"""Send every file that SQLite opens through the view: the connection's, and those that ATTACH and VACUUM INTO name."""

import functools
import os
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tpuready.guard.patching import Function, translated
from tpuready.guard.view import View
from tpuready.patching import Patcher

_FUNCTION = "tpuready_path"
_MAY_NAME_FILES = re.compile(r"\b(attach|vacuum)\b", re.IGNORECASE)
_TOKEN = re.compile(
    r"(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z)|\ufeff)"
    r"""|'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]*\]|[:@$]?\w+|\S""",
    re.DOTALL,
)
_URI = re.compile(r"file:(?://(?:localhost)?(?=/))?(?P<path>[^?#]*)(?P<query>[^#]*).*", re.DOTALL)
_DRIVE_IN_URI = re.compile(r"^/(?=[A-Za-z]:)")


def patch(view: View, patcher: Patcher, native: Any) -> None:
    """Replace the classes of the module `_sqlite3` by subclasses, from which the program's own then derive."""
    locate, connect = functools.partial(_locate, view), native.connect

    def redirecting(method: Function) -> Function:
        @functools.wraps(method)
        def run(cursor: Any, sql: Any, /, *args: Any) -> Any:
            if not isinstance(sql, str) or not _MAY_NAME_FILES.search(sql):
                return method(cursor, sql, *args)
            cursor.connection._redirected.append(sql)
            try:
                return method(cursor, with_paths_through(_FUNCTION, sql), *args)
            finally:
                cursor.connection._redirected.pop()

        return run

    def authorize(redirected: list[str], action: int, name: str | None, *_: object) -> int:
        """Deny a statement that went around the methods below. SQLite gives the name only if it is a literal."""
        if action != native.SQLITE_ATTACH:
            return native.SQLITE_OK
        is_safe = bool(redirected) if name is None else (path := _file_of(name)) is None or not view.exposes(path)
        return native.SQLITE_OK if is_safe else native.SQLITE_DENY

    class Cursor(native.Cursor):
        execute = redirecting(native.Cursor.execute)
        executemany = redirecting(native.Cursor.executemany)
        executescript = redirecting(native.Cursor.executescript)

    class Connection(native.Connection):
        _is_in_view = True

        def __init__(self, database: Any, *args: Any, **kwargs: Any) -> None:
            super().__init__(translated(database, locate), *args, **kwargs)
            self._redirected: list[str] = []  # the statements that are running with their file names translated
            super().create_function(_FUNCTION, 1, lambda path: translated(path, locate))
            super().set_authorizer(functools.partial(authorize, self._redirected))

        def cursor(self, factory: Any = Cursor) -> Any:
            return super().cursor(factory)

        def execute(self, /, *args: Any) -> Any:
            return super().cursor(Cursor).execute(*args)

        def executemany(self, /, *args: Any) -> Any:
            return super().cursor(Cursor).executemany(*args)

        def executescript(self, /, *args: Any) -> Any:
            return super().cursor(Cursor).executescript(*args)

    @functools.wraps(connect)
    def connect_in_view(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= 5:  # the factory is the sixth argument
            kwargs.setdefault("factory", Connection)
        return connect(*args, **kwargs)

    for module in filter(None, (native, sys.modules.get("sqlite3.dbapi2"), sys.modules.get("sqlite3"))):
        for name, value in (("Connection", Connection), ("Cursor", Cursor), ("connect", connect_in_view)):
            # The two Python modules lack the names while they are still importing `_sqlite3`.
            patcher.add(module, name, value)


def is_redirected(connection: object) -> bool:
    """Say whether a connection was opened through the view."""
    return hasattr(connection, "_is_in_view")


def _file_of(database: str) -> str | None:
    """Give the file that a database's name or URI stands for; None if it is in memory or temporary."""
    if uri := _URI.fullmatch(database):
        if re.search(r"[?&](mode=memory|vfs=memdb)(&|$)", uri["query"]):
            return None
        database = unquote(uri["path"], errors="surrogateescape")
        if os.name == "nt":
            database = _DRIVE_IN_URI.sub("", database)
    return None if database in ("", ":memory:") else database


def _locate(view: View, database: str) -> str:
    if (path := _file_of(database)) is None:
        return database
    uri = _URI.fullmatch(database)
    if uri and re.search(r"[?&]immutable=1(&|$)", uri["query"]):  # SQLite then neither writes nor locks it
        return Path(view.read(path)).as_uri() + uri["query"]
    # The journal lies beside the file that a link leads to.
    place = view.copy_up_prefix(view.write(path))
    return Path(place).as_uri() + uri["query"] if uri else place


def with_paths_through(function: str, sql: str) -> str:
    """Make each ATTACH and VACUUM INTO pass its file name, which may be any expression, through an SQL function."""
    statements: list[list[re.Match[str]]] = [[]]
    for token in _TOKEN.finditer(sql):
        if token[0] == ";":
            statements.append([])
        elif not token["comment"]:
            statements[-1].append(token)
    for statement in reversed(statements):
        if name := _file_name(statement):
            start, end = name[0].start(), name[-1].end()
            expression = _as_string(name[0][0]) if len(name) == 1 else sql[start:end]
            sql = f"{sql[:start]} {function}({expression}){sql[end:]}"
    return sql


def _file_name(statement: list[re.Match[str]]) -> list[re.Match[str]]:
    words = [token[0].upper() for token in statement]
    if words[:1] == ["VACUUM"] and "INTO" in words:
        return statement[words.index("INTO") + 1 :]
    if words[:1] == ["ATTACH"]:
        depth = 0
        for at, word in enumerate(words):
            depth += (word == "(") - (word == ")")
            if word == "AS" and not depth:
                return statement[2 if words[1] == "DATABASE" else 1 : at]
    return []


def _as_string(token: str) -> str:
    """ATTACH takes a lone identifier for a file name, where a function would look for a column."""
    if len(token) > 1 and token[0] in '"`[':
        token = token[1:-1].replace(token[0] * 2, token[0]) if token[0] != "[" else token[1:-1]
    elif not token.isidentifier():
        return token
    return "'" + token.replace("'", "''") + "'"
