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
from onceper.store.address import MEMORY
from onceper.store.database import Database, Params, Rows, Session, Statement
from onceper.store.drivers import checkpoints
from onceper.store.drivers.locks import FileLock

T = TypeVar("T")

BUSY_SECONDS = 60  # how long a call waits for another connection's transaction
WATCH_SECONDS = 0.025


class Handle:
    """A connection that one thread uses at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # A database in memory has one handle, so a transaction's reads take it again.
        self.connection: sqlite3.Connection | None = None
        self.inode: int | None = None  # of the file that it was opened on
        self.log_inodes: set[int] = set()  # of that file's -wal and -shm
        self.snapshot_thread: int | None = None

    @property
    def in_my_snapshot(self) -> bool:
        return self.snapshot_thread == threading.get_ident()

    @property
    def in_transaction(self) -> bool:
        return self.connection is not None and self.connection.in_transaction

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
    rows_a_statement = 32  # Until a statement ends, each row stays in memory as it was, payload and all.
    row_id = "rowid"
    skip_locked = ""
    locating = "j.id = r.id"
    among = "rowid IN ({})"
    ids_for_each = "SELECT j.rowid FROM {rows} CROSS JOIN onceper_jobs j WHERE j.rowid IN ({jobs})"
    lines = "group_concat({}, char(10))"
    size = "length({})"
    schema_exists = "SELECT 1 FROM sqlite_master WHERE name = 'onceper_schema'"
    migration_lock = apps_lock = "SELECT 1"  # A transaction that writes already excludes all others.

    def __init__(self, path: str, *, migrate: bool) -> None:
        super().__init__(migrate=migrate or path == MEMORY)
        if sqlite3.sqlite_version_info < (3, 35):
            raise DatabaseError(f"onceper needs SQLite 3.35 or newer, and this Python has {sqlite3.sqlite_version}")
        try:
            self.path = None if path == MEMORY else Path(path).expanduser().resolve()
        except (OSError, RuntimeError) as error:  # Its ~user is unknown, or its links go in a circle.
            raise DatabaseError(f"cannot find the SQLite database {path[:200]!r}: {str(error)[:200]}") from None
        self.in_memory = self.path is None
        self.is_relative = path != MEMORY and not Path(path).expanduser().is_absolute()
        self.label = f"SQLite database {self.path or MEMORY}"
        self._makes_checkpoints = checkpoints.has_reset_bug(sqlite3.sqlite_version_info)
        self._writer = Handle()
        self._reader = Handle() if self.path else self._writer
        self._urgent_reader = Handle() if self.path else self._writer
        _open.add(self)

    @staticmethod
    @functools.cache
    def rows(**columns: type) -> str:
        fields = ", ".join(f"json_extract(value, '$[{index}]') AS {name}" for index, name in enumerate(columns))
        return f"(SELECT {fields} FROM json_each(:rows)) AS r"

    def read_many(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]:
        self._check()
        # A slow page must not keep the worker's own reads waiting.
        reader = self._urgent_reader if urgent and not self._reader.in_my_snapshot else self._reader
        return self._read(lambda handle: [handle(*statement) for statement in statements], reader)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self._check()
        handle = self._reader
        self._acquire(handle, lambda handle: handle("SAVEPOINT snapshot"))
        outer = handle.snapshot_thread
        handle.snapshot_thread = threading.get_ident()
        try:
            yield
        finally:
            handle.snapshot_thread = outer
            try:
                if handle.in_transaction:
                    handle("RELEASE snapshot")
            finally:
                handle.lock.release()

    def write(self, sql: str, params: Params = {}, /) -> Rows:
        return self.batch([(sql, params)])[0]

    def batch(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]:
        with self.transaction() as session:
            return [session(*statement) for statement in statements]

    @contextmanager
    def transaction(self, *, check: bool = True) -> Iterator[Session]:
        if check:
            self._check()
        handle = self._writer
        self._acquire(handle, self._begin)
        try:
            if check:
                if not self.checked and schema.must_migrate(self, handle):  # Connecting found the file replaced.
                    schema.migrate(self, handle)
                schema.require_served(self, handle)
            yield handle
            handle("COMMIT")
            if self.path and self._makes_checkpoints:
                checkpoints.checkpoint_if_due(self.path, handle)
        except sqlite3.Error as error:
            raise self._failure(error) from None
        finally:
            try:
                if handle.connection and handle.connection.in_transaction:
                    handle.connection.rollback()
            finally:
                handle.lock.release()

    def pending(self) -> list[str]:
        if self.path and not self.path.exists():
            return schema.migrations(self.dialect)
        return self._read(lambda handle: schema.pending(self, handle))

    def script(self, session: Session, text: str) -> None:
        # executescript would commit first, and so give up the lock.
        statement = ""
        for line in text.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                session(statement)
                statement = ""

    def adopt(self, session: Session, driver: object) -> Session:
        file = session("PRAGMA database_list")[0][2]
        if not self.path or (file != str(self.path) and Path(file).resolve() != self.path):
            raise InvalidInput(f"connection: it is open on {file or MEMORY}, but the jobs live in {self.label}")
        # Once the user's transaction has read, it can no longer wait for the write lock. So the schema is read on
        # our own connection, which in WAL mode that transaction cannot block.
        if not self.checked and session("PRAGMA journal_mode") == [("wal",)]:
            self.checked = not self.pending()
        self._migrate_in(session)
        return session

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

    def notify(self, lanes: Iterable[str], after: Session | None = None) -> None:
        """Listeners see every commit by themselves."""

    def listen(self, heard: Callable[[str], None], stop: threading.Event) -> None:
        seen = None
        while not stop.wait(WATCH_SECONDS if self.path else None):
            version = self.read("PRAGMA data_version", urgent=True)
            if version != seen:
                seen = version
                heard("")

    def leader_lock(self) -> FileLock:
        return FileLock(self.path and self.path.with_name(f"{self.path.name}-leader"))

    def server_time(self) -> None:
        return None

    def fold_totals(self) -> None:
        self.write("DELETE FROM onceper_totals WHERE jobs = 0 AND pruned = 0")

    def close(self) -> None:
        for handle in self.file_handles():
            if handle.lock.acquire(timeout=0.1):
                handle.close()
                handle.lock.release()

    def file_handles(self) -> list[Handle]:
        return [self._writer, self._reader, self._urgent_reader] if self.path else []

    def _check(self) -> None:
        if not self.checked:
            if self._read(lambda handle: schema.must_migrate(self, handle)):
                with self.transaction(check=False) as session:
                    schema.migrate(self, session)
            self.checked = True

    def _read(self, step: Callable[[Handle], T], handle: Handle | None = None) -> T:
        handle = handle or self._reader
        result = self._acquire(handle, step)
        handle.lock.release()
        return result

    def _acquire(self, handle: Handle, step: Callable[[Handle], T]) -> T:
        """Lock the handle and run its first step, again while the file is busy. On success the handle stays locked."""
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            handle.lock.acquire()
            try:
                if not handle.connection or (not handle.in_transaction and handle.inode != self._inode()):
                    self._notice_replaced_file()
                    handle.close()
                    self._connect(handle)
                return step(handle)
            except BaseException as error:
                handle.lock.release()
                if not isinstance(error, sqlite3.Error):
                    raise
                if not _busy(error) or time.monotonic() > give_up:
                    raise self._failure(error) from None
            time.sleep(0.002)

    def _inode(self, suffix: str = "") -> int | None:
        try:
            return os.stat(f"{self.path}{suffix}").st_ino if self.path else None
        except OSError:
            return None

    def _log_inodes(self) -> set[int]:
        return {inode for suffix in ("-wal", "-shm") if (inode := self._inode(suffix))}

    def _notice_replaced_file(self) -> None:
        """Nobody would see our writes to a deleted or replaced file, and SQLite would apply its log to the new one."""
        for handle in self.file_handles():
            if handle.connection and handle.inode != self._inode():
                self.checked = False
                if handle.log_inodes & self._log_inodes():
                    raise DatabaseError(
                        f"{self.label} was deleted or replaced while in use, and the old one's -wal and -shm files "
                        "would corrupt a new one: put it back, or delete those two"
                    )

    def _connect(self, handle: Handle) -> None:
        if self.path and not self.may_migrate and not self.path.exists():
            raise DatabaseError(f"{self.label} does not exist: check the path, or run `onceper migrate`")
        mode = "rwc" if self.may_migrate else "rw"
        address = f"{self.path.as_uri()}?mode={mode}" if self.path else MEMORY
        handle.connection = sqlite3.connect(
            address, uri=True, timeout=0.02, isolation_level=None, check_same_thread=False
        )
        handle.inode = self._inode()
        handle.log_inodes = set()
        try:
            if handle is self._writer:
                handle("PRAGMA journal_mode = WAL")
                handle("PRAGMA temp_store = MEMORY")  # That is where a statement keeps what it needs to undo itself.
                handle("PRAGMA synchronous = FULL")  # With less, a power cut can undo a mark and so double a send.
                if self._makes_checkpoints:
                    checkpoints.take_over(handle)
            handle("PRAGMA schema_version")  # Any read opens the log.
            handle.log_inodes = self._log_inodes()
        except BaseException:
            handle.close()
            raise

    @staticmethod
    def _begin(handle: Handle) -> None:
        handle("BEGIN IMMEDIATE")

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
    handles = {handle for database in list(_open) for handle in (database._writer, *database.file_handles())}
    _forking.handles = sorted(handles, key=id)  # One order keeps two threads that fork at once from deadlocking.
    for handle in _forking.handles:
        handle.lock.acquire()
    for database in list(_open):
        for handle in database.file_handles():
            handle.close()


def _release_after_fork() -> None:
    for handle in vars(_forking).pop("handles", []):
        handle.lock.release()


os.register_at_fork(before=_close_for_fork, after_in_parent=_release_after_fork, after_in_child=_release_after_fork)
