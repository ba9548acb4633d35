"""Recurring rules, and the jobs that a due one makes."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from onceper.model import keys, trouble
from onceper.model.job import MISSED, OVERLAP, Follower, Kind, Lane, NewJob, State
from onceper.model.pauses import PastPause, was_held
from onceper.model.ticks import STILL_RUNNING, after, owed, schedule_of
from onceper.schedule import Schedule
from onceper.support.instants import to_datetime
from onceper.support.redact import describe


class RuleState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    FINISHED = "finished"  # its schedule is over
    BROKEN = "broken"  # it could not be read


class RuleRow(NamedTuple):
    id: str
    name: str  # the job's
    key: str | None
    version: int
    payload: str
    schedule: str
    zone: str
    catch_up: str
    attempts: int  # 0: as many as its job states
    created_at: float
    cursor: float  # nothing up to this instant is owed
    next_at: float | None  # None unless it is active
    ends_at: float | None  # its last occurrence, where that takes counting to find
    state: str = "active"
    revision: int = 0
    error: str | None = None
    pruned_success: str | None = None  # how the key of the newest done job that was pruned ends
    overlap: int = 1  # 0: it makes no job while it has one waiting or running
    missed: str | None = None  # the key of its newest occurrence, if that was missed
    subject: str | None = None  # these two are its job's, as of the last time that its payload was set
    priority: int = 0


def _schedule(rule: RuleRow) -> Schedule:
    schedule = schedule_of(rule.schedule, rule.zone)
    return schedule if rule.ends_at is None else schedule.ending_at(to_datetime(rule.ends_at))


def occurrence(rule: RuleRow, tick: float, now: float) -> NewJob:
    return NewJob(
        f"{keys.of_rule(rule.name, rule.id)}:{keys.instant(tick)}",
        Lane(rule.name, rule.version),
        Kind.RULE,
        created_at=now,
        run_at=tick,
        payload=rule.payload,
        max_attempts=rule.attempts,
        tick=tick,
        rule_id=rule.id,
        subject=rule.subject,
        priority=rule.priority,
    )


def from_now(rule: RuleRow, now: float) -> RuleRow:
    """The rule, active and owing nothing."""
    next_at = after(_schedule(rule), now)
    state = RuleState.FINISHED if next_at is None else RuleState.ACTIVE
    return rule._replace(state=state.value, cursor=now, next_at=next_at, error=None)


def caught_up(
    rule: RuleRow,
    now: float,
    *,
    is_busy: bool,
    grace: float | None = None,
    may_wait: bool = True,
    past_pauses: Sequence[PastPause] = (),
) -> tuple[RuleRow, list[NewJob]]:
    """A due rule's next state, and the jobs that go with it. Of a gap, the newest missed occurrence is recorded.

    A rule that may not overlap catches up one occurrence at a time. Unless the others `may_wait`, they are skipped.
    """
    try:
        debt = owed(_schedule(rule), rule.cursor, now, rule.catch_up, grace, listed=1)
        moved = from_now(rule, now)
    except Exception as error:
        why = f"the rule cannot be read, and is set aside: {describe(error)}"
        failed = occurrence(rule, rule.next_at or now, now).failed("bad_rule", why)
        return rule._replace(state=RuleState.BROKEN.value, next_at=None, error=why), [failed]
    missed = []
    for tick in debt.missed:
        why = debt.why_missed(tick, was_paused=was_held(past_pauses, Kind.RULE, [rule.name], tick))
        missed.append(occurrence(rule, tick, now).skipped(MISSED, why))
    room = len(debt.run) if rule.overlap else int(not is_busy)
    running, others = debt.run[:room], debt.run[room:]
    if running and others and may_wait:
        moved, others = from_now(rule, running[-1]), []
    if debt.run or missed:
        moved = moved._replace(missed=None if debt.run else missed[-1].key)
    overlaps = [occurrence(rule, tick, now).skipped(OVERLAP, STILL_RUNNING) for tick in others]
    return moved, [*missed, *(occurrence(rule, tick, now) for tick in running), *overlaps]


def hooks_for(rule: RuleRow, jobs: Sequence[NewJob], trouble_hooks: Sequence[str], now: float) -> list[Follower]:
    """The jobs that tell of the trouble among what `caught_up` made."""
    hooks = []
    for job in jobs if trouble_hooks else ():
        tick = job.run_at
        is_gap = job.error_class == MISSED and trouble.is_worth_telling(tick, after(_schedule(rule), tick))
        if is_gap or job.state == State.FAILED:
            hooks += trouble.of_new(job.key, trouble_hooks, now)
    return hooks
