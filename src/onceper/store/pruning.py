"""Deleting finished jobs, a batch at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from onceper.store.columns import typed
from onceper.store.database import Database, Statement, pack


class ExpiryGroup(NamedTuple):
    """The jobs of one name, state and kind that finished before `at`."""

    name: str
    state: str
    kind: str
    at: float


class Expired(NamedTuple):
    key: str
    period: str | None
    zone: str | None
    again: str
    rule_id: str | None


_IN_GROUP = """onceper_jobs j WHERE finished_at IS NOT NULL
    AND j.name = {0}name AND j.state = {0}state AND j.kind = {0}kind AND finished_at < {0}at
    AND coalesce(kept_from, 0) < {0}at"""


class Pruning:
    def __init__(self, database: Database) -> None:
        self._db = database

    def counts(self, groups: Sequence[ExpiryGroup], limit: int) -> list[tuple[ExpiryGroup, int]]:
        """The groups that are not empty, each counted up to `limit`."""
        some = f"SELECT 1 FROM {_IN_GROUP.format('r.')} LIMIT :limit"
        sql = f"SELECT r.*, (SELECT count(*) FROM ({some}) AS few) FROM {self._db.rows(**typed(ExpiryGroup))}"
        rows = self._db.read(sql, {"rows": pack(groups), "limit": limit}) if groups else []
        return [(ExpiryGroup._make(row[:-1]), row[-1]) for row in rows if row[-1]]

    def oldest(self, group: ExpiryGroup, limit: int) -> list[Expired]:
        sql = f"""SELECT {", ".join(Expired._fields)} FROM {_IN_GROUP.format(":")}
            ORDER BY finished_at LIMIT :limit"""
        return list(map(Expired._make, self._db.read(sql, {**group._asdict(), "limit": limit})))

    def keep_from(self, instants: Sequence[tuple[str, float]]) -> None:
        """Have each of these jobs kept as if it had finished at that instant."""
        db = self._db
        sql = f"""UPDATE onceper_jobs AS j SET kept_from = r.kept_from FROM {db.rows(key=str, kept_from=float)}
            WHERE j.{db.row_id} = (SELECT {db.row_id} FROM onceper_jobs WHERE key = r.key {db.skip_locked})"""
        db.batch([(sql, {"rows": pack(instants)})])

    def delete(
        self,
        group: ExpiryGroup,
        keys: Sequence[str],
        *,
        seal: Sequence[tuple[str, str]] = (),
        successes: Sequence[tuple[str, str]] = (),
        last_run: str | None = None,
    ) -> int:
        """Delete those still in the group, and leave behind what must outlast them.

        That is a seal on each period and label, each rule's newest success, and the key of a cron's last run.
        """
        db, statements = self._db, list[Statement]()
        if seal:
            sql = f"""INSERT INTO onceper_periods (name, period, again, sealed)
                SELECT :name, period, again, 1 FROM {db.rows(period=str, again=str)}
                WHERE TRUE ON CONFLICT (name, period, again) DO UPDATE SET sealed = 1"""
            # It commits first. An enqueue takes no lock, so it must see the seal before it can find the key free.
            db.batch([(sql, {"name": group.name, "rows": pack(sorted(seal))})])
        if successes:
            sql = f"""UPDATE onceper_rules AS s SET pruned_success = r.success FROM {db.rows(id=str, success=str)}
                WHERE s.{db.row_id} = (SELECT {db.row_id} FROM onceper_rules WHERE id = r.id {db.skip_locked})
                  AND coalesce(s.pruned_success, '') < r.success"""
            statements.append((sql, {"rows": pack(successes)}))
        if last_run:
            sql = """UPDATE onceper_names SET pruned_key = :key, pruned_state = :state
                WHERE name = :name AND coalesce(pruned_key, '') < :key"""
            statements.append((sql, {"name": group.name, "state": group.state, "key": last_run}))
        found = f"""SELECT (SELECT {db.row_id} FROM onceper_jobs
            WHERE key = r.key AND state || '' = :state AND finished_at + 0 < :at {db.skip_locked})
            FROM {db.rows(key=str)}"""
        sql = f"DELETE FROM onceper_jobs WHERE {db.among.format(found)} RETURNING 1"
        params = {"state": group.state, "at": group.at}
        deletions = [(sql, {**params, "rows": piece}) for piece in db.pieces([[key] for key in keys])]
        return sum(map(len, db.batch([*statements, *deletions])[len(statements) :]))
