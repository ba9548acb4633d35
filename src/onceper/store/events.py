"""The newest events, as a ring that subscribers poll. LISTEN would hear nothing behind a pooler."""

from typing import Any

from onceper.store import schema
from onceper.store.database import Database, Session

KEPT = 10_000

# Ids are not committed in order on PostgreSQL, so there a position is a snapshot: what it could not see is new.
_SNAPSHOT = "CAST(:position AS pg_snapshot)"
_NEW = {
    "sqlite": "SELECT id, name, data FROM onceper_events WHERE id > :position",
    "postgres": f"""SELECT id, name, data FROM onceper_events WHERE xid >= pg_snapshot_xmax({_SNAPSHOT}) UNION ALL
        SELECT id, name, data FROM onceper_events WHERE xid = ANY(ARRAY(SELECT pg_snapshot_xip({_SNAPSHOT})))""",
}
_POSITION = {
    "sqlite": "SELECT coalesce(max(id), 0) AS position FROM onceper_events",
    "postgres": "SELECT CAST(pg_current_snapshot() AS text) AS position",
}


class Events:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, session: Session, name: str, data: str) -> None:
        sql = f"INSERT INTO onceper_events (name, data) SELECT :name, :data WHERE {schema.serves()} RETURNING 1"
        schema.guarded(self._db, session, sql, {"name": name, "data": data})

    def position(self) -> Any:
        """A mark for `since`, after all events that are committed now."""
        return self._db.read(_POSITION[self._db.dialect])[0][0]

    def since(self, position: Any) -> tuple[list[tuple[str, str]], Any]:
        """The events committed since then, `KEPT` at most, and the position after them."""
        dialect = self._db.dialect
        sql = f"""SELECT position, name, data FROM ({_POSITION[dialect]}) AS p
            LEFT JOIN ({_NEW[dialect]} ORDER BY id DESC LIMIT {KEPT}) AS e ON TRUE ORDER BY id"""
        rows = self._db.read(sql, {"position": position})
        return [(name, data) for _, name, data in rows if name is not None], rows[0][0]

    def trim(self) -> None:
        """Delete all but the newest `KEPT`, a few thousand at a time."""
        db = self._db
        # Ids have gaps, so the newest event to delete is found by counting.
        newest_to_go = f"SELECT id FROM onceper_events ORDER BY id DESC LIMIT 1 OFFSET {KEPT}"
        old = f"SELECT {db.row_id} FROM onceper_events WHERE id <= ({newest_to_go})"
        some = db.among.format(f"{old} LIMIT 2000 {db.skip_locked}")
        while db.read(f"{old} LIMIT 1"):
            if not db.write(f"DELETE FROM onceper_events WHERE {some} RETURNING 1"):
                return  # Another replica is deleting them.
