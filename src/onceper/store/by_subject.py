"""What one subject has. Each query stays on an index of subjects, so other subjects' jobs cost nothing."""

from collections.abc import Collection
from typing import NamedTuple

from onceper.store.database import Database, Statement, pack


class Going(NamedTuple):
    key: str
    name: str
    state: str
    run_at: float


class Sent(NamedTuple):
    """A job for a period: the original, or a second send."""

    key: str
    name: str
    period: str
    again: str
    state: str


class BySubject:
    def __init__(self, database: Database) -> None:
        self._db = database

    def has_jobs(self, subject: str) -> bool:
        some = "SELECT 1 FROM onceper_jobs WHERE subject = :subject AND finished_at IS {} NULL LIMIT 1"
        return any(self._db.read_many([(some.format(word), {"subject": subject}) for word in ("", "NOT")]))

    def going(self, subject: str, names: Collection[str], limit: int) -> list[Going]:
        """The first jobs of each name that wait or run, in the order of enqueueing."""
        sql = """SELECT key, name, state, run_at FROM onceper_jobs
            WHERE subject = :subject AND name = :name AND finished_at IS NULL ORDER BY id LIMIT :limit"""
        statements: list[Statement] = [(sql, {"subject": subject, "name": name, "limit": limit}) for name in names]
        return [Going._make(row) for rows in (self._db.read_many(statements) if names else []) for row in rows]

    def ended(self, subject: str, groups: Collection[tuple[str, str]], limit: int) -> list[tuple[str, str, int]]:
        """How many jobs it has in each group, which is a name and a final state, counted up to `limit`."""
        some = """SELECT 1 FROM onceper_jobs j
            WHERE j.subject = :subject AND j.name = r.name AND j.state = r.state AND j.finished_at IS NOT NULL
            ORDER BY j.finished_at LIMIT :limit"""
        sql = f"SELECT name, state, (SELECT count(*) FROM ({some}) AS few) FROM {self._db.rows(name=str, state=str)}"
        rows = self._db.read(sql, {"rows": pack(list(groups)), "subject": subject, "limit": limit}) if groups else []
        return [row for row in rows if row[2]]

    def in_periods(self, subject: str) -> list[Sent]:
        sql = f"SELECT {', '.join(Sent._fields)} FROM onceper_jobs WHERE subject = :subject AND period IS NOT NULL"
        return list(map(Sent._make, self._db.read(sql, {"subject": subject})))
