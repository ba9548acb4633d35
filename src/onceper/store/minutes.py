"""What all workers did in each minute."""

from collections.abc import Sequence
from typing import NamedTuple

from onceper.store.columns import typed
from onceper.store.database import Database, pack


class Minute(NamedTuple):
    minute: int  # since 1970
    started: int = 0
    waited_ms: int = 0  # by all those that started, since they were due
    done: int = 0  # triggers count these, and the failed
    retried: int = 0
    failed: int = 0  # or unknown


class Minutes:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, minutes: Sequence[Minute]) -> None:
        sums = ", ".join(f"{name} = m.{name} + excluded.{name}" for name in Minute._fields[1:])
        sql = f"""INSERT INTO onceper_minutes AS m SELECT * FROM {self._db.rows(**typed(Minute))} WHERE TRUE
            ON CONFLICT (minute) DO UPDATE SET {sums}"""
        self._db.batch([(sql, {"rows": pack(minutes)})], urgent=True)

    def trim(self, before: float) -> None:
        old = f"SELECT {self._db.row_id} FROM onceper_minutes WHERE minute < :minute {self._db.skip_locked}"
        sql = f"DELETE FROM onceper_minutes WHERE {self._db.among.format(old)}"
        self._db.batch([(sql, {"minute": int(before // 60)})])

    def since(self, minute: int) -> list[Minute]:
        """A minute may come in several parts."""
        sql = f"SELECT {', '.join(Minute._fields)} FROM onceper_activity WHERE minute >= :minute"
        return list(map(Minute._make, self._db.read(sql, {"minute": minute})))
