"""What the SQL in this package needs from a database. SQLite and PostgreSQL each provide it."""

import functools
import json
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Rows = list[tuple[Any, ...]]
Params = Mapping[str, Any]
Statement = tuple[str, Params]  # parameters are written `:name`

NOTIFY_GAP = 0.002  # a lane is announced no more often than this, so a worker that is woken looks again after it
pack = functools.partial(json.dumps, ensure_ascii=False, check_circular=False, separators=(",", ":"))

PARAMETER = re.compile(r"(?<![:\w']):([a-z_]+)")


@functools.lru_cache(maxsize=512)
def placeholders(sql: str) -> str:
    """The statement with its parameters written `%(name)s`."""
    return PARAMETER.sub(r"%(\1)s", sql.replace("%", "%%"))


class Prepared(str):
    """A statement that runs often enough to be worth preparing."""


class Session(Protocol):
    """Runs one statement and returns its rows."""

    def __call__(self, sql: str, params: Params = ..., /) -> Rows: ...


class Lock(Protocol):
    def hold(self) -> bool:
        """Take it if it is free, and tell whether it is ours. It never waits."""

    def release(self) -> None: ...


class Database(ABC):
    dialect: str
    label: str  # for messages: never holds a password
    many_writers: bool
    rows_a_statement: int  # the most jobs that one statement should change or delete
    # The few places where the two dialects differ:
    row_id: str
    skip_locked: str
    among: str  # a template: the row's id is one of those that a query returns
    ids_for_each: str  # a template: for each row of `{rows}`, the ids of the jobs that the query `{jobs}` returns
    lines: str  # a template: the aggregate that joins a column's texts, a line each
    size: str  # a template: about how many bytes a text has
    schema_exists: str
    migration_lock: str
    apps_lock: str

    def __init__(self, *, migrate: bool) -> None:
        self.may_migrate = migrate
        self.checked = False  # the schema is known to serve this code

    @abstractmethod
    def rows(self, **columns: type) -> str:
        """SQL for a table `r` with these columns of str, int or float, read from `:rows`, a packed list of lists."""

    def pieces(self, rows: Sequence[Sequence[Any]]) -> list[str]:
        """Rows that name jobs to change, packed for as many statements as that should take."""
        most = self.rows_a_statement
        return [pack(rows[start : start + most]) for start in range(0, len(rows), most)]

    def returned(self, alias: str, column: str) -> str:
        """In RETURNING, SQLite sees only the changed table and knows no alias for it."""
        return column if self.dialect == "sqlite" else f"{alias}.{column}"

    @abstractmethod
    def read_many(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]: ...

    def read(self, sql: str, params: Params = {}, /, *, urgent: bool = False) -> Rows:
        return self.read_many([(sql, params)], urgent=urgent)[0]

    def beside(self, session: Session | None) -> Session:
        """Where to read on behalf of a user's transaction.

        On SQLite that transaction must not read before it writes, but it alone sees tables that it has just made.
        """
        return session if session and not self.checked else self.read

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Inside it, this thread's reads all see the database at one instant."""

    @abstractmethod
    def write(self, sql: str, params: Params = ..., /) -> Rows:
        """Run one statement and commit."""

    @abstractmethod
    def batch(self, statements: Sequence[Statement], *, urgent: bool = False) -> list[Rows]:
        """Run the statements as one transaction, in one round trip. An urgent batch never waits for a connection."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Session]: ...

    @abstractmethod
    def pending(self) -> list[str]:
        """The migrations that the database lacks. It creates and changes nothing."""

    @abstractmethod
    def script(self, session: Session, text: str) -> None:
        """Run a migration file inside the session's transaction."""

    @abstractmethod
    def adopt(self, session: Session, driver: object) -> None:
        """Make sure that a user's connection reaches our tables. `driver` is its driver's own object."""

    @abstractmethod
    def notify(self, lanes: Iterable[str]) -> None:
        """Hurry the other processes' next look at these lanes."""

    @abstractmethod
    def listen(self, heard: Callable[[str], None], stop: threading.Event) -> None:
        """Until `stop`, call `heard` with each lane that may have new work, or with "" for any."""

    @abstractmethod
    def leader_lock(self) -> Lock: ...

    @abstractmethod
    def server_time(self) -> float | None:
        """The clock that replicas share, if it is not the host's."""

    @abstractmethod
    def fold_totals(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Close the idle connections. The next use opens new ones."""
