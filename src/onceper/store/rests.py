"""The targets whose last tries went unanswered."""

from collections.abc import Collection, Sequence

from onceper.model.rests import Rest
from onceper.store.columns import typed
from onceper.store.database import Database, Prepared, Statement, pack
from onceper.store.schema import IS_QUEUED

_COLUMNS = ", ".join(f"s.{name}" for name in Rest._fields)
Key = tuple[str, str]  # a name and a target


class Rests:
    def __init__(self, database: Database) -> None:
        self._db = database

    def names(self, among: Collection[str]) -> set[str]:
        """Those of these names that have any row."""
        some = "SELECT 1 FROM onceper_rests WHERE name = r.name LIMIT 1"
        sql = Prepared(f"SELECT name FROM {self._db.rows(name=str)} WHERE ({some}) = 1")
        return {name for (name,) in self._db.read(sql, {"rows": pack([[name] for name in among])}, urgent=True)}

    def get(self, keys: Collection[Key]) -> dict[Key, Rest]:
        db = self._db
        by_key = f"SELECT {db.row_id} FROM onceper_rests WHERE name = r.name AND target = r.target"
        sql = Prepared(f"""SELECT {_COLUMNS} FROM {db.rows(name=str, target=str)} CROSS JOIN onceper_rests s
            WHERE s.{db.row_id} = ({by_key})""")
        rows = db.read(sql, {"rows": pack(list(keys))}, urgent=True) if keys else []
        return {(rest.name, rest.target): rest for rest in map(Rest._make, rows)}

    def write(self, changed: Sequence[Rest], over: Collection[Key] = ()) -> set[Key]:
        """Store each changed one, unless someone else has since it was read. Returns those that were stored."""
        db = self._db
        changes = ", ".join(f"{name} = excluded.{name}" for name in Rest._fields if name not in ("name", "target"))
        storing = f"""INSERT INTO onceper_rests AS s ({", ".join(Rest._fields)})
            SELECT * FROM {db.rows(**typed(Rest))} WHERE TRUE
            ON CONFLICT (name, target) DO UPDATE SET {changes} WHERE s.revision + 1 = excluded.revision
            RETURNING name, target"""
        # Rows are locked in one order, and the deletion waits for none, so two workers cannot deadlock.
        rows = [rest._replace(revision=rest.revision + 1) for rest in sorted(changed, key=lambda rest: rest[:2])]
        statements: list[Statement] = [(storing, {"rows": pack(rows)})]
        if over:
            by_key = f"SELECT {db.row_id} FROM onceper_rests WHERE name = r.name AND target = r.target {db.skip_locked}"
            ids = f"SELECT ({by_key}) FROM {db.rows(name=str, target=str)}"
            statements.append((f"DELETE FROM onceper_rests WHERE {db.among.format(ids)}", {"rows": pack(list(over))}))
        return set(db.batch(statements, urgent=True)[0])

    def holding_work(self, name: str, limit: int) -> list[Rest]:
        """The name's oldest rests among those whose target still has a job to be sent."""
        # The target's scope takes up its first 8 or 7 characters.
        sql = f"""SELECT {_COLUMNS} FROM onceper_rests s WHERE name = :name AND since IS NOT NULL AND CASE
            WHEN target LIKE 'subject:%' THEN (SELECT 1 FROM onceper_jobs j
                WHERE j.subject = substr(s.target, 9) AND j.name = s.name AND j.finished_at IS NULL LIMIT 1)
            ELSE coalesce(
                (SELECT 1 FROM onceper_jobs j WHERE j.{IS_QUEUED} AND j.release_at IS NOT NULL
                    AND j.lane > :first_lane AND j.lane < :last_lane AND j.held_by || '' = s.target LIMIT 1),
                (SELECT 1 FROM onceper_jobs j
                    WHERE j.name = s.name AND j.failing_since IS NOT NULL AND j.origin = substr(s.target, 8) LIMIT 1))
            END = 1 ORDER BY since LIMIT :limit"""
        params = {"name": name, "first_lane": f"{name}:", "last_lane": f"{name};", "limit": limit}
        return list(map(Rest._make, self._db.read(sql, params)))

    def targets(self, name: str) -> set[str]:
        """Those that rest under this name."""
        sql = "SELECT target FROM onceper_rests WHERE name = :name AND since IS NOT NULL"
        return {target for (target,) in self._db.read(sql, {"name": name})}

    def counts(self) -> list[tuple[str, str, str | None, int]]:
        """How many rests there are, by name, scope and class."""
        scope = "CASE WHEN target LIKE 'subject:%' THEN 'subject' ELSE 'origin' END"
        return self._db.read(f"""SELECT name, {scope}, error_class, count(*) FROM onceper_rests
            WHERE since IS NOT NULL GROUP BY 1, 2, 3""")

    def end(self, name: str | None, targets: Sequence[str]) -> int:
        """Without a name, under all names. Without targets, of all targets. Returns how many had begun to rest."""
        terms = ["name = :name"] if name else []
        if targets:
            terms.append(f"target IN (SELECT target FROM {self._db.rows(target=str)})")
        params = {"name": name, "rows": pack([[target] for target in targets])}
        sql = f"DELETE FROM onceper_rests WHERE {' AND '.join(terms) or 'TRUE'} RETURNING since, quiet_until"
        return sum(since is not None or quiet_until > 0 for since, quiet_until in self._db.batch([(sql, params)])[0])

    def forget(self, before: float) -> None:
        """Delete the rows of targets that nothing has been sent to since then."""
        db = self._db
        ids = f"SELECT {db.row_id} FROM onceper_rests WHERE tried_at < :before {db.skip_locked}"
        db.batch([(f"DELETE FROM onceper_rests WHERE {db.among.format(ids)}", {"before": before})])
