"""What the database knows of each job name, for processes that lack its code: its settings, and its pauses."""

from collections.abc import Iterable, Sequence

from onceper.store.database import Database, pack
from onceper.store.rows import NameRow, PauseRow

_SET = NameRow._fields[:3]


class Names:
    def __init__(self, database: Database) -> None:
        self._db = database

    def put(self, names: Iterable[tuple[str, int, float | None]]) -> None:
        """Record each name's version and `keep`, as the replica that started last has them."""
        sql = f"""INSERT INTO onceper_names ({", ".join(_SET)}) SELECT * FROM {self._db.rows(_SET)} WHERE TRUE
            ON CONFLICT (name) DO UPDATE SET version = excluded.version, keep = excluded.keep"""
        stored = {row[:3] for row in self.all().values()}
        if changed := sorted(set(names) - stored):
            self._db.batch([(sql, {"rows": pack(changed)})])

    def all(self) -> dict[str, NameRow]:
        rows = self._db.read(f"SELECT {', '.join(NameRow._fields)} FROM onceper_names")
        return {row[0]: NameRow._make(row) for row in rows}

    def pause(self, pauses: Sequence[PauseRow]) -> None:
        sql = "INSERT INTO onceper_pauses VALUES (:name, :activity, :at, :by) ON CONFLICT DO NOTHING"
        self._db.batch([(sql, pause._asdict()) for pause in pauses])

    def resume(self, name: str, activities: Sequence[str]) -> None:
        sql = "DELETE FROM onceper_pauses WHERE activity = :activity AND name = :name"
        self._db.batch([(sql, {"name": name, "activity": activity}) for activity in activities])

    def pauses(self) -> list[PauseRow]:
        sql = "SELECT name, activity, paused_at, paused_by FROM onceper_pauses ORDER BY 1, 2"
        return list(map(PauseRow._make, self._db.read(sql)))
