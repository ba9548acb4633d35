"""The targets whose last tries went unanswered."""

from collections.abc import Collection, Sequence

from onceper.model.rests import Rest
from onceper.store.columns import typed
from onceper.store.database import Database, Prepared, Statement, pack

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

    def end(self, name: str | None, target: str | None) -> int:
        """Either may be None, for all."""
        given = {column: value for column, value in {"name": name, "target": target}.items() if value is not None}
        where = " AND ".join(f"{column} = :{column}" for column in given) or "TRUE"
        return len(self._db.batch([(f"DELETE FROM onceper_rests WHERE {where} RETURNING 1", given)])[0])

    def forget(self, before: float) -> None:
        """Delete the rows of targets that nothing has been sent to since then."""
        db = self._db
        ids = f"SELECT {db.row_id} FROM onceper_rests WHERE tried_at < :before {db.skip_locked}"
        db.batch([(f"DELETE FROM onceper_rests WHERE {db.among.format(ids)}", {"before": before})])
