"""Replaces `sqlite3.connect` with one whose connections and cursors note their statements.

sqlite3's own classes cannot be patched, and its trace hook would show the values of parameters.
"""

import functools
import sqlite3
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from onceper.engine.capture.runs import Statement
from onceper.engine.capture.statements import note, timed

_FACTORY = 4  # the place of `factory` among the arguments of `connect` that follow `database`


def _executing(name: str) -> Callable[..., Any]:
    def method(self: "Cursor", sql: str, /, *parameters: Any) -> Any:
        self._onceper_statement = note(sql)
        with timed(self._onceper_statement):
            return getattr(sqlite3.Cursor, name)(self, sql, *parameters)

    return method


def _fetching(name: str) -> Callable[..., Any]:
    """SQLite does a query's work as its rows are read."""
    fetch = getattr(sqlite3.Cursor, name)

    def method(self: "Cursor", /, *args: Any, **kwargs: Any) -> Any:
        if not self._onceper_statement:
            return fetch(self, *args, **kwargs)
        with timed(self._onceper_statement):
            return fetch(self, *args, **kwargs)

    return method


def _on_new_cursor(name: str) -> Callable[..., Any]:
    """A connection's own shortcut would use a plain cursor."""

    def method(self: "Connection", /, *args: Any) -> Any:
        cursor = sqlite3.Connection.cursor(self, Cursor)
        return getattr(cursor, name)(*args)

    return method


class Cursor(sqlite3.Cursor):
    _onceper_statement: Statement | None = None
    execute = _executing("execute")
    executemany = _executing("executemany")
    executescript = _executing("executescript")
    fetchone = _fetching("fetchone")
    fetchmany = _fetching("fetchmany")
    fetchall = _fetching("fetchall")
    __next__ = _fetching("__next__")


class Connection(sqlite3.Connection):
    execute = _on_new_cursor("execute")
    executemany = _on_new_cursor("executemany")
    executescript = _on_new_cursor("executescript")

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        return super().cursor(_recording(factory, Cursor))


@functools.lru_cache(maxsize=64)
def _recording(factory: Any, ours: type) -> Any:
    """The user's own class, with ours between it and sqlite3's."""
    if factory is ours.__base__:
        return ours
    if isinstance(factory, type) and issubclass(factory, ours.__bases__) and not issubclass(factory, ours):
        return type(factory.__name__, (factory, ours), {"__module__": factory.__module__})
    return factory


def install() -> None:
    original: Callable[..., Any] = sqlite3.connect

    @functools.wraps(original)
    def connect(database: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) > _FACTORY:
            args = (*args[:_FACTORY], _recording(args[_FACTORY], Connection), *args[_FACTORY + 1 :])
        else:
            kwargs["factory"] = _recording(kwargs.get("factory", sqlite3.Connection), Connection)
        return original(database, *args, **kwargs)

    # It is replaced in sqlite3 itself, and wherever `from sqlite3 import connect` has already run.
    for module in sys.modules.copy().values():
        if type(module) is ModuleType:
            names = vars(module)
            names.update({name: connect for name, value in names.copy().items() if value is original})
