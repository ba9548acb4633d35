"""The chores that keep a database in order. Each is safe to do twice at once, and none waits for a lock."""

import time

from onceper.engine import log, outcome
from onceper.engine.attempt import cut_off
from onceper.engine.leader import Leader
from onceper.engine.loop import Loop
from onceper.engine.policy import Policy
from onceper.engine.runtime import Runtime

CHORE_SECONDS = 5
FOLLOWER_SECONDS = 60  # a follower tidies now and then too, in case the leader is stuck


def rescue(runtime: Runtime) -> int:
    """Take back the running jobs that have no worker, deciding from the row alone. Returns how many are left."""
    rows = runtime.store.jobs.orphans()
    if not rows:
        return 0
    now, lost = runtime.now(), cut_off(outcome.WORKER_LOST)
    changes = [outcome.change(outcome.decide(row, lost, Policy.from_terms(row.terms), now), now) for row in rows]
    written = runtime.store.jobs.exchange(changes=changes).written
    for row, (new, _) in zip(rows, changes, strict=True):
        if row.key in written:
            log.attempt(row, new, lost, now - (row.started_at or now))
    runtime.wake(new.lane for new, _ in changes)
    return len(rows) - len(written)


class Upkeep:
    def __init__(self, runtime: Runtime, app: str, leader: Leader) -> None:
        self.loop = Loop("upkeep", self._pass)
        self._runtime = runtime
        self._app = app
        self._leader = leader
        self._done_at = self._tidied_at = 0.0

    def hurry(self) -> None:
        self._done_at = 0
        self.loop.wake()

    def _pass(self) -> float:
        if time.monotonic() >= self._done_at + CHORE_SECONDS:
            began, store = time.monotonic(), self._runtime.store
            self._done_at = began
            if rescue(self._runtime):
                self._done_at = 0
            if self._leader.stands:  # a replica that schedules nothing cannot tell which schedules are gone
                store.schedules.retire(self._app, self._runtime.now())
            if self._leader.leads or not self._leader.another_leads or began > self._tidied_at + FOLLOWER_SECONDS:
                self._tidied_at = began
                store.database.fold_totals()
                store.events.trim()
        return 0.5
