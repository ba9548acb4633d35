"""All that is known of one subject: what it has had in each period, what waits for it, and what comes next."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import cast
from zoneinfo import ZoneInfo

from onceper.model import keys, rests
from onceper.model.edits import stored_schedule
from onceper.model.job import BAD_SCHEDULE, BAD_ZONE, GOING, Kind, Row, State, Total
from onceper.model.local_times import LocalTimes, Openings
from onceper.model.records import JobRecord
from onceper.model.rules import RuleState
from onceper.model.ticks import ScheduleRow
from onceper.ops.crons import schedules
from onceper.ops.jobs import check_page
from onceper.ops.pauses import Pause, pauses
from onceper.ops.subject_periods import SubjectPeriod, periods_of, with_jobs
from onceper.ops.waiting import why_waiting
from onceper.registry import Registry
from onceper.schedule import Period, Unit
from onceper.store import Store
from onceper.store.by_subject import Going
from onceper.store.search import Filter
from onceper.support.instants import to_datetime
from onceper.support.redact import storable

MOST_COUNTED = 10_000  # of one name's jobs in one state
SHOWN = 10  # waiting jobs, and ended ones
MOST_RULES = 200

_WITH_SUBJECTS = (Kind.JOB, Kind.KEYED, Kind.RULE, Kind.SUBJECT)


@dataclass(frozen=True)
class NextSend:
    at: datetime  # on the clock of `zone`
    zone: str  # the subject's own, if it has one
    # It is "job" if that is queued, or else the "rule" or "fan_out" that will make it. With "listing", a local fan-out
    # has yet to ask for the subject's time, and `at` is when it will.
    source: str

    @classmethod
    def of(cls, at: float, zone: str | None, source: str) -> "NextSend":
        try:
            return cls(to_datetime(at).astimezone(ZoneInfo(zone or "UTC")), zone or "UTC", source)
        except (KeyError, ValueError, OSError):  # the zone of the replica that stored it may be unknown here
            return cls(to_datetime(at), "UTC", source)


@dataclass
class SubjectName:
    """The subject's jobs of one name."""

    name: str
    counts: Counter[str] = field(default_factory=Counter)  # by state, each up to `MOST_COUNTED`
    next_send: NextSend | None = None
    rests_until: datetime | None = None  # when its receiver is tried next

    @property
    def going(self) -> int:
        return sum(self.counts[state] for state in GOING)


@dataclass(frozen=True)
class Waiting:
    job: JobRecord
    why: str | None  # None if it is running, or is not due yet


@dataclass(frozen=True)
class SubjectRecord:
    subject: str
    pauses: list[Pause]  # its own, and those of whole names that hold its jobs
    names: list[SubjectName]
    waiting: list[Waiting]  # the first few
    ended: list[JobRecord]  # the last few, if it has jobs that are not for periods
    periods: list[SubjectPeriod]  # one page of them, newest first
    outcomes: Counter[str]  # of the matching periods on all pages, whatever `not_done` says
    other_jobs: list[str]  # the fan-outs' jobs that it has none of, whose periods are left out until one is named


def subject_record(
    registry: Registry,
    subject: object,
    totals: Sequence[Total],
    *,
    job: str | None = None,
    period: str | None = None,
    not_done: bool = False,
    limit: int | None = None,
    offset: int = 0,
) -> SubjectRecord:
    """The keywords choose among its periods. `period` matches those that share a day with it."""
    check_page(limit, offset)
    store, text = registry.runtime.store, keys.subject_text(subject)
    fan_outs = [row for row in schedules(registry).values() if row.kind == Kind.FAN_OUT]
    own_totals = [total for total in totals if total.jobs and total.kind in _WITH_SUBJECTS]
    going = store.by_subject.going(text, {one.name for one in own_totals if one.state in GOING}, MOST_COUNTED)
    names = _names(registry, text, own_totals, going, fan_outs)

    first = sorted(going, key=lambda one: one.run_at)[:SHOWN]
    rows = store.jobs.get([one.key for one in first])
    waiting = [registry.record(rows[one.key]) for one in first if one.key in rows]
    reasons = why_waiting(registry, waiting)

    periods, other_jobs = periods_of(registry, text, totals, fan_outs, job, period)
    chosen = [one for one in periods if not (not_done and one.outcome == State.DONE)]
    has_other_work = any(name not in {row.target for row in fan_outs} for name in names)
    return SubjectRecord(
        subject=text,
        pauses=[one for one in pauses(registry, text) if one.subject or one.name in (None, *names)],
        names=[names[name] for name in sorted(names)],
        waiting=[Waiting(one, reasons.get(one.key)) for one in waiting],
        ended=_last_ended(registry, text) if has_other_work else [],
        periods=with_jobs(registry, chosen[offset : None if limit is None else offset + limit]),
        outcomes=Counter(one.outcome for one in periods),
        other_jobs=other_jobs,
    )


