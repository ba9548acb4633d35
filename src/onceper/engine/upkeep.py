"""The chores that keep a database in order. Each is safe to do twice at once, and none waits for a lock."""

import time

from onceper.engine import log, outcome
from onceper.engine.attempt import cut_off
from onceper.engine.loop import Loop
from onceper.engine.policy import Policy
from onceper.engine.runtime import Runtime

CHORE_SECONDS = 5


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
    def __init__(self, runtime: Runtime, app: str | None) -> None:
        """`app` is None on a replica that schedules nothing, and so cannot tell which schedules are gone."""
        self.loop = Loop("upkeep", self._pass)
        self._runtime = runtime
        self._app = app
        self._done_at = 0.0

    def hurry(self) -> None:
        self._done_at = 0
        self.loop.wake()

    def _pass(self) -> float:
        if time.monotonic() >= self._done_at + CHORE_SECONDS:
            began, store = time.monotonic(), self._runtime.store
            self._done_at = began
            if rescue(self._runtime):
                self._done_at = 0
            store.database.fold_totals()
            if self._app:
                store.schedules.retire(self._app, self._runtime.now())
        return 0.5
