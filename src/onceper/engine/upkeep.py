"""The chores that keep a database in order. Each is safe to do twice at once, and none waits for a lock."""

import math
import time

from onceper.engine import log, outcome
from onceper.engine.attempt import cut_off
from onceper.engine.leader import Leader
from onceper.engine.loop import Loop
from onceper.engine.policy import Policy
from onceper.engine.prune import prune
from onceper.engine.runtime import Runtime
from onceper.store.jobs import Change
from onceper.store.rows import State
from onceper.store.search import Filter

CHORE_SECONDS = 5
PRUNE_SECONDS = 30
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


def ask_again(runtime: Runtime, name: str, settle: float) -> None:
    """Hand a name's lookup the jobs that ended `unknown` before it had one."""
    store = runtime.store
    found = store.search.keys(Filter(name, (State.UNKNOWN,)))
    for start in range(0, len(found), 500):
        now, rows = runtime.now(), store.jobs.get(found[start : start + 500]).values()
        unasked = [
            r for r in rows if r.state == State.UNKNOWN and not (r.cancelling or Policy.from_terms(r.terms).asks)
        ]
        if unasked:
            quiet = [(row, max(row.deadline or 0, row.doubt_since or 0) + settle) for row in unasked]
            store.jobs.exchange(changes=[Change(outcome.queued(row, max(now, at))) for row, at in quiet])
            runtime.wake([""])


class Upkeep:
    def __init__(self, runtime: Runtime, app: str, leader: Leader, settles: list[tuple[str, float]]) -> None:
        self.loop = Loop("upkeep", self._pass)
        self._runtime = runtime
        self._app = app
        self._leader = leader
        self._unasked = settles  # of the names that have a lookup
        self._done_at = self._tidied_at = 0.0
        self._pruned_at = -math.inf  # on the app's clock

    def hurry(self) -> None:
        self._done_at = 0
        self.loop.wake()

    def _pass(self) -> float:
        runtime, leader, began = self._runtime, self._leader, time.monotonic()
        if began < self._done_at + CHORE_SECONDS:
            return 0.5
        self._done_at = 0 if rescue(runtime) else began
        while self._unasked:
            ask_again(runtime, *self._unasked[-1])
            self._unasked.pop()
        if leader.stands:  # a replica that schedules nothing cannot tell which schedules are gone
            runtime.store.schedules.retire(self._app, runtime.now())
        if leader.leads or not leader.another_leads or began > self._tidied_at + FOLLOWER_SECONDS:
            self._tidied_at = began
            runtime.store.database.fold_totals()
            runtime.store.events.trim()
            if abs((now := runtime.now()) - self._pruned_at) >= PRUNE_SECONDS:
                if not prune(runtime, 0.5):
                    self._done_at = 0
                    return 0
                self._pruned_at = now
        return 0.5
