"""A few connections to PostgreSQL, made on demand and forgotten across a fork.

`psycopg_pool` is not used, because it lends a forked child its parent's sessions, lets stuck calls at its cap starve
the others, and reports a refused login only as a timeout.
"""

import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar, cast

import psycopg
from psycopg.abc import PQGen

from onceper.errors import DatabaseError
from onceper.store.address import Address, Options, label, read
from onceper.store.drivers.encoding import Escapes, escapes_for
from onceper.support.suggest import nearest

T = TypeVar("T")

Use = Literal["urgent", "batches", "writes"]

OLDEST_SERVER = 13  # the first with the types xid8 and pg_snapshot
SIZE = 6  # idle connections that are kept, and turns for each use that is not urgent
TURN_SECONDS = 0.5  # how long a call waits for its turn before it goes ahead without one
# For how many seconds the server may be silent. A write gets the most, since it may wait for a user's transaction.
PATIENCE: dict[Use, float] = {"urgent": 10, "batches": 30, "writes": 60}
_ONLY_WHEN_ASKED = 2**62  # As psycopg's `prepare_threshold`, None would also forbid `prepare=True`.

# Without these, libpq waits minutes or hours for a host that has gone silent.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    "fallback_application_name": "onceper",
}


class Silence(psycopg.OperationalError):
    """The server did not answer within the connection's patience."""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    is_direct = False  # No pooler stands between, so what is prepared or locked in its session stays its own.
    flushes_commits = True  # The server's setting makes a commit wait for the disk, and for any synchronous standby.
    is_withdrawn = False  # Its borrower keeps it, so it does not go back to the pool.
    prepared: set[str]  # the statements that were prepared in its session
    escapes: Escapes | None = None  # for text that the database's encoding lacks
    patience = PATIENCE["urgent"]

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._impatient(gen), *args, **kwargs)

    def _impatient(self, steps: PQGen[T]) -> PQGen[T]:
        """The same steps, ending in `Silence` if the server says nothing for too long.

        TCP's own timeouts cover only the first hop, and a proxy may keep that alive while nothing gets through.
        """
        try:
            waits_for = next(steps)
            heard_at = time.monotonic()
            while True:
                ready = yield waits_for  # psycopg also resumes this, with nothing ready, every tenth of a second.
                if ready:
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


def _options(address: Address) -> Options:
    options = read(address)
    if isinstance(options, str):
        raise DatabaseError("the function that names the database gave PostgreSQL at first, and now gives SQLite")
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    for name in options:
        if name not in known:
            raise DatabaseError(f"the PostgreSQL URL has the option {name!r}, which libpq lacks{nearest(name, known)}")
    return options


class Pool:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._pid = 0
        self._idle: list[Connection] = []
        self._turns: dict[Use, threading.Semaphore] = {}
        self.suspects_pooler = False  # One session turned out to be shared, so no connection counts as direct again.
        self.is_direct = False  # as the newest connection was
        self.label = label(_options(address))

    def connect(self) -> Connection:
        # The address is read anew, since a function may give another password each time.
        options: dict[str, Any] = _DEFAULTS | _options(self._address) | {"client_encoding": "utf8"}
        connection = Connection.connect(autocommit=True, prepare_threshold=None, **options)
        try:
            if connection.info.server_version < OLDEST_SERVER * 10_000:
                version = connection.info.parameter_status("server_version")
                raise DatabaseError(
                    f"onceper needs PostgreSQL {OLDEST_SERVER} or newer, and {self.label} is on {version}",
                )
            connection.escapes = escapes_for(connection.info.parameter_status("server_encoding") or "UTF8")
            [(pid, synchronous_commit)] = connection.execute(
                "SELECT pg_backend_pid(), current_setting('synchronous_commit')"
            )
        except BaseException:
            connection.close()
            raise
        connection.prepared = set()
        connection.flushes_commits = synchronous_commit not in ("off", "local")
        # A pooler makes up the process id that it gives at the login.
        if pid == connection.info.backend_pid and not self.suspects_pooler:
            connection.is_direct = True
            connection.prepare_threshold = _ONLY_WHEN_ASKED
        self.is_direct = connection.is_direct
        return connection

    @contextmanager
    def connection(self, use: Use = "urgent") -> Iterator[Connection]:
        """Lend a connection. Calls that are not urgent take turns, so that many threads share a few connections.

        A call whose turn does not come goes ahead anyway: the others may be stuck behind a user's transaction.
        """
        if self._pid != os.getpid():
            self._start_in_this_process()
        turns = self._turns.get(use)
        has_turn = turns and turns.acquire(timeout=TURN_SECONDS)
        try:
            connection = self._reuse() or self.connect()
            connection.patience = PATIENCE[use]
            try:
                yield connection
            except BaseException as error:
                connection.close()
                if isinstance(error, Silence):  # The idle connections have probably gone silent too.
                    self.close()
                raise
            if not connection.is_withdrawn:
                self._take_back(connection)
        finally:
            if turns and has_turn:
                turns.release()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        if self._pid == os.getpid():  # In a forked child, closing them would end the parent's sessions.
            for connection in idle:
                connection.close()

    __del__ = close

    def _start_in_this_process(self) -> None:
        self._turns = {"writes": threading.Semaphore(SIZE), "batches": threading.Semaphore(SIZE)}
        self._idle = []
        self._pid = os.getpid()

    def _take_back(self, connection: Connection) -> None:
        if len(self._idle) < SIZE:
            self._idle.append(connection)
        else:
            connection.close()

    def _reuse(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if connection.alive:
                return connection
            connection.close()
