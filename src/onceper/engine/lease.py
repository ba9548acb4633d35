"""A worker's lease, and its watch on the leases of the others."""

import math
import os
import socket
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onceper.engine import log
from onceper.engine.loop import Loop
from onceper.engine.plan import Plan
from onceper.engine.runtime import Runtime
from onceper.errors import DatabaseLocked
from onceper.store.rows import Rank, WorkerRow

MAX_INTERVAL = 1.0
PATIENCE = 3 * MAX_INTERVAL
SAFE_SHARE = 0.8  # of a lease; the rest is for the runs that are then cut off to end in


class _Sighting(NamedTuple):
    """Another worker's count of renewals, and since when we have seen that count."""

    beats: int
    since: float
    after_outage: bool  # we could not renew just before, so perhaps it could not either


class Lease:
    def __init__(
        self,
        runtime: Runtime,
        plan: Plan,
        on_lost: Callable[[], None],
        on_lapse: Callable[[], None],
        trouble: Callable[[], str | None],
    ) -> None:
        self.loop = Loop("lease", self.renew)
        self.id = ""  # new for each lease, so that nothing can renew a dead one
        self.rank = Rank.FOLLOWER
        self.started_at = 0.0
        self.heard: list[WorkerRow] | None = None  # the other workers that were renewing when we last looked
        self._runtime = runtime
        self._plan = plan
        self._on_lost = on_lost
        self._on_lapse = on_lapse  # of another worker's lease
        self._trouble = trouble
        self._interval = min(plan.lease / 4, MAX_INTERVAL)
        self._good_until = self._safe_until = self._renewed_at = 0.0
        self._sightings: dict[str, _Sighting] = {}

    @property
    def good(self) -> bool:
        """Judged here, on the monotonic clock, since the thread that renews may be stuck in a call."""
        return self._runtime.clock.monotonic() < self._good_until

    @property
    def safe_for(self) -> float:
        """For how much longer a run may go on that must have ended before another worker can take it over."""
        return self._safe_until - self._runtime.clock.monotonic()

    def take(self) -> None:
        plan, clock = self._plan, self._runtime.clock
        began, now = clock.monotonic(), self._runtime.now()
        host, pid = socket.gethostname(), os.getpid()
        row = WorkerRow(f"{host}-{pid}-{os.urandom(4).hex()}", host, pid, plan.concurrency, plan.lease, now, now)
        self._runtime.store.workers.add(row, plan.names_to_publish())
        self.id, self.started_at = row.id, now
        self._renewed(began)
        self._renewed_at = clock.monotonic()

    def release(self) -> None:
        self._good_until = 0
        self._runtime.store.workers.remove(self.id)

    def renew(self) -> float:
        clock = self._runtime.clock
        clock.follow(self._runtime.store.database.server_time, max_age=self._interval / 2)
        began, now = clock.monotonic(), clock.time()
        workers = self._write(now)
        if all(worker.id != self.id for worker in workers):
            self._start_again()
            return 0
        self._renewed(began)
        others = [worker for worker in workers if worker.id != self.id]
        self._end_lapsed(others, now)
        alive = [worker for worker in others if not worker.expired(now)]
        self.heard = [worker for worker in alive if self._renewed_at - self._sightings[worker.id].since < PATIENCE]
        return min([self._interval, *(worker.seen_at + worker.lease - now for worker in alive)])

    def _write(self, now: float) -> list[WorkerRow]:
        """While we wait for a database's only write lock, nobody can take anything over, so every run is safe."""
        store = self._runtime.store
        if not store.database.many_writers:
            self._safe_until = math.inf
        try:
            return store.workers.renew(self.id, now, leader=self.rank, trouble=self._trouble())
        except DatabaseLocked:
            raise
        except BaseException:
            self._safe_until = self._good_until - (1 - SAFE_SHARE) * self._plan.lease
            raise

    def _renewed(self, began: float) -> None:
        self._good_until = began + self._plan.lease
        waited_for_the_lock = not self._runtime.store.database.many_writers
        safe_from = self._runtime.clock.monotonic() if waited_for_the_lock else began
        self._safe_until = safe_from + SAFE_SHARE * self._plan.lease

    def _start_again(self) -> None:
        self._good_until, self._safe_until, lost = 0, 0, self.id
        self.take()
        log.lease_lost(lost)
        self._sightings.clear()
        self._on_lost()

    def _end_lapsed(self, workers: Sequence[WorkerRow], now: float) -> None:
        """A stored time is not enough, since a clock may jump and an outage stops every renewal.

        We must also have seen the worker stay silent while we ourselves could renew: for a few intervals, or for a
        whole lease after an outage or a leap of the clock.
        """
        clock = self._runtime.clock
        moment = clock.monotonic()
        outage = moment - self._renewed_at > 3 * self._interval
        self._renewed_at = moment
        earlier, self._sightings = {} if outage else self._sightings, {}
        for worker in workers:
            sighting = earlier.get(worker.id)
            if not sighting or sighting.beats != worker.beats:
                sighting = _Sighting(worker.beats, moment, outage)
            self._sightings[worker.id] = sighting
            expiry_counts = worker.expired(now) and not (sighting.after_outage or clock.leapt_within(worker.lease))
            patience = min(0.7 * worker.lease, PATIENCE) if expiry_counts else worker.lease
            if moment - sighting.since >= patience and self._runtime.store.workers.remove(
                worker.id, beats=worker.beats
            ):
                log.lease_lapsed(worker)
                self._on_lapse()
