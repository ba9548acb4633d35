"""Wraps the methods of psycopg's cursors, so that connections which are already open count too."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any

import psycopg
from psycopg import sql

from onceper.engine.capture.runs import Statement, current
from onceper.engine.capture.statements import note, timed


def _text(query: Any) -> str:
    """The statement, with a placeholder for each value that was composed into it."""
    if isinstance(query, sql.Composed):
        return "".join(map(_text, query))
    if isinstance(query, sql.SQL | sql.Identifier | sql.Placeholder):
        return query.as_string()
    if isinstance(query, bytes):
        return query.decode(errors="replace")
    if isinstance(query, str):
        return query
    if hasattr(query, "strings"):  # It is a template string, with a value between each two of its strings.
        return "%s".join(query.strings)
    return "%s"


def _note(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Statement | None:
    if not current():
        return None
    query = args[0] if args else kwargs.get("query", kwargs.get("statement", ""))
    text = _text(query)
    return note(text) if text else None  # A pool checks a connection with an empty statement.


def _call(original: Any) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        with timed(_note(args, kwargs)):
            return original(self, *args, **kwargs)

    return method


def _acall(original: Any) -> Any:
    async def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        with timed(_note(args, kwargs)):
            return await original(self, *args, **kwargs)

    return method


def _stream(original: Any) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with timed(_note(args, kwargs)):
            yield from original(self, *args, **kwargs)

    return method


def _astream(original: Any) -> Any:
    async def method(self: Any, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        with timed(_note(args, kwargs)):
            async with aclosing(original(self, *args, **kwargs)) as rows:
                async for row in rows:
                    yield row

    return method


def _copy(original: Any) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with timed(_note(args, kwargs)), original(self, *args, **kwargs) as copy:
            yield copy

    return contextmanager(method)


def _acopy(original: Any) -> Any:
    async def method(self: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with timed(_note(args, kwargs)):
            async with original(self, *args, **kwargs) as copy:
                yield copy

    return asynccontextmanager(method)


def install() -> None:
    by_cursor: dict[type, dict[str, Any]] = {
        psycopg.Cursor: {"execute": _call, "executemany": _call, "stream": _stream, "copy": _copy},
        psycopg.AsyncCursor: {"execute": _acall, "executemany": _acall, "stream": _astream, "copy": _acopy},
        psycopg.ServerCursor: {"execute": _call},
        psycopg.AsyncServerCursor: {"execute": _acall},
    }
    for cursor, wrappers in by_cursor.items():
        for name, wrap in wrappers.items():
            original = getattr(cursor, name)
            setattr(cursor, name, functools.wraps(original)(wrap(original)))
