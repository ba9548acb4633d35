"""Where each cron and fan-out has got to."""

from collections.abc import Sequence

from onceper.model.ticks import ScheduleRow
from onceper.store.columns import typed
from onceper.store.database import Database, Session, pack

_COLUMNS = ", ".join(ScheduleRow._fields)


class Schedules:
    def __init__(self, database: Database) -> None:
        self._db = database

    def get(self, names: Sequence[str] | None = None) -> dict[str, ScheduleRow]:
        only = "" if names is None else f"WHERE name IN (SELECT name FROM {self._db.rows(name=str)})"
        params = {"rows": pack([[name] for name in names or ()])}
        rows = self._db.read(f"SELECT {_COLUMNS} FROM onceper_schedules {only} ORDER BY name", params)
        return {row[0]: ScheduleRow._make(row) for row in rows}

    def fan_outs(self, session: Session | None) -> list[ScheduleRow]:
        rows = self._db.beside(session)(f"SELECT {_COLUMNS} FROM onceper_schedules WHERE kind = 'fan_out'")
        return list(map(ScheduleRow._make, rows))

    def put(self, schedules: Sequence[ScheduleRow]) -> None:
        """Write these rows. Of two replicas that register one spec together, the earlier cursor stands."""
        changes = ", ".join(f"{name} = excluded.{name}" for name in ScheduleRow._fields[1:])
        sql = f"""INSERT INTO onceper_schedules AS s ({_COLUMNS})
            SELECT * FROM {self._db.rows(**typed(ScheduleRow))} WHERE TRUE
            ON CONFLICT (name) DO UPDATE SET {changes}
            WHERE s.spec <> excluded.spec OR s.retired_at IS NOT NULL OR s.cursor >= excluded.cursor
               OR s.target <> excluded.target OR s.app <> excluded.app OR s.id <> excluded.id
               OR coalesce(s.unit, '') <> coalesce(excluded.unit, '') OR s.local <> excluded.local"""
        self._db.batch([(sql, {"rows": pack(sorted(schedules))})])

    def advance(self, schedules: Sequence[ScheduleRow], ran_for: Sequence[tuple[str, str]]) -> None:
        """Move cursors forward, and note by its name the occasions that each schedule has lately run for.

        A row that another replica is moving just now is left to it, and so is one whose spec has been edited.
        """
        db = self._db
        by_name = f"s.{db.row_id} = (SELECT {db.row_id} FROM onceper_schedules WHERE name = r.name {db.skip_locked})"
        moving = f"""UPDATE onceper_schedules AS s SET cursor = r.cursor, next_at = r.next_at, carried = r.carried
            FROM {db.rows(name=str, spec=str, local=int, cursor=float, next_at=float, carried=str)}
            WHERE {by_name} AND s.spec = r.spec AND s.local = r.local
              AND (s.cursor < r.cursor OR s.carried IS NOT NULL)"""
        moves = [(row.name, row.spec, row.local, row.cursor, row.next_at, row.carried) for row in schedules]
        statements = [(moving, {"rows": pack(moves)})]
        if ran_for:
            noting = f"UPDATE onceper_schedules AS s SET ran_for = r.ran_for FROM {db.rows(name=str, ran_for=str)}"
            statements.append((f"{noting} WHERE {by_name}", {"rows": pack(ran_for)}))
        db.batch(statements)

    def forget_missed_after(self, name: str, now: float) -> None:
        """Free the keys of ticks that a wrong clock recorded as missed before their time."""
        sql = """DELETE FROM onceper_jobs WHERE name = :name AND state = 'skipped'
            AND kind IN ('cron', 'fan_out', 'rule') AND finished_at > :now AND tick > :now"""
        self._db.batch([(sql, {"name": name, "now": now})])

    def retire(self, app: str, now: float) -> None:
        """Retire an app's schedules that no worker has in its code any more."""
        sql = """UPDATE onceper_schedules AS s SET retired_at = :now WHERE app = :app AND retired_at IS NULL
            AND NOT EXISTS (SELECT 1 FROM onceper_worker_names n WHERE n.name = s.name AND n.spec IS NOT NULL)"""
        self._db.batch([(sql, {"app": app, "now": now})])

    def retire_one(self, name: str, now: float) -> None:
        sql = "UPDATE onceper_schedules SET retired_at = :now WHERE name = :name AND retired_at IS NULL"
        self._db.batch([(sql, {"name": name, "now": now})])

    def unattended(self, app: str) -> set[str]:
        """An app's schedules that no worker runs as they are stored."""
        sql = """SELECT name FROM onceper_schedules s WHERE app = :app AND NOT EXISTS (
            SELECT 1 FROM onceper_worker_names n WHERE n.name = s.name AND s.retired_at IS NULL
              AND n.spec = s.spec || '|' || coalesce(s.unit, '') || '|' || s.target
                || CASE WHEN s.local = 1 THEN '|local' ELSE '' END)"""
        return {name for (name,) in self._db.read(sql, {"app": app})}
