"""Where each cron and fan-out has got to."""

from collections.abc import Sequence

from onceper.store.database import Database, pack
from onceper.store.rows import ScheduleRow

_COLUMNS = ", ".join(ScheduleRow._fields)


class Schedules:
    def __init__(self, database: Database) -> None:
        self._db = database

    def get(self, names: Sequence[str] | None = None) -> dict[str, ScheduleRow]:
        only = "" if names is None else f"WHERE name IN (SELECT name FROM {self._db.rows(('name',))})"
        params = {"rows": pack([[name] for name in names or ()])}
        rows = self._db.read(f"SELECT {_COLUMNS} FROM onceper_schedules {only} ORDER BY name", params)
        return {row[0]: ScheduleRow._make(row) for row in rows}

    def put(self, schedules: Sequence[ScheduleRow]) -> None:
        """Write these rows. Of two replicas that register one spec together, the earlier cursor stands."""
        changes = ", ".join(f"{name} = excluded.{name}" for name in ScheduleRow._fields[1:])
        sql = f"""INSERT INTO onceper_schedules AS s SELECT * FROM {self._db.rows(ScheduleRow._fields)} WHERE TRUE
            ON CONFLICT (name) DO UPDATE SET {changes}
            WHERE s.spec <> excluded.spec OR s.retired_at IS NOT NULL OR s.cursor >= excluded.cursor"""
        self._db.batch([(sql, {"rows": pack(sorted(schedules))})])

    def advance(self, cursors: Sequence[tuple[str, float, float | None]]) -> None:
        """Move cursors forward. A row that another replica is moving just now is left to it."""
        db = self._db
        sql = f"""UPDATE onceper_schedules AS s SET cursor = r.cursor, next_at = r.next_at
            FROM {db.rows(("name", "cursor", "next_at"))}
            WHERE s.{db.row_id} = (SELECT {db.row_id} FROM onceper_schedules WHERE name = r.name {db.skip_locked})
              AND s.cursor < r.cursor"""
        db.batch([(sql, {"rows": pack(cursors)})])

    def forget_missed_after(self, name: str, now: float) -> None:
        """Free the keys of ticks that a wrong clock recorded as missed before their time."""
        sql = """DELETE FROM onceper_jobs WHERE name = :name AND state = 'skipped'
            AND kind IN ('cron', 'fan_out', 'rule') AND finished_at > :now AND tick > :now"""
        self._db.batch([(sql, {"name": name, "now": now})])

    def retire(self, app: str, now: float) -> None:
        """Retire an app's schedules that no worker has in its code any more."""
        sql = """UPDATE onceper_schedules AS s SET retired_at = :now WHERE app = :app AND retired_at IS NULL
            AND NOT EXISTS (SELECT 1 FROM onceper_worker_names n WHERE n.name = s.name)"""
        self._db.batch([(sql, {"app": app, "now": now})])
