"""PostgreSQL. Nothing depends on a session that outlasts a transaction, so a pooler is safe."""

import functools
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import psycopg

from onceper.errors import DatabaseError, InvalidInput
from onceper.store import schema
from onceper.store.address import Address
from onceper.store.database import (
    Database,
    Params,
    Prepared,
    Rows,
    Session,
    Statement,
    placeholders,
)
from onceper.store.drivers import locks, notices
from onceper.store.drivers.encoding import escapes_for
from onceper.store.drivers.messages import Message
from onceper.store.drivers.pool import PATIENCE, Connection, Pool, Use
from onceper.support.redact import redact

# A queue's statistics are always stale, and every query here has an index made for it. The timeouts keep a user's
# open transaction, or a frozen replica's, from holding up the rest.
_SETTINGS = [
    "SET LOCAL enable_seqscan = off",
    "SET LOCAL enable_bitmapscan = off",
    "SET LOCAL jit = off",
    "SET LOCAL plan_cache_mode = force_generic_plan",
    "SET LOCAL lock_timeout = '3s'",
    "SET LOCAL extra_float_digits = 1",  # With less, the server rounds the instants that it sends.
]
# Tells one server, database and schema from another. The database's name comes first, and its encoding last.
# The start is made a whole number, since before version 14 it is a float, whose text depends on the session.
_IDENTITY = """SELECT CAST(current_database() AS text), CAST(CAST(to_regclass('onceper_jobs') AS oid) AS text),
    CAST(CAST(extract(epoch FROM pg_postmaster_start_time()) * 1e6 AS bigint) AS text),
    current_setting('server_encoding')"""


_PREPARED_IS_MISSING, _PREPARED_EXISTS = "26000", "42P05"  # SQLSTATEs


def _settings(connection: Connection, mode: str = "READ COMMITTED") -> list[str]:
    # A commit that a crash or a failover can undo would take a mark with it, and so double a send.
    flush = [] if connection.flushes_commits else ["SET LOCAL synchronous_commit = on"]
    return [f"SET TRANSACTION ISOLATION LEVEL {mode}", *_SETTINGS, *flush]


def _run(connection: Connection, sql: str, params: Params = {}, /, prepare: bool = False) -> Rows:
    escapes = connection.escapes
    if params:
        cursor = connection.execute(placeholders(sql), escapes.params(params) if escapes else params, prepare=prepare)
    else:
        cursor = connection.execute(sql)
    rows = cursor.fetchall() if cursor.rownumber is not None else []
    return escapes.rows(rows) if escapes else rows


_TYPES: dict[type, str] = {str: "text", int: "bigint", float: "double precision"}


