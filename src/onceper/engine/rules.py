"""Turns the occurrences of stored rules into jobs."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from onceper import keys
from onceper.engine import log, telling
from onceper.engine.clock import to_datetime
from onceper.engine.leader import OVERDUE_SECONDS, Leader
from onceper.engine.loop import Loop
from onceper.engine.runtime import Runtime
from onceper.engine.ticks import after, owed, schedule_of
from onceper.redact import describe
from onceper.schedule import Schedule
from onceper.store.jobs import NewJobs
from onceper.store.rows import Kind, Lane, RuleRow, RuleState, State

BATCH = 2000  # rules, and about as many jobs, in one transaction
BATCH_BYTES = 4 << 20
GRACE = 60  # how late an occurrence may be under catch_up="none"
LOOK_SECONDS = 0.5
REWIND_SECONDS = 300  # another replica may have moved rules on by a wrong clock that this one never saw


def _schedule(rule: RuleRow) -> Schedule:
    schedule = schedule_of(rule.schedule, rule.zone)
    return schedule if rule.ends_at is None else schedule.ending_at(to_datetime(rule.ends_at))


class Occurrence(NamedTuple):
    """A job's own columns. One with an error class is born finished."""

    key: str
    name: str
    version: int
    lane: str
    payload: str
    rule_id: str
    max_attempts: int
    tick: float
    run_at: float
    state: str
    finished_at: float | None
    error_class: str | None
    error: str | None


def occurrence(rule: RuleRow, tick: float, key: str | None = None) -> Occurrence:
    key = key or f"{keys.of_rule(rule.name, rule.id)}:{keys.instant(tick)}"
    own = (rule.name, rule.version, str(Lane(rule.name, rule.version)), rule.payload, rule.id, rule.attempts)
    return Occurrence(key, *own, tick, tick, State.QUEUED, None, None, None)


def skipped(rule: RuleRow, tick: float, now: float, error_class: str, why: str) -> Occurrence:
    return occurrence(rule, tick)._replace(state=State.SKIPPED, finished_at=now, error_class=error_class, error=why)


def as_jobs(occurrences: Sequence[Occurrence], now: float, **shared: object) -> NewJobs:
    return NewJobs({"kind": Kind.RULE.value, "created_at": now, **shared}, Occurrence._fields, occurrences)


def from_now(rule: RuleRow, now: float) -> RuleRow:
    """The rule, active and owing nothing."""
    next_at = after(_schedule(rule), now)
    state = RuleState.FINISHED if next_at is None else RuleState.ACTIVE
    return rule._replace(state=state.value, cursor=now, next_at=next_at, error=None)


def caught_up(rule: RuleRow, now: float, grace: float = GRACE) -> tuple[RuleRow, list[Occurrence]]:
    """A due rule's next state, and the jobs that go with it. Of a gap, the newest missed occurrence is recorded."""
    try:
        debt = owed(_schedule(rule), rule.cursor, now, rule.catch_up, grace, listed=1)
        jobs = [occurrence(rule, tick) for tick in debt.run]
        jobs += [skipped(rule, tick, now, "missed", debt.why_missed(tick)) for tick in debt.missed]
        return from_now(rule, now), jobs
    except Exception as error:
        why = f"the rule cannot be read, and is set aside: {describe(error)}"
        failed = occurrence(rule, rule.next_at or now)._replace(
            state=State.FAILED, finished_at=now, error_class="bad_rule", error=why
        )
        return rule._replace(state=RuleState.BROKEN.value, next_at=None, error=why), [failed]


def make_due(runtime: Runtime, tell: Sequence[str], late: float = 0, grace: float = GRACE) -> int:
    """One pass over a batch of the rules that are at least `late` seconds overdue. Returns how many it moved on."""
    store, now = runtime.store, runtime.now()
    rules: list[RuleRow] = []
    jobs: list[Occurrence] = []
    size = 0
    for due in store.rules.due(now - late, BATCH):
        rule, made = caught_up(due, now, grace)
        rules.append(rule)
        jobs += made
        if len(jobs) >= BATCH or (size := size + len(made) * len(due.payload)) > BATCH_BYTES:
            break
    if not rules:
        return 0
    failed = [job for job in jobs if job.state == State.FAILED]
    hooks = [(job.key, hook) for job in failed for hook in telling.telling(job.key, 0, tell, now)]
    moved = store.rules.advance(rules, as_jobs(jobs, now), hooks)
    for job in failed:
        if job.rule_id in moved:
            log.rule_broken(job.name, job.rule_id, job.error)
    runtime.wake([*(job.lane for job in jobs), *(hook.shared["lane"] for _, hook in hooks)])
    return len(moved)


def rewind(runtime: Runtime) -> None:
    """Bring back the rules that a clock which ran ahead left waiting in the future. The keys stop any repeat."""
    store, now, after_id = runtime.store, runtime.now(), ""
    while ahead := store.rules.ahead(now + GRACE, after_id, BATCH):
        rules = []
        for rule in ahead:
            with suppress(ValueError):  # it is set aside when it comes due
                rules.append(from_now(rule, now))
        for name in {rule.name for rule in rules}:
            store.schedules.forget_missed_after(name, now)
        store.rules.advance(rules, as_jobs([], now), [])
        after_id = ahead[-1].id


class RuleRunner:
    def __init__(self, runtime: Runtime, leader: Leader, tell: Sequence[str]) -> None:
        self.loop = Loop("rules", self._pass)
        self.rested = True
        self._runtime = runtime
        self._leader = leader
        self._tell = tell
        self._rewound_at = 0.0
        self._seen = math.inf  # the clock may have gone back before we came to lead

    def next_event(self) -> float:
        at = self._runtime.store.rules.first_due(self._runtime.clock.time()) if self._leader.stands else None
        return math.inf if at is None else at

    def _pass(self) -> float:
        clock = self._runtime.clock
        if not self._leader.stands:
            return 3600
        if self._leader.leads:
            if clock.time() < self._seen - GRACE or clock.elapsed() > self._rewound_at + REWIND_SECONDS:
                rewind(self._runtime)
                self._rewound_at = clock.elapsed()
            self._seen = clock.time()
        # A virtual clock may never get any later, so under one nobody waits for the leader.
        late = 0 if self._leader.leads or clock.virtual else OVERDUE_SECONDS
        first = self._runtime.store.rules.first_due()
        wait = math.inf if first is None else first + late - clock.time()
        self.rested = wait > 0 or not make_due(self._runtime, self._tell, late)
        if not self.rested:
            return 0
        return min(wait, LOOK_SECONDS) if wait > 0 and not clock.virtual else LOOK_SECONDS
