"""The workers' rows, which are their leases."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from onceper.store.database import Database, Session, pack


class Rank(IntEnum):
    FOLLOWER = 0
    STAND_IN = 1
    HOLDER = 2  # of the leader's lock


class WorkerRow(NamedTuple):
    id: str
    host: str
    pid: int
    concurrency: int
    lease: float
    started_at: float
    seen_at: float
    beats: int = 0
    leader: int = 0  # its rank
    trouble: str | None = None  # why one of its chores keeps failing

    def expired(self, now: float) -> bool:
        return self.seen_at + self.lease <= now


_SELECT = f"SELECT {', '.join(WorkerRow._fields)} FROM onceper_workers"
_ALL = f"{_SELECT} ORDER BY started_at, id"


class Workers:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, worker: WorkerRow, names: Iterable[tuple[str, int, str | None]]) -> None:
        """Each name comes with a version that the worker reads.

        A schedule's name also has its signature if the worker schedules it, and empty text if it does not.
        """
        row = f"""INSERT INTO onceper_workers VALUES ({", ".join(f":{name}" for name in worker._fields)})
            ON CONFLICT DO NOTHING"""
        known = f"""INSERT INTO onceper_worker_names SELECT name, version, :id, spec
            FROM {self._db.rows(name=str, version=int, spec=str)} WHERE TRUE ON CONFLICT DO NOTHING"""
        self._db.batch([(row, worker._asdict()), (known, {"id": worker.id, "rows": pack(list(names))})], urgent=True)

    def renew(self, worker: str, now: float, *, leader: int, trouble: str | None = None) -> list[WorkerRow]:
        """Renew a lease and return every worker. One that has lost its lease is not among them."""
        sql = """UPDATE onceper_workers SET seen_at = :now, beats = beats + 1, leader = :leader, trouble = :trouble
            WHERE id = :id"""
        params = {"id": worker, "now": now, "leader": int(leader), "trouble": trouble}
        return list(map(WorkerRow._make, self._db.batch([(sql, params), (_ALL, {})], urgent=True)[1]))

    def remove(self, worker: str, *, beats: int | None = None) -> bool:
        """End a lease. With `beats`, only if it has not been renewed since."""
        params = {"id": worker, "beats": beats}
        row = f"DELETE FROM onceper_workers WHERE id = :id {'' if beats is None else 'AND beats = :beats'} RETURNING 1"
        names = """DELETE FROM onceper_worker_names
            WHERE worker = :id AND NOT EXISTS (SELECT 1 FROM onceper_workers WHERE id = :id)"""
        return bool(self._db.batch([(row, params), (names, params)], urgent=True)[0])

    def all(self) -> list[WorkerRow]:
        return list(map(WorkerRow._make, self._db.read(_ALL)))

    def has_lease(self, worker: str | None) -> bool:
        """It keeps it, however long it has been silent, until another worker takes it away."""
        return any(one.id == worker for one in self.all())

    def busy(self) -> list[WorkerRow]:
        sql = f"{_SELECT} WHERE id IN (SELECT worker FROM onceper_jobs WHERE state = 'running')"
        return list(map(WorkerRow._make, self._db.read(sql)))

    def live_names(self, now: float, session: Session | None = None) -> set[tuple[str, int]]:
        """Each name and version in a live worker's code."""
        sql = """SELECT DISTINCT name, version FROM onceper_worker_names
            JOIN onceper_workers w ON w.id = worker WHERE w.seen_at + w.lease > :now"""
        return set((session or self._db.read)(sql, {"now": now}))

    def live_schedules(self, now: float) -> dict[str, bool]:
        """The schedules in the code of live workers, and whether any of those workers schedules each.

        A process that is only there to run one cron by hand works on no name, and does not count.
        """
        sql = """SELECT name, max(spec) <> '' FROM onceper_worker_names n JOIN onceper_workers w ON w.id = n.worker
            WHERE spec IS NOT NULL AND w.seen_at + w.lease > :now
              AND w.id IN (SELECT worker FROM onceper_worker_names WHERE version > 0)
            GROUP BY name"""
        return {name: bool(is_scheduled) for name, is_scheduled in self._db.read(sql, {"now": now})}

    def known_names(self) -> set[str]:
        """The names in the code of any worker that still has its lease, however long it has been silent."""
        return {name for (name,) in self._db.read("SELECT DISTINCT name FROM onceper_worker_names")}