def has_subject(registry: Registry, text: str) -> bool:
    """Whether any job, rule or pause has exactly this subject."""
    store, text = registry.runtime.store, storable(text)
    return bool(
        store.by_subject.has_jobs(text)
        or store.subject_pauses.of([text])
        or store.rules.find(store.database.read, 1, subject=text)
    )


def _last_ended(registry: Registry, subject: str) -> list[JobRecord]:
    where = Filter(states=tuple(state for state in State if state not in GOING), subject=subject)
    return [registry.record(row) for row in registry.runtime.store.search.rows(where, SHOWN)]


def _names(
    registry: Registry, subject: str, totals: list[Total], going: list[Going], fan_outs: list[ScheduleRow]
) -> dict[str, SubjectName]:
    store, now = registry.runtime.store, registry.runtime.now()
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for one in going:
        counts[one.name][one.state] += 1
    groups = {(total.name, total.state) for total in totals if total.state not in GOING}
    for name, state, count in store.by_subject.ended(subject, groups, MOST_COUNTED):
        counts[name][state] = count
    sends = _next_sends(store, subject, going, [row for row in fan_outs if row.target in counts])
    names = {name: SubjectName(name, counts[name], sends.get(name)) for name in {*counts, *sends}}
    for rest in store.rests.get([(name, rests.target(rests.SUBJECT, subject)) for name in names]).values():
        if rest.is_on(now):
            names[rest.name].rests_until = to_datetime(rest.opens_at)
    return names


def _next_sends(store: Store, subject: str, going: list[Going], fan_outs: list[ScheduleRow]) -> dict[str, NextSend]:
    """The soonest for each name, among its queued jobs, its rules and its fan-outs."""
    last_local = {
        fan_out.name: row
        for fan_out in fan_outs
        if fan_out.local
        for row in store.search.rows(Filter(fan_out.target, subject=subject, kind=Kind.SUBJECT), 1)
    }
    own_zone = next((row.zone for row in last_local.values()), None)
    candidates: defaultdict[str, list[NextSend]] = defaultdict(list)
    queued = sorted((one for one in going if one.state == State.QUEUED), key=lambda one: one.run_at, reverse=True)
    soonest = {one.name: one.key for one in queued}
    for row in store.jobs.get(list(soonest.values()), payloads=False).values():
        candidates[row.name].append(NextSend.of(row.run_at, own_zone or row.zone, "job"))
    for rule in store.rules.find(store.database.read, MOST_RULES, subject=subject):
        if rule.state == RuleState.ACTIVE and rule.next_at:
            candidates[rule.name].append(NextSend.of(rule.next_at, rule.zone, "rule"))
    for fan_out in fan_outs:
        if not fan_out.next_at or fan_out.retired_at:
            continue
        if not fan_out.local:
            candidates[fan_out.target].append(NextSend.of(fan_out.next_at, own_zone or fan_out.zone, "fan_out"))
        elif last := last_local.get(fan_out.name):
            if tick := _next_usual_tick(fan_out, last):
                candidates[fan_out.target].append(NextSend.of(tick, last.zone, "fan_out"))
            elif fan_out.target not in soonest:
                candidates[fan_out.target].append(NextSend.of(fan_out.next_at, last.zone, "listing"))
    return {name: min(sends, key=lambda send: send.at) for name, sends in candidates.items()}


def _next_usual_tick(fan_out: ScheduleRow, last: Row) -> float | None:
    """A subject's own schedule is not stored. So this is known only if its last job kept to the fan-out's."""
    if not (schedule := stored_schedule(fan_out)) or not last.period or not fan_out.next_at:
        return None
    if last.error_class in (BAD_ZONE, BAD_SCHEDULE):  # the fan-out's only stands in for the subject's
        return None
    if LocalTimes(schedule, Period.parse(last.period, schedule.zone)).of(last.zone, None).tick != last.tick:
        return None
    coming = Openings(cast(Unit, fan_out.unit), schedule.zone).period_at(fan_out.next_at)
    return LocalTimes(schedule, coming).of(last.zone, None).tick
