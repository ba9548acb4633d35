"""PostgreSQL, through a small pool. Nothing depends on a session that outlasts a transaction, so a pooler is safe."""

import functools
import os
import re
import select
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from onceper.errors import DatabaseError
from onceper.redact import redact
from onceper.store import locks, schema
from onceper.store.database import Database, Params, Rows, Session, Statement
from onceper.store.rows import COLUMN_TYPES

Connection = psycopg.Connection[tuple[Any, ...]]

POOL_SIZE = 6
NOTIFY_GAP = 0.02  # a worker that was just woken looks again by itself, so a lane is announced no more often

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
# A queue's statistics are always stale, and every query here has an index made for it. The timeouts keep a user's
# open transaction, or a frozen replica's, from holding up the rest.
_SETTINGS = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; "
    "SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off; SET LOCAL lock_timeout = '3s'"
)
_SETTING_COUNT = _SETTINGS.count(";") + 1


@functools.lru_cache(maxsize=512)
def placeholders(sql: str) -> str:
    return re.sub(r"(?<![:\w']):([a-z_]+)", r"%(\1)s", sql.replace("%", "%%"))


def _run(connection: Connection, sql: str, params: Params = {}, /) -> Rows:
    cursor = connection.execute(placeholders(sql), params) if params else connection.execute(sql)
    return cursor.fetchall() if cursor.rownumber is not None else []


def _alive(connection: Connection) -> bool:
    """An idle connection has something to read only when the server has closed it."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return not poller.poll(0)


@contextmanager
def _turn(turns: threading.Semaphore | None) -> Iterator[None]:
    """Keeps busy threads to a few connections. It gives way when those are stuck, as behind a user's transaction."""
    taken = turns and turns.acquire(timeout=0.5)
    try:
        yield
    finally:
        if turns and taken:
            turns.release()


