"""Numbered migrations, and the check that a database's schema serves this code."""

import functools
from pathlib import Path

from onceper.errors import DatabaseError
from onceper.store.database import Database, Params, Rows, Session

# Three partial indexes spell their condition so, and a query that is meant for one of them must do the same. The
# concatenation rules out the index of all queued jobs, which PostgreSQL may take when it has no good statistics.
IS_QUEUED = "state || '' = 'queued'"


def migrations(dialect: str) -> list[str]:
    return [file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob(f"migrations/{dialect}/*.sql"))]


@functools.cache
def serves() -> str:
    """SQL that is true while the schema serves this code. A migration may end that under a running process."""
    return f"(SELECT oldest_code <= {len(migrations('sqlite'))} FROM onceper_schema)"


def require_served(database: Database, session: Session) -> None:
    """Raise if a migration has left this code behind."""
    if not session(f"SELECT 1 WHERE {serves()}"):
        database.checked = False
        pending(database, session)  # It raises the error that names both versions.


def guarded(database: Database, session: Session, sql: str, params: Params) -> Rows:
    """Run a write that has `serves()` in its condition and returns what it changed. Raises if that stopped it."""
    rows = session(sql, params)
    if not rows:
        require_served(database, session)
    return rows


def pending(database: Database, session: Session) -> list[str]:
    """The migrations that the database still lacks."""
    ours = migrations(database.dialect)
    if not session(database.schema_exists):
        return ours
    [(version, oldest_code)] = session("SELECT version, oldest_code FROM onceper_schema")
    if oldest_code > len(ours):
        raise DatabaseError(
            f"{database.label} has schema version {version}, which needs code written for version {oldest_code} "
            f"or later; this is for version {len(ours)}: upgrade onceper"
        )
    return ours[version:]


def must_migrate(database: Database, session: Session) -> bool:
    """Whether migrations are pending. Raises if they are, and this process may not apply them."""
    behind = bool(pending(database, session))
    if behind and not database.may_migrate:
        raise DatabaseError(
            f"{database.label} has no up-to-date onceper tables: check the address, or run `onceper migrate`"
        )
    return behind


def migrate(database: Database, session: Session) -> None:
    """Apply what is pending, in the session's open transaction."""
    session(database.migration_lock)
    for text in pending(database, session):
        database.script(session, text)
