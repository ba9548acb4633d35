"""The subjects whose jobs an operator has paused, under one name or under all."""

from collections.abc import Collection
from typing import NamedTuple

from onceper.store.database import Database, pack

_SELECT = "SELECT name, subject, paused_at, paused_by FROM onceper_subject_pauses"


class SubjectPause(NamedTuple):
    name: str
    subject: str
    at: float
    by: str


class SubjectPauses:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, pauses: Collection[SubjectPause]) -> None:
        sql = "INSERT INTO onceper_subject_pauses VALUES (:name, :subject, :at, :by) ON CONFLICT DO NOTHING"
        self._db.batch([(sql, pause._asdict()) for pause in pauses])

    def remove(self, name: str, subject: str) -> None:
        sql = "DELETE FROM onceper_subject_pauses WHERE name = :name AND subject = :subject"
        self._db.batch([(sql, {"name": name, "subject": subject})])

    def of(self, subjects: Collection[str]) -> list[SubjectPause]:
        sql = f"{_SELECT} WHERE subject IN (SELECT subject FROM {self._db.rows(subject=str)}) ORDER BY 1, 2"
        rows = self._db.read(sql, {"rows": pack([[subject] for subject in subjects])}) if subjects else []
        return list(map(SubjectPause._make, rows))

    def newest(self, limit: int, name: str | None = None) -> list[SubjectPause]:
        of_name = "WHERE name IN ('*', :name)" if name else ""
        sql = f"{_SELECT} {of_name} ORDER BY paused_at DESC LIMIT :limit"
        return list(map(SubjectPause._make, self._db.read(sql, {"limit": limit, "name": name})))

    def counts(self) -> dict[str, int]:
        return dict(self._db.read("SELECT name, count(*) FROM onceper_subject_pauses GROUP BY name"))

    def copy(self, old: str, new: str) -> None:
        """For a job that has been renamed."""
        sql = """INSERT INTO onceper_subject_pauses SELECT :new, subject, paused_at, paused_by
            FROM onceper_subject_pauses WHERE name = :old ON CONFLICT DO NOTHING"""
        self._db.batch([(sql, {"old": old, "new": new})])