class Postgres(Database):
    dialect = "postgres"
    row_id = "ctid"
    skip_locked = "FOR UPDATE SKIP LOCKED"
    among = "ctid = ANY(ARRAY({}))"  # with IN, the planner may run the query once per row and so pass its LIMIT
    lines = "string_agg({}, chr(10))"
    # to_regclass would answer from a cache that waiting for the migration lock does not refresh.
    schema_exists = """SELECT 1 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relname = 'onceper_schema' AND nspname = ANY(current_schemas(false))"""
    migration_lock = "SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(hashtext('onceper_schema'))"

    def __init__(self, url: str, *, migrate: bool) -> None:
        super().__init__(migrate=migrate)
        self._pid = 0
        self._idle: list[Connection] = []
        self._withdrawn: set[Connection] = set()  # from the pool, since they hold a session's lock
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
        self._notified: dict[str, float] = {}

    @staticmethod
    @functools.cache
    def rows(columns: tuple[str, ...]) -> str:
        fields = (f"CAST(e ->> {i} AS {COLUMN_TYPES.get(name, 'text')}) AS {name}" for i, name in enumerate(columns))
        return f"(SELECT {', '.join(fields)} FROM jsonb_array_elements(CAST(:rows AS jsonb)) AS e) AS r"

    def read_many(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]:
        return self.batch(statements, urgent=urgent)

    def write(self, sql: str, params: Params = {}, /, *, wakes: str | None = None) -> Rows:
        """Values are bound on the server here, which keeps payloads out of its log."""
        if wakes and self._may_notify(wakes):
            sql = f"WITH w AS ({sql}) SELECT w.* FROM w, pg_notify('onceper', :wakes)"
            params = {**params, "wakes": wakes}
        self._check()
        with self._connection("writes") as connection:
            return _run(connection, sql, params)

    def batch(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]:
        """One message holds all the statements, so a process that freezes cannot leave the transaction open."""
        self._check()
        with self._connection("urgent" if urgent else "batches") as connection:
            cursor = psycopg.ClientCursor(connection)
            texts = [cursor.mogrify(placeholders(sql), params) if params else sql for sql, params in statements]
            cursor.execute(";\n".join([_SETTINGS, *texts]))
            for _ in range(_SETTING_COUNT - 1):
                cursor.nextset()
            return [cursor.fetchall() if cursor.nextset() and cursor.rownumber is not None else [] for _ in texts]

    @contextmanager
    def transaction(self, *, check: bool = True) -> Iterator[Session]:
        if check:
            self._check()
        with self._connection() as connection:
            connection.execute(f"BEGIN; {_SETTINGS}; SET LOCAL idle_in_transaction_session_timeout = '5s'")
            yield functools.partial(_run, connection)
            connection.execute("COMMIT")

    def pending(self) -> list[str]:
        with self.transaction(check=False) as session:
            return schema.pending(self, session)

    def script(self, session: Session, text: str) -> None:
        session(text)

    def adopt(self, session: Session) -> None:
        self._check()

    def notify(self, lanes: Iterable[str]) -> None:
        if due := [lane for lane in lanes if self._may_notify(lane)]:
            self.write("SELECT pg_notify('onceper', :lane)", {"lane": due[0] if len(due) == 1 else ""})

    def listen(self, heard: Callable[[str], None], stop: threading.Event) -> None:
        with self._translated(), self._connect() as connection:
            connection.execute("LISTEN onceper")
            heard("")
            while not stop.is_set():
                for notice in connection.notifies(timeout=0.5):
                    heard(notice.payload)

    def leader_lock(self) -> "_AdvisoryLock":
        return _AdvisoryLock(self)

    def server_time(self) -> float:
        with self._connection() as connection:
            return float(_run(connection, "SELECT extract(epoch FROM clock_timestamp())")[0][0])

    def fold_totals(self) -> None:
        group = "name, kind, period, again, state, error_class"
        fold = f"""
            WITH changes AS (
                DELETE FROM onceper_total_changes
                WHERE (SELECT pg_try_advisory_xact_lock(hashtext('onceper_totals'))) RETURNING *)
            INSERT INTO onceper_totals AS t
            SELECT {group}, sum(jobs), sum(pruned) FROM changes GROUP BY {group}
            ON CONFLICT ({group}) DO UPDATE SET jobs = t.jobs + excluded.jobs, pruned = t.pruned + excluded.pruned"""
        empty = f"SELECT ctid FROM onceper_totals WHERE jobs = 0 AND pruned = 0 {self.skip_locked}"
        self.batch([(fold, {}), (f"DELETE FROM onceper_totals WHERE {self.among.format(empty)}", {})])

    def close(self) -> None:
        idle, self._idle = self._idle, []
        if self._pid == os.getpid():  # closing a parent's connection would end its session
            for connection in idle:
                connection.close()

    __del__ = close

    def _may_notify(self, lane: str) -> bool:
        now = time.monotonic()
        if now < self._notified.get(lane, 0):
            return False
        self._notified[lane] = now + NOTIFY_GAP
        return True

    def _check(self) -> None:
        if not self.checked:
            with self.transaction(check=False) as session:
                if schema.must_migrate(self, session):
                    schema.migrate(self, session)
            self.checked = True

    def _connect(self) -> Connection:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)

    @contextmanager
    def _connection(self, group: str = "urgent") -> Iterator[Connection]:
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
            self._turns = {group: threading.Semaphore(POOL_SIZE) for group in ("writes", "batches")}
        with _turn(self._turns.get(group)), self._translated():
            connection = self._reuse() or self._connect()
            try:
                yield connection
            except BaseException:
                connection.close()
                raise
            if connection in self._withdrawn:
                return
            if len(self._idle) < POOL_SIZE:
                self._idle.append(connection)
            else:
                connection.close()

    def _reuse(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if _alive(connection):
                return connection
            connection.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if isinstance(error, psycopg.ProgrammingError):
                self.checked = False
            cause = redact(str(error).strip().partition("\n")[0])
            raise DatabaseError(f"cannot use {self.label}: {cause}") from None


class _AdvisoryLock:
    """Held by a session. A pooler would lend that session to others, so behind one the lock is never taken."""

    # A pooler makes up the process id that it gives its client. The table's id tells two schemas apart.
    _TAKE = """SELECT CASE WHEN pg_backend_pid() = CAST(:pid AS bigint) THEN pg_try_advisory_lock(
        hashtext('onceper_leader'), CAST(CAST(CAST('onceper_jobs' AS regclass) AS oid) AS integer)) END"""

    def __init__(self, database: Postgres) -> None:
        self._db = database
        self._holder: Connection | None = None
        self._socket = -1

    def hold(self) -> bool:
        if self._holder and not _alive(self._holder):
            self.release()
        if not self._holder:
            with self._db._connection() as connection:
                if _run(connection, self._TAKE, {"pid": connection.info.backend_pid})[0][0]:
                    self._holder, self._socket = connection, connection.fileno()
                    locks.held.add(self._socket)
                    self._db._withdrawn.add(connection)
        return self._holder is not None

    def release(self) -> None:
        holder, self._holder = self._holder, None
        if holder:
            locks.held.discard(self._socket)
            self._db._withdrawn.discard(holder)
            holder.close()
