"""What the database knows of each job name, for processes that lack its code: its settings, and its pauses."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from onceper.model.pauses import PastPause
from onceper.model.retention import NameRow
from onceper.store.columns import typed
from onceper.store.database import Database, Session, pack


class PauseRow(NamedTuple):
    name: str
    activity: str
    at: float
    by: str


_SET = ("name", "version", "keep", "earlier_keeps", "settle")


class Names:
    def __init__(self, database: Database) -> None:
        self._db = database

    def put(self, names: Iterable[NameRow]) -> None:
        """Write each name's version, what it knows of `keep`, and its lookup's `settle`."""
        changes = ", ".join(f"{column} = excluded.{column}" for column in _SET[1:])
        sql = f"""INSERT INTO onceper_names ({", ".join(_SET)})
            SELECT * FROM {self._db.rows(**typed(NameRow, _SET))} WHERE TRUE
            ON CONFLICT (name) DO UPDATE SET {changes}"""
        if rows := [[getattr(name, column) for column in _SET] for name in sorted(names, key=lambda name: name.name)]:
            self._db.batch([(sql, {"rows": pack(rows)})])

    def note_unscheduled(self, since: Mapping[str, float | None]) -> None:
        """Note an instant for each name that has none yet, or with None forget it."""
        sql = f"""UPDATE onceper_names AS n SET unscheduled_since = r.at FROM {self._db.rows(name=str, at=float)}
            WHERE n.name = r.name AND (n.unscheduled_since IS NULL) <> (r.at IS NULL)"""
        self._db.batch([(sql, {"rows": pack(sorted(since.items()))})])

    def note_drains(self, names: Sequence[NameRow]) -> None:
        sql = f"""UPDATE onceper_names AS n SET drained_by = r.app, drained_versions = r.versions
            FROM {self._db.rows(name=str, app=str, versions=str)} WHERE n.name = r.name"""
        if rows := sorted((row.name, row.drained_by, row.drained_versions) for row in names):
            self._db.batch([(sql, {"rows": pack(rows)})])

    def all(self) -> dict[str, NameRow]:
        rows = self._db.read(f"SELECT {', '.join(NameRow._fields)} FROM onceper_names")
        return {row[0]: NameRow._make(row) for row in rows}

    def pause(self, pauses: Sequence[PauseRow]) -> None:
        sql = "INSERT INTO onceper_pauses VALUES (:name, :activity, :at, :by) ON CONFLICT DO NOTHING"
        self._db.batch([(sql, pause._asdict()) for pause in pauses])

    def resume(self, name: str, activities: Sequence[str], now: float) -> None:
        its_pause = "FROM onceper_pauses WHERE activity = :activity AND name = :name"
        remember = f"""INSERT INTO onceper_past_pauses SELECT name, activity, paused_at, :now {its_pause}
            ON CONFLICT (name, activity) DO UPDATE SET paused_at = excluded.paused_at, resumed_at = :now"""
        given = [{"name": name, "activity": activity, "now": now} for activity in activities]
        self._db.batch([(sql, params) for params in given for sql in (remember, f"DELETE {its_pause}")])

    def past_pauses(self) -> list[PastPause]:
        sql = "SELECT name, activity, paused_at, resumed_at FROM onceper_past_pauses"
        return list(map(PastPause._make, self._db.read(sql)))

    def pauses(self, session: Session | None = None) -> list[PauseRow]:
        sql = "SELECT name, activity, paused_at, paused_by FROM onceper_pauses ORDER BY 1, 2"
        return list(map(PauseRow._make, (session or self._db.read)(sql, {})))
