"""A few connections to PostgreSQL, made on demand and forgotten across a fork."""

import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from onceper.errors import DatabaseError

T = TypeVar("T")

SIZE = 6
PATIENCE = {"urgent": 10, "batches": 30, "writes": 60}  # seconds; a write may wait for a user's transaction

# Without these, libpq waits minutes or hours for a host that has gone silent.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    "fallback_application_name": "onceper",
    "client_encoding": "utf8",
}


class Silence(psycopg.OperationalError):
    pass


class Connection(psycopg.Connection[tuple[Any, ...]]):
    direct = False  # no pooler stands between, so what is prepared or locked in its session stays its own
    flushes = True  # the server's setting makes a commit wait for the disk
    withdrawn = False  # from the pool
    statements: set[str]  # the names of those prepared here

    patience: float = PATIENCE["urgent"]

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._impatient(gen), *args, **kwargs)

    def _impatient(self, steps: PQGen[T]) -> PQGen[T]:
        """TCP's own timeouts cover only the first hop, and a proxy may keep that alive while nothing gets through."""
        try:
            waits_for, heard_at = next(steps), time.monotonic()
            while True:
                if ready := (yield waits_for):  # psycopg also calls, with nothing ready, every tenth of a second
                    heard_at = time.monotonic()
                elif time.monotonic() > heard_at + self.patience:
                    raise Silence(f"it has not answered for {self.patience:g}s")
                waits_for = steps.send(ready)
        except StopIteration as end:
            return cast(T, end.value)

    @property
    def alive(self) -> bool:
        """An idle connection has something to read only when the server has closed it."""
        poller = select.poll()
        poller.register(self.pgconn.socket, select.POLLIN)
        return not poller.poll(0)


class Pool:
    def __init__(self, url: str) -> None:
        self._pid = 0
        self._idle: list[Connection] = []
        self.pooled = False  # a session turned out not to be ours, so none is trusted again
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            given = {"host": "@"}
        # A password's own @ or / shifts part of it into the fields that messages show.
        if any("@" in str(given.get(field, "")) for field in ("host", "port", "dbname")):
            raise DatabaseError("the PostgreSQL URL is malformed: check its options, and percent-encode its password")
        self._options: dict[str, Any] = _DEFAULTS | given
        port = f":{given['port']}" if "port" in given else ""
        self.label = f"PostgreSQL database {given.get('host', '')}{port}/{given.get('dbname', '')}"

    def connect(self) -> Connection:
        connection = Connection.connect(autocommit=True, prepare_threshold=None, **self._options)
        try:
            [(pid, commit)] = connection.execute("SELECT pg_backend_pid(), current_setting('synchronous_commit')")
        except BaseException:
            connection.close()
            raise
        connection.statements, connection.flushes = set(), commit != "off"
        if pid == connection.info.backend_pid and not self.pooled:  # a pooler makes up the id that it gives
            connection.direct, connection.prepare_threshold = True, 2**62  # so only when asked
        return connection

    @contextmanager
    def connection(self, group: str = "urgent") -> Iterator[Connection]:
        """Busy threads take turns at a few. That gives way when those are stuck, as behind a user's transaction."""
        if self._pid != os.getpid():
            self._turns = {group: threading.Semaphore(SIZE) for group in ("writes", "batches")}
            self._idle, self._pid = [], os.getpid()
        turns = self._turns.get(group)
        taken = turns and turns.acquire(timeout=0.5)
        try:
            connection = self._reuse() or self.connect()
            connection.patience = PATIENCE[group]
            try:
                yield connection
            except BaseException as error:
                connection.close()
                if isinstance(error, Silence):  # the idle ones went the same way
                    self.close()
                raise
            if len(self._idle) < SIZE and not connection.withdrawn:
                self._idle.append(connection)
            elif not connection.withdrawn:
                connection.close()
        finally:
            if turns and taken:
                turns.release()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        if self._pid == os.getpid():  # closing a parent's connection would end its session
            for connection in idle:
                connection.close()

    __del__ = close

    def _reuse(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if connection.alive:
                return connection
            connection.close()
