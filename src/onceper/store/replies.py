"""The answers to forms and API calls that may be sent again, and the choices that a question is about."""

from onceper.store.database import Database


class Replies:
    def __init__(self, database: Database) -> None:
        self._db = database

    def begin(self, key: str, request: str, now: float) -> bool:
        """Take a key for a request, if it is free."""
        sql = "INSERT INTO onceper_replies VALUES (:key, :request, :now, NULL) ON CONFLICT DO NOTHING RETURNING 1"
        return bool(self._db.batch([(sql, {"key": key, "request": request, "now": now})])[0])

    def get(self, key: str) -> tuple[str, str | None] | None:
        """The request that took the key, and its reply once it has one."""
        rows = self._db.read("SELECT request, reply FROM onceper_replies WHERE key = :key", {"key": key})
        return rows[0] if rows else None

    def finish(self, key: str, reply: str) -> None:
        self._db.batch([("UPDATE onceper_replies SET reply = :reply WHERE key = :key", {"key": key, "reply": reply})])

    def release(self, key: str) -> None:
        self._db.batch([("DELETE FROM onceper_replies WHERE key = :key", {"key": key})])

    def trim(self, before: float) -> None:
        db = self._db
        old = f"SELECT {db.row_id} FROM onceper_replies WHERE created_at < :before {db.skip_locked}"
        db.batch([(f"DELETE FROM onceper_replies WHERE {db.among.format(old)}", {"before": before})])
