"""The names that one job or schedule has had, and the moving of its unfinished work from one name to another."""

from onceper.store.database import Database, Session


class Renames:
    def __init__(self, database: Database) -> None:
        self._db = database

    def link(self, new: str, old: str, session: Session | None = None) -> None:
        """Record that the job `old`, and so each name that it had before, is now `new`."""
        earlier = """(SELECT CAST(:old AS text) AS other, CAST(NULL AS double precision) AS until
            UNION ALL SELECT other, until FROM onceper_renames WHERE name = :old AND other <> :new) AS earlier"""
        statements = [
            f"""INSERT INTO onceper_renames SELECT {pair}, until FROM {earlier} WHERE TRUE
                ON CONFLICT (name, other) DO {"NOTHING" if session else "UPDATE SET until = excluded.until"}"""
            for pair in ("CAST(:new AS text), other", "other, CAST(:new AS text)")
        ]
        names = {"new": new, "old": old}
        if not session:
            self._db.batch([(self._db.apps_lock, {}), *((sql, names) for sql in statements)])
            return
        for sql in statements:
            session(sql, names)

    def end(self, name: str, other: str, until: float) -> None:
        """From this instant on, the two names are two jobs."""
        sql = """UPDATE onceper_renames SET until = :until
            WHERE until IS NULL AND name IN (:name, :other) AND other IN (:name, :other)"""
        self._db.batch([(self._db.apps_lock, {}), (sql, {"name": name, "other": other, "until": until})])

    def all(self) -> list[tuple[str, str]]:
        """The pairs of names that are still one job's or one schedule's, both ways round."""
        schedules = """FROM onceper_schedules a CROSS JOIN onceper_schedules b
            WHERE a.id <> a.name AND b.id = a.id AND b.name <> a.name"""
        return self._db.read(f"""SELECT name, other FROM onceper_renames WHERE until IS NULL
            UNION SELECT a.name, b.name {schedules} UNION SELECT b.name, a.name {schedules} ORDER BY 1, 2""")

    def hand_over(self, old: str, new: str, keys: list[str]) -> int:
        """Give jobs another name, so that its workers run them. They keep their keys."""
        db = self._db
        sql = f"""UPDATE onceper_jobs AS j
            SET name = :new, lane = :new || substr(lane, length(:old) + 1), revision = revision + 1
            FROM {db.rows(key=str)}
            WHERE j.{db.row_id} = (SELECT {db.row_id} FROM onceper_jobs WHERE key = r.key {db.skip_locked})
              AND j.name || '' = :old AND j.state || '' NOT IN ('running', 'done') RETURNING 1"""
        statements = [(sql, {"old": old, "new": new, "rows": piece}) for piece in db.pieces([[key] for key in keys])]
        return sum(map(len, db.batch(statements)))
