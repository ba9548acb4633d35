"""Runs our statements on a user's connection, inside whatever transaction it has. We never commit there."""

import sqlite3
import sys
from contextlib import closing
from typing import Any

from onceper.errors import InvalidInput
from onceper.store.database import Database, Params, Rows, Session
from onceper.threads import awaited, on_caller


def join(database: Database, connection: object) -> Session:
    psycopg = sys.modules.get("psycopg")
    run: Any
    if isinstance(connection, sqlite3.Connection):
        dialect, run = "sqlite", _sqlite
    elif psycopg and isinstance(connection, psycopg.Connection):
        dialect, run = "postgres", _psycopg
    elif psycopg and isinstance(connection, psycopg.AsyncConnection):
        if not awaited():
            raise InvalidInput("connection: an async connection needs the async call, such as `await job.aenqueue()`")
        dialect, run = "postgres", _async_psycopg
    else:
        kind = f"{type(connection).__module__}.{type(connection).__qualname__}"
        raise InvalidInput(f"connection: cannot join a {kind}; pass a sqlite3 or psycopg connection")
    if dialect != database.dialect:
        raise InvalidInput(f"connection: it is a {dialect} connection, but the jobs live in {database.label}")

    def session(sql: str, params: Params = {}, /) -> Rows:
        rows: Rows = on_caller(lambda: run(connection, sql, params))
        return rows

    database.adopt(session)
    return session


def _sqlite(connection: sqlite3.Connection, sql: str, params: Params) -> Rows:
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        return cursor.execute(sql, params).fetchall()


def _psycopg(connection: Any, sql: str, params: Params) -> Rows:
    from psycopg import Cursor, rows

    from onceper.store.postgres import placeholders

    with Cursor(connection, row_factory=rows.tuple_row) as cursor:
        cursor.execute(placeholders(sql), params, prepare=False)
        return cursor.fetchall() if cursor.description else []


async def _async_psycopg(connection: Any, sql: str, params: Params) -> Rows:
    from psycopg import AsyncCursor, rows

    from onceper.store.postgres import placeholders

    async with AsyncCursor(connection, row_factory=rows.tuple_row) as cursor:
        await cursor.execute(placeholders(sql), params, prepare=False)
        return await cursor.fetchall() if cursor.description else []