class Postgres(Database):
    dialect = "postgres"
    many_writers = True
    rows_a_statement = 10_000
    row_id = "ctid"
    skip_locked = "FOR UPDATE SKIP LOCKED"
    locating = f"j.ctid = (SELECT ctid FROM onceper_jobs WHERE key = r.key {skip_locked}) AND j.id = r.id"
    among = "ctid = ANY(ARRAY({}))"  # With IN, the planner may run the query once per row and so pass its LIMIT.
    ids_for_each = "SELECT j.ctid FROM {rows} CROSS JOIN LATERAL ({jobs}) AS j"
    lines = "string_agg({}, chr(10))"
    size = "octet_length({})"
    # to_regclass would answer from a cache that waiting for the migration lock does not refresh.
    schema_exists = """SELECT 1 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relname = 'onceper_schema' AND nspname = ANY(current_schemas(false))"""
    migration_lock = "SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(hashtext('onceper_schema'))"
    apps_lock = "SELECT pg_advisory_xact_lock(hashtext('onceper_apps'))"

    def __init__(self, address: Address, *, migrate: bool) -> None:
        super().__init__(migrate=migrate)
        self._pool = Pool(address)
        self.label = self._pool.label
        self._announcer = notices.Announcer()
        self._snapshot = threading.local()  # Its `connection` is set while this thread is in a snapshot.
        self._identity: Rows = []
        self._adopted: weakref.WeakSet[object] = weakref.WeakSet()  # users' connections known to reach our tables

    @staticmethod
    @functools.cache
    def rows(**columns: type) -> str:
        fields = (f"CAST(e ->> {i} AS {_TYPES[columns[name]]}) AS {name}" for i, name in enumerate(columns))
        return f"(SELECT {', '.join(fields)} FROM jsonb_array_elements(CAST(:rows AS jsonb)) AS e) AS r"

    def read_many(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]:
        if connection := getattr(self._snapshot, "connection", None):
            return Message(connection, [], statements).rows()
        return self.batch(statements, urgent=urgent)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        if getattr(self._snapshot, "connection", None):
            yield
            return
        self._check()
        with self._begun("REPEATABLE READ READ ONLY", "batches") as connection:
            self._snapshot.connection = connection
            try:
                yield
            finally:
                self._snapshot.connection = None

    def write(self, sql: str, params: Params = {}, /) -> Rows:
        """Values are bound on the server here, which keeps payloads out of its log."""
        self._check()
        give_up = time.monotonic() + PATIENCE["writes"]
        with self.connection("writes") as connection:
            while True:
                try:
                    return _run(connection, sql, params, prepare=connection.is_direct)
                except (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected):
                    # The statement was its own transaction, at the server's default isolation, and was undone whole.
                    if time.monotonic() > give_up:
                        raise

    def batch(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]:
        self._check()
        with self.connection("urgent" if urgent else "batches") as connection:
            return self._send(connection, statements)()

    @contextmanager
    def batch_aside(self, statements: Sequence[Statement]) -> Iterator[list[Rows]]:
        self._check()
        results: list[Rows] = []
        with self.connection() as connection:
            answer = self._send(connection, statements)
            yield results
            results += answer()

    def _send(self, connection: Connection, statements: Sequence[Statement]) -> Callable[[], list[Rows]]:
        """One message holds all the statements, so a process that freezes cannot leave the transaction open."""
        # If the schema no longer serves this code, the guard divides by zero and so undoes the batch.
        # It comes last, since the other statements may have waited for the very migration that ends this.
        guard: Statement = Prepared(f"SELECT 1 / CAST({schema.serves()} AS integer)"), {}
        message = Message(connection, _settings(connection), [*statements, guard])

        def answer() -> list[Rows]:
            try:
                return message.rows()[:-1]
            except psycopg.errors.DivisionByZero:
                schema.require_served(self, functools.partial(_run, connection))
                raise

        return answer

    @contextmanager
    def transaction(self, *, check: bool = True) -> Iterator[Session]:
        if check:
            self._check()
        with self._begun() as connection:
            session = functools.partial(_run, connection)
            yield session
            if check:
                schema.require_served(self, session)

    def pending(self) -> list[str]:
        with self.transaction(check=False) as session:
            return schema.pending(self, session)

    def script(self, session: Session, text: str) -> None:
        session("SET LOCAL enable_seqscan = on; SET LOCAL statement_timeout = 0")  # A migration reads whole tables.
        session(text)

    def adopt(self, session: Session, driver: object) -> Session:
        self._check()
        if driver not in self._adopted:
            self._require_our_tables(session)
            self._adopted.add(driver)
        escapes = escapes_for(self._identity[0][-1])
        return escapes.around(session) if escapes else session

    def _require_our_tables(self, session: Session) -> None:
        theirs = session(_IDENTITY)
        if theirs != self._identity:
            self._identity = self.read(_IDENTITY)  # Ours may be out of date: it changes when the server restarts.
        if theirs != self._identity:
            name = theirs[0][0]
            place = "another server or schema" if name == self._identity[0][0] else f"the database {name}"
            raise InvalidInput(f"connection: it is open on {place}, but the jobs live in {self.label}")

    def notify(self, lanes: Iterable[str], after: Session | None = None) -> None:
        # Behind a pooler nobody hears, and transactions that each wait for a second session could use up the pool.
        if after and not self._pool.is_direct:
            return
        if (lane := self._announcer.lane_to_announce(lanes)) is None:
            return
        transaction = after("SELECT CAST(pg_current_xact_id_if_assigned() AS text)")[0][0] if after else None
        params = {"channel": notices.CHANNEL, "notice": notices.notice(lane, transaction)}
        with self.connection() as connection:
            _run(connection, "SELECT pg_notify(:channel, :notice)", params, prepare=connection.is_direct)

    def listen(self, heard: Callable[[str], None], stop: threading.Event) -> None:
        with self._translated(), closing(self._pool.connect()) as connection:
            notices.Listener(self, connection, heard).run(stop)

    def leader_lock(self) -> "_AdvisoryLock":
        return _AdvisoryLock(self)

    def server_time(self) -> float:
        with self.connection() as connection:
            return float(_run(connection, "SELECT extract(epoch FROM clock_timestamp())")[0][0])

    def fold_totals(self) -> None:
        group = "name, kind, period, again, state, error_class"
        fold = f"""
            WITH changes AS (
                DELETE FROM onceper_total_changes
                WHERE (SELECT pg_try_advisory_xact_lock(hashtext('onceper_totals'))) RETURNING *),
            charted AS (
                INSERT INTO onceper_minutes AS m
                SELECT minute, 0, 0, sum(jobs * CAST(state = 'done' AS integer)), 0,
                    sum(jobs * CAST(state <> 'done' AS integer))
                FROM changes WHERE minute IS NOT NULL AND jobs > 0 AND state IN ('done', 'failed', 'unknown')
                GROUP BY minute ORDER BY minute
                ON CONFLICT (minute) DO UPDATE SET done = m.done + excluded.done, failed = m.failed + excluded.failed)
            INSERT INTO onceper_totals AS t
            SELECT {group}, sum(jobs), sum(pruned) FROM changes GROUP BY {group}
            ON CONFLICT ({group}) DO UPDATE SET jobs = t.jobs + excluded.jobs, pruned = t.pruned + excluded.pruned"""
        empty = f"SELECT ctid FROM onceper_totals WHERE jobs = 0 AND pruned = 0 {self.skip_locked}"
        self.batch([(fold, {}), (f"DELETE FROM onceper_totals WHERE {self.among.format(empty)}", {})])

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def connection(self, use: Use = "urgent") -> Iterator[Connection]:
        with self._translated(), self._pool.connection(use) as connection:
            yield connection

    @contextmanager
    def _begun(self, mode: str = "READ COMMITTED", use: Use = "urgent") -> Iterator[Connection]:
        with self.connection(use) as connection:
            end_if_frozen = "SET LOCAL idle_in_transaction_session_timeout = '5s'"
            connection.execute("; ".join(["BEGIN", *_settings(connection, mode), end_if_frozen]))
            yield connection
            connection.execute("COMMIT")

    def _check(self) -> None:
        while not self.checked:
            with self._begun() as connection:
                session = functools.partial(_run, connection)
                try:
                    if schema.must_migrate(self, session):
                        connection.patience = math.inf
                        schema.migrate(self, session)
                except psycopg.errors.DeadlockDetected:  # A running worker locks the tables in another order.
                    continue
            self.checked = True

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if isinstance(error, psycopg.ProgrammingError):
                self.checked = False
            if error.sqlstate in (_PREPARED_IS_MISSING, _PREPARED_EXISTS):  # So someone else uses our session.
                self._pool.suspects_pooler = True
                self._pool.close()
            cause = redact(str(error).strip().partition("\n")[0])
            if isinstance(error, psycopg.errors.UndefinedTable) and not self.may_migrate:
                cause += "; run `onceper migrate`"
            raise DatabaseError(f"cannot use {self.label}: {cause}") from None


class _AdvisoryLock:
    """Held by a session. A pooler would lend that session to others, so behind one the lock is never taken."""

    # The table's id tells two schemas apart.
    _TAKE = """SELECT pg_try_advisory_lock(
        hashtext('onceper_leader'), CAST(CAST(CAST('onceper_jobs' AS regclass) AS oid) AS integer))"""

    def __init__(self, database: Postgres) -> None:
        self._db = database
        self._holder: Connection | None = None
        self._socket = -1

    def hold(self) -> bool:
        if self._holder and not self._holder.alive:
            self.release()
        if not self._holder:
            with self._db.connection() as connection:
                if connection.is_direct and _run(connection, self._TAKE)[0][0]:
                    self._holder = connection
                    self._socket = connection.fileno()
                    locks.held.add(self._socket)
                    connection.is_withdrawn = True
        return self._holder is not None

    def release(self) -> None:
        holder, self._holder = self._holder, None
        if holder:
            locks.held.discard(self._socket)
            holder.close()
