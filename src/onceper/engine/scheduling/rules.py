"""Turns the occurrences of stored rules into jobs."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from onceper.engine import log
from onceper.engine.cluster.leader import OVERDUE_SECONDS, Leader
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.model.job import Follower, NewJob, State
from onceper.model.rules import RuleRow, caught_up, from_now, hooks_for
from onceper.store.rules import DueRule

BATCH = 2000  # rules, and about as many jobs, in one transaction
BATCH_BYTES = 4 << 20
READS = (8, 32, 125, 500, BATCH)
STEP_SECONDS = 60  # a clock that goes back by more than this was wrong
LOOK_SECONDS = 0.5
REWIND_SECONDS = 300  # another replica may have moved rules on by a wrong clock that this one never saw


def make_due(runtime: Runtime, trouble_hooks: Sequence[str], late: float = 0, grace: float | None = None) -> int:
    """One pass over a batch of the rules that are at least `late` seconds overdue. Returns how many it moved on."""
    store, now = runtime.store, runtime.now()
    rules: list[RuleRow] = []
    jobs: list[NewJob] = []
    hooks: list[Follower] = []
    size, past_pauses = 0, store.names.past_pauses()
    for due, is_busy in _due(runtime, now - late):
        rule, made = caught_up(due.rule, now, is_busy=is_busy, grace=grace, past_pauses=past_pauses)
        rules.append(rule)
        jobs += made
        hooks += hooks_for(rule, made, trouble_hooks, now)
        size += len(made) * due.payload_size
        if len(jobs) >= BATCH or size > BATCH_BYTES:
            break
    if not rules:
        return 0
    # If a rule has been edited or deleted since it was read, its jobs are not written.
    payloads = store.rules.payloads([rule.id for rule in rules])
    jobs = [job._replace(payload=payloads[job.rule_id]) for job in jobs if job.rule_id in payloads]
    moved = store.rules.advance(rules, jobs, hooks)
    for job in jobs:
        if job.state == State.FAILED and job.rule_id in moved:
            log.rule_broken(job.lane.name, job.rule_id, job.error)
    runtime.wake(map(str, {job.placed for job in jobs} | {hook.job.lane for hook in hooks}))
    return len(moved)


def _due(runtime: Runtime, by: float) -> Iterator[tuple[DueRule, bool]]:
    """Each due rule, and whether a job of its own is in its way.

    A few large rules fill a batch, so the reads begin short, and none is made before it is needed.
    """
    store, seen = runtime.store, set[str]()
    for limit in READS:
        found = store.rules.due(by, limit)
        new = [due for due in found if due.rule.id not in seen]
        busy = store.rules.busy(store.database.read, [due.rule.id for due in new if not due.rule.overlap])
        yield from ((due, busy.get(due.rule.id, False)) for due in new)
        if len(found) < limit:
            return
        seen.update(due.rule.id for due in found)


def rewind(runtime: Runtime) -> None:
    """Bring back the rules that a clock which ran ahead left waiting in the future. The keys stop any repeat."""
    store, now, after_id = runtime.store, runtime.now(), ""
    while ahead := store.rules.ahead(now + STEP_SECONDS, after_id, BATCH):
        rules = []
        for rule in ahead:
            with suppress(ValueError):  # it is set aside when it comes due
                rules.append(from_now(rule, now))
        for name in {rule.name for rule in rules}:
            store.schedules.forget_missed_after(name, now)
        store.rules.advance(rules, [], [])
        after_id = ahead[-1].id


class RuleRunner:
    def __init__(self, runtime: Runtime, leader: Leader, trouble_hooks: Sequence[str]) -> None:
        self.routine = Routine("rules", self._pass)
        self.rested = True
        self._runtime = runtime
        self._leader = leader
        self._trouble_hooks = trouble_hooks
        self._rewound_at = 0.0
        self._seen = math.inf  # the clock may have gone back before we came to lead

    def next_event(self) -> float:
        at = self._runtime.store.rules.first_due(self._runtime.clock.time()) if self._leader.is_candidate else None
        return math.inf if at is None else at

    def _pass(self) -> float:
        clock = self._runtime.clock
        if not self._leader.is_candidate:
            return 3600
        if self._leader.leads:
            if clock.time() < self._seen - STEP_SECONDS or clock.elapsed() > self._rewound_at + REWIND_SECONDS:
                rewind(self._runtime)
                self._rewound_at = clock.elapsed()
            self._seen = clock.time()
        # A virtual clock may never get any later, so under one nobody waits for the leader.
        late = 0 if self._leader.leads or clock.virtual else OVERDUE_SECONDS
        first = self._runtime.store.rules.first_due()
        wait = math.inf if first is None else first + late - clock.time()
        self.rested = wait > 0 or not make_due(self._runtime, self._trouble_hooks, late)
        if not self.rested:
            return 0
        return min(wait, LOOK_SECONDS) if wait > 0 and not clock.virtual else LOOK_SECONDS
