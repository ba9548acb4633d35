"""The newest events, as a ring that subscribers poll. LISTEN would hear nothing behind a pooler."""

from typing import Any, NamedTuple

from onceper.store import schema
from onceper.store.database import Database, Session

KEPT = 10_000


class Position(NamedTuple):
    """How far a subscriber has read."""

    # On SQLite it is an id. On PostgreSQL ids do not commit in order, so it is a snapshot: what that cannot see is new.
    mark: Any
    # Events restored from another server's dump keep its transaction ids, which no snapshot here can see. They are
    # older than all of this server's events, so the newest one's id sets them apart.
    last_restored: int


def _unseen_by(snapshot: str, columns: str) -> str:
    return f"""SELECT {columns} FROM onceper_events WHERE xid >= pg_snapshot_xmax({snapshot}) UNION ALL
        SELECT {columns} FROM onceper_events WHERE xid = ANY(ARRAY(SELECT pg_snapshot_xip({snapshot})))"""


_NEW = {
    "sqlite": "SELECT id, name, data FROM onceper_events WHERE id > :mark",
    "postgres": f"""SELECT * FROM ({_unseen_by("CAST(:mark AS pg_snapshot)", "id, name, data")}) AS unseen
        WHERE id + 0 > :last_restored""",  # The sum keeps the planner on the index of transaction ids.
}
_POSITION = {
    "sqlite": "SELECT coalesce(max(id), 0) AS mark, 0 AS last_restored FROM onceper_events",
    "postgres": f"""SELECT CAST(pg_current_snapshot() AS text) AS mark, coalesce(max(id + 0), 0) AS last_restored
        FROM ({_unseen_by("pg_current_snapshot()", "id")}) AS restored""",
}


class Events:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, session: Session, name: str, data: str) -> None:
        sql = f"INSERT INTO onceper_events (name, data) SELECT :name, :data WHERE {schema.serves()} RETURNING 1"
        schema.guarded(self._db, session, sql, {"name": name, "data": data})

    def position(self) -> Position:
        """The position after all events that are committed now."""
        return Position(*self._db.read(_POSITION[self._db.dialect])[0])

    def since(self, position: Position) -> tuple[list[tuple[str, str]], Position]:
        """The events committed since then, `KEPT` at most, and the position after them."""
        dialect = self._db.dialect
        sql = f"""SELECT mark, last_restored, name, data FROM ({_POSITION[dialect]}) AS p
            LEFT JOIN ({_NEW[dialect]} ORDER BY id DESC LIMIT {KEPT}) AS e ON TRUE ORDER BY id"""
        rows = self._db.read(sql, position._asdict())
        return [(name, data) for _, _, name, data in rows if name is not None], Position(*rows[0][:2])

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
