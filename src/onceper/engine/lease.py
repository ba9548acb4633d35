"""A worker's lease, and its watch on the leases of the others."""

import math
import os
import socket
import time
from collections.abc import Callable, Sequence

from onceper.engine import log
from onceper.engine.runtime import Runtime
from onceper.errors import DatabaseLocked
from onceper.store.rows import Rank, WorkerRow

MAX_INTERVAL = 1.0
PATIENCE = 3 * MAX_INTERVAL
SAFE_SHARE = 0.8  # of a lease; the rest is for the runs that are then cut off to end in


class Lease:
    def __init__(
        self, runtime: Runtime, seconds: float, concurrency: int, names: Sequence[tuple[str, int, str | None]]
    ) -> None:
        self.id = ""  # new for each lease, so that nothing can renew a dead one
        self.rank = Rank.FOLLOWER
        self.started_at = 0.0
        self.heard: list[WorkerRow] | None = None  # the other workers that were renewing when we last looked
        self.on_lost: Callable[[], None] = lambda: None
        self.on_lapse: Callable[[], None] = lambda: None
        self.trouble: Callable[[], str | None] = lambda: None
        self._runtime = runtime
        self._seconds = seconds
        self._interval = min(seconds / 4, MAX_INTERVAL)
        self._concurrency = concurrency
        self._names = names
        self._good_until = self._safe_until = self._renewed_at = 0.0
        # For each other worker: its count of renewals, since when we have seen that count, and if we doubt our view.
        self._watched: dict[str, tuple[int, float, bool]] = {}

    @property
    def good(self) -> bool:
        """Judged here, on the monotonic clock, since the thread that renews may be stuck in a call."""
        return time.monotonic() < self._good_until

    @property
    def safe_for(self) -> float:
        """For how much longer a run may go on that must have ended before another worker can take it over."""
        return self._safe_until - time.monotonic()

    def take(self) -> None:
        began, now = time.monotonic(), self._runtime.now()
        host, pid = socket.gethostname(), os.getpid()
        row = WorkerRow(f"{host}-{pid}-{os.urandom(4).hex()}", host, pid, self._concurrency, self._seconds, now, now)
        self._runtime.store.workers.add(row, self._names)
        self.started_at = now
        self.id, self._good_until, self._renewed_at = row.id, began + self._seconds, time.monotonic()
        self._safe_until = began + SAFE_SHARE * self._seconds

    def release(self) -> None:
        self._good_until = 0
        self._runtime.store.workers.remove(self.id)

    def renew(self) -> float:
        runtime = self._runtime
        runtime.clock.follow(runtime.store.database.server_time, max_age=self._interval / 2)
        began, now = time.monotonic(), runtime.clock.time()
        workers = self._write(began, now)
        if all(worker.id != self.id for worker in workers):
            self._good_until, lost = 0, self.id
            self.take()
            log.lease_lost(lost)
            self._watched.clear()
            self.on_lost()
            return 0
        self._good_until = began + self._seconds
        others = [worker for worker in workers if worker.id != self.id]
        self._watch(others, now)
        self.heard = [w for w in others if self._renewed_at - self._watched[w.id][1] < PATIENCE and not w.expired(now)]
        lapses = [worker.seen_at + worker.lease - now for worker in others if not worker.expired(now)]
        return min([self._interval, *lapses])

    def _write(self, began: float, now: float) -> list[WorkerRow]:
        """While we wait for a database's only write lock, nobody can take anything over, so every run is safe."""
        store, safe_until = self._runtime.store, self._safe_until
        if not store.database.many_writers:
            self._safe_until = math.inf
        try:
            workers = store.workers.renew(self.id, now, leader=self.rank, trouble=self.trouble())
        except DatabaseLocked:
            raise
        except BaseException:
            self._safe_until = min(safe_until, self._good_until)
            raise
        self._safe_until = (began if store.database.many_writers else time.monotonic()) + SAFE_SHARE * self._seconds
        return workers

    def _watch(self, workers: Sequence[WorkerRow], now: float) -> None:
        """End the leases that have lapsed.

        A stored time is not enough, since a clock may jump and an outage stops every renewal. We must also have seen
        the worker stay silent while we ourselves could renew: for a few intervals, or a whole lease after an outage
        or a leap of the clock.
        """
        moment = time.monotonic()
        outage = moment - self._renewed_at > 3 * self._interval
        self._renewed_at = moment
        before, self._watched = {} if outage else self._watched, {}
        for worker in workers:
            seen = before.get(worker.id)
            _, since, wary = self._watched[worker.id] = (
                seen if seen and seen[0] == worker.beats else (worker.beats, moment, outage)
            )
            wary = wary or self._runtime.clock.leapt_within(worker.lease)
            patience = min(0.7 * worker.lease, PATIENCE) if worker.expired(now) and not wary else worker.lease
            if moment - since >= patience and self._runtime.store.workers.remove(worker.id, beats=worker.beats):
                log.lease_lapsed(worker)
                self.on_lapse()
