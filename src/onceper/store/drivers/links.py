"""One class for each kind of connection that a user may pass. No library is imported unless the user has."""

import sqlite3
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from onceper.errors import InvalidInput
from onceper.store.database import Params, Rows, placeholders
from onceper.support.internals import sqlite3_connection
from onceper.support.threads import awaited, on_caller

T = TypeVar("T")


class Link(ABC):
    """A session on the user's connection."""

    hides_autocommit = False  # In autocommit its `begin` and `rollback` still seem to work, which misleads users.
    remedy = "begin a transaction first"

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def __call__(self, sql: str, params: Params = {}, /) -> Rows:
        rows: Rows = self._use(lambda connection: self._run(connection, sql, params))
        return rows

    @abstractmethod
    def open(self) -> tuple[str, object]:
        """Make it ready for statements. Returns its dialect, and its driver's own connection."""

    @abstractmethod
    def autocommits(self) -> bool:
        """Whether a write now would commit by itself."""

    @abstractmethod
    def _run(self, connection: Any, sql: str, params: Params) -> Any: ...

    def _use(self, step: Callable[[Any], T]) -> T:
        """Run a step in the thread or task that the connection belongs to."""
        result: T = on_caller(lambda: step(self._connection))
        return result


class Sqlite3(Link):
    def open(self) -> tuple[str, object]:
        return "sqlite", self._connection

    def autocommits(self) -> bool:
        return self._use(_sqlite_autocommits)

    def _run(self, connection: sqlite3.Connection, sql: str, params: Params) -> Rows:
        with closing(connection.cursor()) as cursor:
            cursor.row_factory = None
            return cursor.execute(sql, params).fetchall()


class Psycopg(Link):
    def open(self) -> tuple[str, object]:
        return "postgres", self._connection

    def autocommits(self) -> bool:
        return bool(self._connection.autocommit and self._connection.info.transaction_status.name == "IDLE")

    def _run(self, connection: Any, sql: str, params: Params) -> Any:
        from psycopg import Cursor, rows

        with Cursor(connection, row_factory=rows.tuple_row) as cursor:
            cursor.execute(placeholders(sql), params, prepare=False)
            return cursor.fetchall() if cursor.description else []


class AsyncPsycopg(Psycopg):
    async def _run(self, connection: Any, sql: str, params: Params) -> Rows:
        from psycopg import AsyncCursor, rows

        async with AsyncCursor(connection, row_factory=rows.tuple_row) as cursor:
            await cursor.execute(placeholders(sql), params, prepare=False)
            return await cursor.fetchall() if cursor.description else []


class Alchemy(Link):
    """Statements go through SQLAlchemy: on the driver's own connection they could miss its transaction."""

    hides_autocommit = True
    remedy = "pass one whose isolation_level is not AUTOCOMMIT"

    def open(self) -> tuple[str, object]:
        from sqlalchemy.exc import InvalidRequestError

        def begin(connection: Any) -> tuple[str, object]:
            if not connection.in_transaction():
                connection.begin()  # Its first statement would do the same.
            return connection.dialect.name.replace("postgresql", "postgres"), connection.connection.driver_connection

        try:
            return self._use(begin)
        except InvalidRequestError as error:  # It is closed, is bound to no engine, or waits for a rollback.
            raise InvalidInput(f"connection: cannot join it: {error}") from error

    def autocommits(self) -> bool:
        def ask(connection: Any) -> bool:
            pooled = connection.connection
            if connection.dialect.name == "sqlite":  # aiosqlite does not show its connection's `autocommit`.
                return _sqlite_autocommits(sqlite3_connection(pooled.driver_connection))
            return bool(pooled.dbapi_connection.autocommit)

        return self._use(ask)

    def _run(self, connection: Any, sql: str, params: Params) -> Rows:
        from sqlalchemy import text

        result = connection.execute(text(sql), params) if params else connection.exec_driver_sql(sql)
        return list(map(tuple, result)) if result.returns_rows else []

    def _use(self, step: Callable[[Any], T]) -> T:
        return super()._use(lambda given: step(_core(given)))


class AsyncAlchemy(Alchemy):
    def _use(self, step: Callable[[Any], T]) -> T:
        def run() -> Any:
            # Calling a scoped session gives the session of the current task.
            given = self._connection() if callable(self._connection) else self._connection
            return given.run_sync(lambda synchronous: step(_core(synchronous)))

        result: T = on_caller(run)
        return result


class Django(Link):
    remedy = "use transaction.atomic()"

    def open(self) -> tuple[str, object]:
        def connect(connection: Any) -> tuple[str, object]:
            connection.cursor().close()
            return connection.vendor.replace("postgresql", "postgres"), connection.connection

        return self._use(connect)

    def autocommits(self) -> bool:
        def ask(connection: Any) -> bool:
            if connection.connection is None:  # Asking must not open a connection.
                return bool(connection.settings_dict["AUTOCOMMIT"])
            return bool(connection.autocommit)

        return self._use(ask)

    def _run(self, connection: Any, sql: str, params: Params) -> Rows:
        with connection.cursor() as cursor:
            if params:
                cursor.execute(placeholders(sql), params)
            else:
                cursor.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def _use(self, step: Callable[[Any], T]) -> T:
        if not awaited():
            return step(self._connection)
        from asgiref.sync import sync_to_async
        from django.db import connections

        # Django keeps connections by thread, and those of async code belong to the thread of its ORM calls.
        result: T = on_caller(sync_to_async(lambda: step(connections[self._connection.alias])))
        return result


_KINDS: list[tuple[str, str, type[Link]]] = [
    ("sqlite3", "Connection", Sqlite3),
    ("psycopg", "Connection", Psycopg),
    ("psycopg", "AsyncConnection", AsyncPsycopg),
    ("sqlalchemy.engine", "Connection", Alchemy),
    ("sqlalchemy.orm", "Session", Alchemy),
    ("sqlalchemy.orm", "scoped_session", Alchemy),
    ("sqlalchemy.ext.asyncio", "AsyncConnection", AsyncAlchemy),
    ("sqlalchemy.ext.asyncio", "AsyncSession", AsyncAlchemy),
    ("sqlalchemy.ext.asyncio", "async_scoped_session", AsyncAlchemy),
    ("django.utils.connection", "ConnectionProxy", Django),
    ("django.db.backends.base.base", "BaseDatabaseWrapper", Django),
]


def link_to(connection: object) -> Link:
    for module, name, link in _KINDS:
        if isinstance(connection, getattr(sys.modules.get(module), name, ())):
            if link in (AsyncPsycopg, AsyncAlchemy) and not awaited():
                raise InvalidInput(
                    "connection: an async connection needs the async call, such as `await job.aenqueue()`"
                )
            return link(connection)
    raise InvalidInput(
        f"connection: cannot join a {type(connection).__module__}.{type(connection).__qualname__}; pass what holds "
        "your transaction: a sqlite3, psycopg or Django connection, or a SQLAlchemy Session or Connection"
    )


def _core(given: Any) -> Any:
    """The SQLAlchemy `Connection` that a session is using."""
    from sqlalchemy.engine import Connection

    return given if isinstance(given, Connection) else given.connection()


def _sqlite_autocommits(connection: sqlite3.Connection) -> bool:
    # Python 3.12 added the attribute `autocommit` as a second way to ask for it.
    begins_nothing = connection.isolation_level is None or getattr(connection, "autocommit", None) is True
    return begins_nothing and not connection.in_transaction
