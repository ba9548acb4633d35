"""The chores that keep a database in order. Each is safe to do twice at once, and none waits for a lock."""

import math
from collections.abc import Callable, Mapping, Sequence

from onceper.engine import drained, enrolment, log, second_sends
from onceper.engine.cluster.leader import Leader
from onceper.engine.cluster.old_doubts import OldDoubts
from onceper.engine.cluster.prune import prune, record_names
from onceper.engine.handler import Handler
from onceper.engine.plan import Plan
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.model import transitions, trouble
from onceper.model.job import Change, Lane, State
from onceper.model.outcome import Cause, cut_off
from onceper.model.policy import Policy

CHORE_SECONDS = 5
PRUNE_SECONDS = 30
FOLLOWER_SECONDS = 60  # a follower tidies now and then too, in case the leader is stuck
EXPIRED_A_PASS = 500  # jobs of one lane
REST_SECONDS = 2 * 86400  # for how long unanswered tries are remembered when nothing more is sent
CHART_SECONDS = 7 * 86400  # the longest span of the dashboard's charts
REPLY_SECONDS = 86400  # for how long a form or an API call that is sent again gets its first answer


def rescue(runtime: Runtime) -> int:
    """Take back the running jobs that have no worker, deciding from the row alone. Returns how many are left."""
    rows = runtime.store.jobs.orphans()
    if not rows:
        return 0
    now, lost = runtime.now(), cut_off(Cause.WORKER_LOST)
    changes = [trouble.change(transitions.decide(row, lost, Policy.restored(row.terms), now), now) for row in rows]
    written = runtime.store.jobs.exchange(changes=changes).written
    for row, (new, _) in zip(rows, changes, strict=True):
        if row.key in written:
            log.attempt(row, new, lost, now - (row.started_at or now))
    runtime.wake(new.lane for new, _ in changes)
    return len(rows) - len(written)


def skip_expired(runtime: Runtime, handlers: Mapping[str, Handler]) -> int:
    """End the waiting jobs that have expired, and count them.

    A claim would do that too, but a pause may put the claim off, and a rate would be spent on it.
    """
    jobs, now = runtime.store.jobs, runtime.now()
    usual = {name: handler.expires for name, handler in handlers.items() if handler.expires}
    lanes = {lane: usual[name] for lane in (jobs.lanes() if usual else ()) if (name := Lane.parse(lane).name) in usual}
    keys = jobs.expired(now, lanes, EXPIRED_A_PASS)
    rows = jobs.get(keys, payloads=False).values() if keys else []
    late = [row for row in rows if row.state == State.QUEUED and transitions.has_expired(row, usual.get(row.name), now)]
    skipped = [transitions.skipped(row, transitions.TOO_LATE, now) for row in late]
    written = jobs.exchange(changes=list(map(Change, skipped))).written if skipped else set()
    for row in skipped:
        if row.key in written:
            log.attempt(row, row, transitions.TOO_LATE, 0)
    return len(written)


class Upkeep:
    def __init__(
        self,
        runtime: Runtime,
        leader: Leader,
        plan: Plan,
        tidy_schedules: Callable[[], None],
        other_chores: Sequence[Callable[[], None]],
    ) -> None:
        self.routine = Routine("upkeep", self._pass)
        self.close_made_good = second_sends.Closer(runtime).close
        self._runtime = runtime
        self._leader = leader
        self._plan = plan
        self._handlers = plan.handlers
        self._old_doubts = OldDoubts(runtime, (plan.handlers[name] for name in plan.works))
        self._tidy_schedules = tidy_schedules
        self._other_chores = other_chores
        self._done_at = self._tidied_at = 0.0
        self._pruned_at = self._restated_at = -math.inf  # on the app's clock

    def hurry(self) -> None:
        self._done_at = 0
        self.routine.wake()

    def _pass(self) -> float:
        leader, began = self._leader, self._runtime.clock.monotonic()
        if began < self._done_at + CHORE_SECONDS:
            return 0.5
        self._done_at = began
        chores = [self._rescue, self._expire, *self._other_chores]
        chores += [self._finish_renames, self._old_doubts.hand_over, self.close_made_good, self._restate]
        if leader.is_candidate:  # a replica that schedules nothing cannot tell which schedules are gone
            chores.append(self._tidy_schedules)
        if leader.leads or not leader.another_leads or began > self._tidied_at + FOLLOWER_SECONDS:
            self._tidied_at = began
            store = self._runtime.store
            chores += [store.database.fold_totals, store.events.trim, self._prune]
        errors = []
        for chore in chores:
            try:
                chore()
            except Exception as error:  # one chore that keeps failing must not stop the others
                errors.append(error)
        if errors:
            self._done_at = self._tidied_at = 0
            raise errors[0]
        return 0.5

    def _rescue(self) -> None:
        if rescue(self._runtime):
            self._done_at = 0

    def _expire(self) -> None:
        if skip_expired(self._runtime, self._handlers) >= EXPIRED_A_PASS:
            self.hurry()

    def _finish_renames(self) -> None:
        enrolment.finish_renames(self._runtime, self._handlers)

    def _restate(self) -> None:
        """A drain, or code with other settings, may have run for a minute. Our word holds for as long as we run."""
        if abs((now := self._runtime.now()) - self._restated_at) >= PRUNE_SECONDS:
            record_names(self._runtime, self._handlers.values(), versions=False)
            drained.record(self._runtime, self._plan)
            self._restated_at = now

    def _prune(self) -> None:
        if abs((now := self._runtime.now()) - self._pruned_at) < PRUNE_SECONDS:
            return
        store = self._runtime.store
        store.replies.trim(now - REPLY_SECONDS)
        store.progress.trim()
        store.minutes.trim(now - CHART_SECONDS)
        store.rests.forget(now - REST_SECONDS)
        store.jobs.claims.forget_rates(now - PRUNE_SECONDS)
        if prune(self._runtime, 0.5):
            self._pruned_at = now
        else:
            self.hurry()
