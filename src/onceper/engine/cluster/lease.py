"""A worker's lease, and its watch on the leases of the others."""

import math
import os
import socket
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onceper.engine import log
from onceper.engine.plan import Plan
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.errors import DatabaseLocked
from onceper.store.workers import Rank, WorkerRow

MAX_INTERVAL = 1.0  # seconds between renewals
PATIENCE = 3 * MAX_INTERVAL  # A worker that is silent for this long is no longer among those `heard`.
SAFE_SHARE = 0.8  # After this share of a lease without a renewal, runs are cut off. They have the rest to end in.


class _Sighting(NamedTuple):
    """Another worker's count of renewals, and since when we have seen that count."""

    beats: int
    since: float
    after_outage: bool  # We could not renew just before, so perhaps it could not either.


class Lease:
    def __init__(
        self,
        runtime: Runtime,
        plan: Plan,
        on_lost: Callable[[], None],
        on_lapse: Callable[[], None],
        trouble: Callable[[], str | None],
    ) -> None:
        self.routine = Routine("lease", self.renew)
        self.id = ""  # Each lease gets a new one, so that nothing can renew a lease that has ended.
        self.rank = Rank.FOLLOWER
        self.started_at = 0.0
        self.heard: list[WorkerRow] | None = None  # the other workers that were renewing when we last looked
        self._runtime = runtime
        self._plan = plan
        self._on_lost = on_lost  # Called when another worker has ended our lease.
        self._on_lapse = on_lapse  # Called when we have ended another worker's.
        self._trouble = trouble
        self._interval = min(plan.lease / 4, MAX_INTERVAL)
        # These three are on the monotonic clock.
        self._good_until = 0.0
        self._safe_until = 0.0
        self._renewed_at = 0.0
        self._sightings: dict[str, _Sighting] = {}

    @property
    def good(self) -> bool:
        """Whether the lease still holds. The clock decides, since the thread that renews may be stuck in a call."""
        return self._runtime.clock.monotonic() < self._good_until

    @property
    def safe_for(self) -> float:
        """The seconds until the runs that must not overlap with another worker's repeat have to be cut off."""
        return self._safe_until - self._runtime.clock.monotonic()

    def take(self) -> None:
        plan, clock = self._plan, self._runtime.clock
        began = clock.monotonic()
        now = self._runtime.now()
        host, pid = socket.gethostname(), os.getpid()
        new_id = f"{host}-{pid}-{os.urandom(4).hex()}"
        row = WorkerRow(new_id, host, pid, plan.concurrency, plan.lease, started_at=now, seen_at=now)
        self._runtime.store.workers.add(row, plan.names_to_publish())
        self.id = new_id
        self.started_at = now
        self._renewed(began)
        self._renewed_at = clock.monotonic()

    def release(self) -> None:
        self._good_until = 0
        self._runtime.store.workers.remove(self.id)

    def renew(self) -> float:
        """Renew ours, and end those that have lapsed. Returns the seconds until the next pass."""
        clock = self._runtime.clock
        clock.follow(self._runtime.store.database.server_time, max_age=self._interval / 2)
        began = clock.monotonic()
        now = clock.time()
        workers = self._write(now)
        if all(worker.id != self.id for worker in workers):
            self._start_again()
            return 0
        self._renewed(began)
        others = [worker for worker in workers if worker.id != self.id]
        self._end_lapsed(others, now)
        alive = [worker for worker in others if not worker.expired(now)]
        self.heard = [worker for worker in alive if self._renewed_at - self._sightings[worker.id].since < PATIENCE]
        until_expiry = [worker.seen_at + worker.lease - now for worker in alive]
        return min([self._interval, *until_expiry])

    def _write(self, now: float) -> list[WorkerRow]:
        """While we wait for a database's only write lock, nobody can take anything over, so every run is safe."""
        store = self._runtime.store
        if not store.database.many_writers and self.safe_for > 0:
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
        lost = self.id
        self._good_until = self._safe_until = 0
        self.take()
        log.lease_lost(lost)
        self._sightings.clear()
        self._on_lost()

    def _end_lapsed(self, workers: Sequence[WorkerRow], now: float) -> None:
        """End the leases of the workers that we have watched stay silent while we ourselves could renew."""
        moment = self._runtime.clock.monotonic()
        after_outage = moment - self._renewed_at > 3 * self._interval
        self._renewed_at = moment
        earlier = {} if after_outage else self._sightings
        self._sightings = {}
        for worker in workers:
            sighting = earlier.get(worker.id)
            if not sighting or sighting.beats != worker.beats:
                sighting = _Sighting(worker.beats, moment, after_outage)
            self._sightings[worker.id] = sighting
            if moment - sighting.since < self._silence_allowed(worker, sighting, now):
                continue
            if self._runtime.store.workers.remove(worker.id, beats=worker.beats):
                log.lease_lapsed(worker)
                self._on_lapse()

    def _silence_allowed(self, worker: WorkerRow, sighting: _Sighting, now: float) -> float:
        """A few intervals if its stored time has run out, and otherwise a whole lease.

        The stored time proves nothing after a leap of the clock, or after an outage, which stops every renewal.
        """
        is_provably_expired = (
            worker.expired(now) and not sighting.after_outage and not self._runtime.clock.leapt_within(worker.lease)
        )
        return min(0.7 * worker.lease, PATIENCE) if is_provably_expired else worker.lease
