"""What all workers did in each minute."""

from collections.abc import Sequence
from typing import NamedTuple

from onceper.store.columns import typed
from onceper.store.database import Database, pack


class Minute(NamedTuple):
    minute: int  # since 1970
    started: int = 0
    waited_ms: int = 0  # by all those that started, since they were due
    done: int = 0
    retried: int = 0
    failed: int = 0  # or unknown


class Minutes:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, minutes: Sequence[Minute], keep_from: int) -> None:
        sums = ", ".join(f"{name} = m.{name} + excluded.{name}" for name in Minute._fields[1:])
        add = f"""INSERT INTO onceper_minutes AS m SELECT * FROM {self._db.rows(**typed(Minute))} WHERE TRUE
            ON CONFLICT (minute) DO UPDATE SET {sums}"""
        old = f"SELECT {self._db.row_id} FROM onceper_minutes WHERE minute < :minute {self._db.skip_locked}"
        trim = f"DELETE FROM onceper_minutes WHERE {self._db.among.format(old)}"
        self._db.batch([(add, {"rows": pack(minutes)}), (trim, {"minute": keep_from})], urgent=True)

    def since(self, minute: int) -> list[Minute]:
        sql = f"SELECT {', '.join(Minute._fields)} FROM onceper_minutes WHERE minute >= :minute ORDER BY minute"
        return list(map(Minute._make, self._db.read(sql, {"minute": minute})))
