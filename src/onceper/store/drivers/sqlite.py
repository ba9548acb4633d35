"""SQLite: one connection that writes and two that read, each behind a lock."""

import functools
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from onceper.errors import DatabaseError, DatabaseLocked, InvalidInput
from onceper.store import schema
from onceper.store.database import Database, Params, Rows, Session, Statement
from onceper.store.drivers.locks import FileLock

T = TypeVar("T")

MEMORY = ":memory:"
BUSY_SECONDS = 60  # how long a call waits for another connection's transaction
WATCH_SECONDS = 0.025


class _Line:
    """A connection that one thread uses at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # in memory, a transaction's thread reads through the same line
        self.connection: sqlite3.Connection | None = None
        self.file: int | None = None  # the inode that it was opened on
        self.logs: set[int] = set()  # and those of that file's -wal and -shm
        self.snapshot_of: int | None = None  # a thread

    @property
    def is_mine(self) -> bool:
        return self.snapshot_of == threading.get_ident()

    def __call__(self, sql: str, params: Params = {}, /) -> Rows:
        assert self.connection
        return self.connection.execute(sql, params).fetchall()

    def close(self) -> None:
        if self.connection:
            self.connection.close()
            self.connection = None

    __del__ = close


class Sqlite(Database):
    dialect = "sqlite"
    many_writers = False
    rows_a_statement = 32  # until a statement ends, each row stays in memory as it was, payload and all
    row_id = "rowid"
    skip_locked = ""
    among = "rowid IN ({})"
    ids_for_each = "SELECT j.rowid FROM {rows} CROSS JOIN onceper_jobs j WHERE j.rowid IN ({jobs})"
    lines = "group_concat({}, char(10))"
    size = "length({})"
    schema_exists = "SELECT 1 FROM sqlite_master WHERE name = 'onceper_schema'"
    migration_lock = apps_lock = "SELECT 1"  # the transaction is the lock

    def __init__(self, path: str, *, migrate: bool) -> None:
        super().__init__(migrate=migrate or path == MEMORY)
        if sqlite3.sqlite_version_info < (3, 35):
            raise DatabaseError(f"onceper needs SQLite 3.35 or newer, and this Python has {sqlite3.sqlite_version}")
        self.path = None if path == MEMORY else Path(path).expanduser().resolve()
        self.is_relative = path != MEMORY and not Path(path).expanduser().is_absolute()
        self.label = f"SQLite database {self.path or MEMORY}"
        self._writer = _Line()
        self._reader, self._urgent_reader = (_Line(), _Line()) if self.path else (self._writer, self._writer)
        _open.add(self)

    @staticmethod
    @functools.cache
    def rows(**columns: type) -> str:
        fields = ", ".join(f"json_extract(value, '$[{index}]') AS {name}" for index, name in enumerate(columns))
        return f"(SELECT {fields} FROM json_each(:rows)) AS r"

    def read_many(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]:
        self._check()
        # A slow page must not keep the worker's own reads waiting.
        reader = self._urgent_reader if urgent and not self._reader.is_mine else self._reader
        return self._read(lambda line: [line(*statement) for statement in statements], reader)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self._check()
        line = self._reader
        self._acquire(line, lambda line: line("SAVEPOINT snapshot"))
        outer, line.snapshot_of = line.snapshot_of, threading.get_ident()
        try:
            yield
        finally:
            line.snapshot_of = outer
            try:
                if line.connection and line.connection.in_transaction:
                    line("RELEASE snapshot")
            finally:
                line.lock.release()

    def write(self, sql: str, params: Params = {}, /) -> Rows:
        return self.batch([(sql, params)])[0]

    def batch(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]:
        with self.transaction() as session:
            return [session(*statement) for statement in statements]

    @contextmanager
    def transaction(self, *, check: bool = True) -> Iterator[Session]:
        if check:
            self._check()
        line = self._writer
        self._acquire(line, self._begin)
        try:
            if check and not self.checked and schema.must_migrate(self, line):  # the file has just turned out new
                schema.migrate(self, line)
            if check:
                schema.require_served(self, line)
            yield line
            line("COMMIT")
        except sqlite3.Error as error:
            raise self._failure(error) from None
        finally:
            try:
                if line.connection and line.connection.in_transaction:
                    line.connection.rollback()
            finally:
                line.lock.release()

    def pending(self) -> list[str]:
        if self.path and not self.path.exists():
            return schema.migrations(self.dialect)
        return self._read(lambda line: schema.pending(self, line))

    def script(self, session: Session, text: str) -> None:
        # executescript would commit first, and so give up the lock.
        statement = ""
        for line in text.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                session(statement)
                statement = ""

    def adopt(self, session: Session, driver: object) -> None:
        file = session("PRAGMA database_list")[0][2]
        if not self.path or (file != str(self.path) and Path(file).resolve() != self.path):
            raise InvalidInput(f"connection: it is open on {file or MEMORY}, but the jobs live in {self.label}")
        # A transaction that has read cannot wait for the write lock, so where a reader never waits, we read.
        if not self.checked and session("PRAGMA journal_mode") == [("wal",)]:
            self.checked = not self.pending()
        self._migrate_in(session)

    def _migrate_in(self, session: Session) -> None:
        # The user's transaction may hold the only write lock, so a first use migrates inside it.
        if not self.checked and schema.must_migrate(self, session):
            session("SAVEPOINT onceper")
            try:
                schema.migrate(self, session)
            except BaseException:
                session("ROLLBACK TO onceper")
                raise
            finally:
                session("RELEASE onceper")

    def notify(self, lanes: Iterable[str]) -> None:
        """Listeners see every commit by themselves."""

    def listen(self, heard: Callable[[str], None], stop: threading.Event) -> None:
        seen = None
        while not stop.wait(WATCH_SECONDS if self.path else None):
            if seen != (seen := self.read("PRAGMA data_version", urgent=True)):
                heard("")

    def leader_lock(self) -> FileLock:
        return FileLock(self.path and self.path.with_name(f"{self.path.name}-leader"))

    def server_time(self) -> None:
        return None

    def fold_totals(self) -> None:
        self.write("DELETE FROM onceper_totals WHERE jobs = 0 AND pruned = 0")

    def close(self) -> None:
        for line in self.file_lines():
            if line.lock.acquire(timeout=0.1):
                line.close()
                line.lock.release()

    def file_lines(self) -> list[_Line]:
        return [self._writer, self._reader, self._urgent_reader] if self.path else []

    def _check(self) -> None:
        if not self.checked:
            if self._read(lambda line: schema.must_migrate(self, line)):
                with self.transaction(check=False) as session:
                    schema.migrate(self, session)
            self.checked = True

    def _read(self, step: Callable[[_Line], T], line: _Line | None = None) -> T:
        result = self._acquire(line := line or self._reader, step)
        line.lock.release()
        return result

    def _acquire(self, line: _Line, step: Callable[[_Line], T]) -> T:
        """Lock the line and run its first step, again while the file is busy. On success the line stays locked."""
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            line.lock.acquire()
            try:
                if not line.connection or (not line.connection.in_transaction and line.file != self._file()):
                    self._leave_old_file(line)
                    self._connect(line)
                return step(line)
            except BaseException as error:
                line.lock.release()
                if not isinstance(error, sqlite3.Error):
                    raise
                if not _busy(error) or time.monotonic() > give_up:
                    raise self._failure(error) from None
            time.sleep(0.002)

    def _file(self, suffix: str = "") -> int | None:
        try:
            return os.stat(f"{self.path}{suffix}").st_ino if self.path else None
        except OSError:
            return None

    def _logs(self) -> set[int]:
        return {file for suffix in ("-wal", "-shm") if (file := self._file(suffix))}

    def _leave_old_file(self, line: _Line) -> None:
        """Nobody would see our writes to a deleted or replaced file, and SQLite would apply its log to the new one."""
        for old in self.file_lines():
            if old.connection and old.file != self._file():
                self.checked = False
                if old.logs & self._logs():
                    raise DatabaseError(
                        f"{self.label} was deleted or replaced while in use, and the old one's -wal and -shm files "
                        "would corrupt a new one: put it back, or delete those two"
                    )
        line.close()

    def _connect(self, line: _Line) -> None:
        if self.path and not self.may_migrate and not self.path.exists():
            raise DatabaseError(f"{self.label} does not exist: check the path, or run `onceper migrate`")
        address = f"{self.path.as_uri()}?mode={'rwc' if self.may_migrate else 'rw'}" if self.path else MEMORY
        line.connection = sqlite3.connect(
            address, uri=True, timeout=0.02, isolation_level=None, check_same_thread=False
        )
        line.file, line.logs = self._file(), set()
        try:
            if line is self._writer:
                line("PRAGMA journal_mode = WAL")
                line("PRAGMA temp_store = MEMORY")  # where a statement keeps what it would need to undo itself
                line("PRAGMA synchronous = FULL")  # with less, a power cut can undo a mark and so double a send
            line("PRAGMA schema_version")  # a read opens the log
            line.logs = self._logs()
        except BaseException:
            line.close()
            raise

    @staticmethod
    def _begin(line: _Line) -> None:
        line("BEGIN IMMEDIATE")

    def _failure(self, error: sqlite3.Error) -> DatabaseError:
        self.checked = False
        if _busy(error):
            hint = "if the caller holds an open transaction on it, pass connection="
            return DatabaseLocked(f"cannot use {self.label}: {error} ({hint})")
        return DatabaseError(f"cannot use {self.label}: {error}")


def _busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


# A connection that is open across a fork makes the child's locks void, and its commits can then vanish.
_open: weakref.WeakSet[Sqlite] = weakref.WeakSet()
_forking = threading.local()


def _close_for_fork() -> None:
    _forking.lines = sorted({line for db in list(_open) for line in (db._writer, *db.file_lines())}, key=id)
    for line in _forking.lines:
        line.lock.acquire()
    for database in list(_open):
        for line in database.file_lines():
            line.close()


def _release_after_fork() -> None:
    for line in vars(_forking).pop("lines", []):
        line.lock.release()


os.register_at_fork(before=_close_for_fork, after_in_parent=_release_after_fork, after_in_child=_release_after_fork)
