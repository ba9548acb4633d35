"""What the SQL in this package needs from a database. SQLite and PostgreSQL each provide it."""

import functools
import json
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

Rows = list[tuple[Any, ...]]
Params = Mapping[str, Any]
Statement = tuple[str, Params]  # parameters are written `:name`

# A lane is announced at most once in this many seconds, so a worker that is woken must look again after them.
NOTIFY_GAP = 0.002
pack = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode

AFTER_ALL = "\U0010ffff"  # Added to a text, it gives the end of the range of those that begin with that text.

PARAMETER = re.compile(r"(?<![:\w']):([a-z_][a-z_0-9]*)")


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
    label: str  # It names the database in messages, and never holds a password.
    in_memory = False  # True if no other process can reach it.
    many_writers: bool  # False if one transaction's write makes all others wait.
    rows_a_statement: int  # the most jobs that one statement should change or delete
    # The few places where the two dialects differ:
    row_id: str  # the column that locates a row fastest
    skip_locked: str  # the clause that locks the selected rows, and leaves out those that others hold
    locating: str  # the condition that finds the job `j` by `r.key` and `r.id`, unless another transaction holds it
    among: str  # a template: the row's id is one of those that a query returns
    ids_for_each: str  # a template: for each row of `{rows}`, the ids of the jobs that the query `{jobs}` returns
    lines: str  # a template: the aggregate that joins a column's texts, a line each
    size: str  # a template: about how many bytes a text has
    schema_exists: str  # a query that returns a row if our tables are there
    migration_lock: str  # a statement that makes other migrations wait for this transaction
    apps_lock: str  # the same for changes to the table of apps

    def __init__(self, *, migrate: bool) -> None:
        self.may_migrate = migrate
        self.checked = False  # True while the schema is known to serve this code.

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

        Usually that is our own connection, since a SQLite transaction that has read cannot wait to write. But until the
        schema is checked, the tables may have been made in that transaction, where nobody else sees them.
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

    @contextmanager
    def batch_aside(self, statements: Sequence[Statement]) -> Iterator[list[Rows]]:
        """An urgent batch that may go on while the block runs. The list holds its results once the block has ended."""
        yield self.batch(statements, urgent=True)

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Session]:
        """For statements that depend on each other's rows. It commits unless the block raises."""

    @abstractmethod
    def pending(self) -> list[str]:
        """The migrations that the database lacks. It creates and changes nothing."""

    @abstractmethod
    def script(self, session: Session, text: str) -> None:
        """Run a migration file inside the session's transaction."""

    @abstractmethod
    def adopt(self, session: Session, driver: object) -> Session:
        """Make sure that a user's connection reaches our tables, and return the session to use on it.

        `driver` is its driver's own object.
        """

    @abstractmethod
    def notify(self, lanes: Iterable[str], after: Session | None = None) -> None:
        """Hurry the other processes' next look at these lanes. With `after`, do so once its transaction has ended."""

    @abstractmethod
    def listen(self, heard: Callable[[str], None], stop: threading.Event) -> None:
        """Until `stop`, call `heard` with each lane that may have new work, or with "" for any."""

    @abstractmethod
    def leader_lock(self) -> Lock:
        """A lock that one replica at a time can hold, and that is freed when its holder dies."""

    @abstractmethod
    def server_time(self) -> float | None:
        """The clock that replicas share, if it is not the host's."""

    @abstractmethod
    def fold_totals(self) -> None:
        """Keep the counts of jobs quick to read: add up their recent changes, and delete those that are zero."""

    @abstractmethod
    def close(self) -> None:
        """Close the idle connections. The next use opens new ones."""
