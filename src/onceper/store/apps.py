"""The apps that schedule on this database."""

from onceper.model.identity import AppRow
from onceper.store.database import Database


class Apps:
    def __init__(self, database: Database) -> None:
        self._db = database

    def all(self) -> list[AppRow]:
        return list(
            map(AppRow._make, self._db.read(f"SELECT {', '.join(AppRow._fields)} FROM onceper_apps ORDER BY id"))
        )

    def put(self, app: AppRow, seen: list[AppRow]) -> bool:
        """Write an app's row, unless any app's has changed since `seen` was read."""
        columns = AppRow._fields[:-1]
        changes = ", ".join(f"{name} = excluded.{name}" for name in columns[1:])
        values = ", ".join(f":{name}" for name in columns)
        sql = f"""INSERT INTO onceper_apps AS a ({", ".join(columns)}) SELECT {values}
            WHERE (SELECT coalesce(sum(revision), 0) FROM onceper_apps) = :revisions
            ON CONFLICT (id) DO UPDATE SET {changes}, revision = a.revision + 1 RETURNING 1"""
        params = {**app._asdict(), "revisions": sum(one.revision for one in seen)}
        return bool(self._db.batch([(self._db.apps_lock, {}), (sql, params)])[1])
