"""The listings of a fan-out's periods: which was the last whole one, which comes next, and the jobs that they made."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from onceper.model.job import Change, Follower, NewJob
from onceper.model.local_times import Stamp
from onceper.store.database import Database, Statement, pack
from onceper.store.jobs import Jobs, NewJobs
from onceper.store.periods import IS_CANCELLED, IS_FREE, PeriodRef, locking, selecting_copies

_IS_OVERTAKEN = """EXISTS (SELECT 1 FROM onceper_listings
    WHERE fan_out = :fan_out AND period = :listed_period AND began_at > :began_at)"""
_PLANNED = "state = 'queued' AND lane = :lane AND kind || '' = 'relist' AND attempt = 0"


class Listing(NamedTuple):
    """One listing as it writes. That stops once a newer one has ended whole, or the job with `key` is cancelled."""

    ref: PeriodRef
    stamp: Stamp
    key: str
    is_replay: bool = False  # It also serves those whom a listing finds to be too late, so none takes its place.

    @property
    def may_write(self) -> str:
        return f"NOT {IS_CANCELLED}" if self.is_replay else f"NOT {IS_CANCELLED} AND NOT {_IS_OVERTAKEN}"

    @property
    def params(self) -> dict[str, Any]:
        return {**self.stamp._asdict(), "listed_period": self.ref.period, "listing": self.key}


class Standing(NamedTuple):
    """As much of a subject's job as shows that a listing has nothing to change in it."""

    subject: str
    again: str
    id: int
    key: str
    state: str
    zone: str | None
    tick: float | None


class Listings:
    def __init__(self, database: Database, jobs: Jobs) -> None:
        self._db = database
        self._jobs = jobs

    def last_whole(self, fan_out: str, period: str) -> float | None:
        """When the newest whole listing began."""
        sql = "SELECT began_at FROM onceper_listings WHERE fan_out = :fan_out AND period = :period"
        return next((at for (at,) in self._db.read(sql, {"fan_out": fan_out, "period": period})), None)

    def is_cancelled(self, listing: Listing) -> bool:
        [(is_cancelled,)] = self._db.read(f"SELECT {IS_CANCELLED}", listing.params)
        return bool(is_cancelled)

    def record_whole(self, listing: Listing) -> None:
        sql = """INSERT INTO onceper_listings AS l (fan_out, period, began_at)
            VALUES (:fan_out, :listed_period, :began_at)
            ON CONFLICT (fan_out, period) DO UPDATE SET began_at = excluded.began_at
            WHERE l.began_at < excluded.began_at"""
        self._db.batch([locking(listing.ref), (sql, listing.params)])

    def plan(self, ref: PeriodRef, relist: NewJob, after: str = "") -> None:
        """Queue a period's next listing, unless one waits already or the job with the key `after` was cancelled."""
        is_needed = f"""NOT EXISTS (SELECT 1 FROM onceper_jobs WHERE {_PLANNED} AND period || '' = :period)
            AND NOT {IS_CANCELLED}"""
        self._db.batch([locking(ref), self._jobs.insertion(NewJobs.like(relist), is_needed, listing=after)])

    def bring_forward(self, lane: str, latest: float) -> None:
        """Have a fan-out's planned listings start by this instant."""
        late = f"SELECT {self._db.row_id} FROM onceper_jobs WHERE {_PLANNED} AND run_at > :at {self._db.skip_locked}"
        sql = f"UPDATE onceper_jobs SET run_at = :at WHERE {self._db.among.format(late)}"
        self._db.batch([(sql, {"lane": lane, "at": latest})])

    def standings(self, ref: PeriodRef, subjects: Sequence[str]) -> list[Standing]:
        """The jobs that these subjects have in the period, second sends among them."""
        places = pack([(subject, ref.period, ref.tick) for subject in subjects])
        rows = self._db.read(selecting_copies(self._db, Standing._fields), {"name": ref.name, "rows": places})
        return list(map(Standing._make, rows))

    def add(self, listing: Listing, jobs: NewJobs, followers: Sequence[Follower] = ()) -> dict[str, int] | None:
        """Insert the jobs that are missing, and return their ids by subject. None if the listing was cancelled."""
        condition = f"{IS_FREE} AND {listing.may_write}"
        insertion = self._jobs.insertion(jobs, condition, "subject, id", again="", **listing.params)
        asking: Statement = f"SELECT {IS_CANCELLED}", listing.params
        statements = [locking(listing.ref), insertion, *map(self._jobs.following, followers), asking]
        _, added, *_, [(was_cancelled,)] = self._db.batch(statements)
        return None if was_cancelled else dict(added)

    def change(self, listing: Listing, changes: Sequence[Change]) -> set[str]:
        """Returns the keys of those written, which are none if the listing may not write."""
        only_if = listing.may_write, listing.params
        return self._jobs.exchange(changes=changes, first=[locking(listing.ref)], only_if=only_if).written

    def open_jobs(self, listing: Listing, after: int, limit: int) -> list[tuple[int, str]]:
        """The id and key of each queued or failed job that the fan-out's listings made in the period, by id.

        It leaves out those that were made late, since this listing began. It may have passed over their subjects.
        """
        sql = """SELECT id, key FROM onceper_jobs
            WHERE listed_by = :fan_out AND period = :listed_period AND listed_by IS NOT NULL
              AND state IN ('queued', 'failed') AND NOT (created_at >= :began_at AND coalesce(tick, 0) <= :began_at)
              AND id > :after ORDER BY id LIMIT :limit"""
        return self._db.read(sql, {**listing.params, "after": after, "limit": limit})
