"""What became of one subject in every period of its fan-outs, also where it has no job."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from onceper.engine.subjects import Calendar
from onceper.model.job import GOING, State, Total
from onceper.model.local_times import first_tick
from onceper.model.records import JobRecord
from onceper.model.ticks import ScheduleRow
from onceper.ops.periods import Progress, check_sought, days_of, present_names, progress, sought
from onceper.registry import Registry
from onceper.schedule import Period
from onceper.store.by_subject import Sent
from onceper.support.instants import to_datetime

MISSED, PRUNED, LISTING, ABSENT = "missed", "pruned", "listing", "absent"

MOST_UNRECORDED = 4000  # periods of one fan-out that are worked out from its schedule: over ten years of days

# Of a subject's sends in one period, the first in this order tells what became of it.
_TELLING = (State.DONE, State.RUNNING, State.QUEUED, State.UNKNOWN, State.FAILED, State.CANCELLED, State.SKIPPED)


@dataclass(frozen=True)
class SubjectPeriod:
    job: str
    period: str
    first_day: date
    last_day: date
    outcome: str  # its job's state; with no job, "missed", "pruned", "listing" or "absent"
    note: str | None  # why it has no job
    replayable: bool  # a replay of this subject could queue something
    keys: list[str]  # of the original, and then of any second sends
    jobs: list[JobRecord] = field(default_factory=list)


def periods_of(
    registry: Registry,
    subject: str,
    totals: Sequence[Total],
    fan_outs: Sequence[ScheduleRow],
    job: str | None,
    period: str | None,
) -> tuple[list[SubjectPeriod], list[str]]:
    """The periods without their `jobs`, newest first, and the fan-outs' jobs that were left out.

    Unless `job` names one, those are left out that the subject has none of, if it has any of another's.
    """
    store, now = registry.runtime.store, registry.runtime.now()
    if period:
        check_sought(period)  # a bad label is refused even if there is nothing to compare it with
    renamed, known = present_names(store, fan_outs), progress(store, totals, fan_outs)
    sends: defaultdict[str, defaultdict[str, list[Sent]]] = defaultdict(lambda: defaultdict(list))
    for sent in store.by_subject.in_periods(subject):
        sends[renamed.get(sent.name, sent.name)][sent.period].append(sent)
    every_job = sorted({*known, *(row.target for row in fan_outs)} - renamed.keys())
    shown = [renamed.get(job, job)] if job else sorted(sends) or every_job
    found = []
    for name in shown:
        recorded = {one.period: one for one in known.get(name, []) if not one.again}
        current = [row for row in fan_outs if row.target == name and not row.retired_at]
        unrecorded = {label for row in current for label in _ticked(row, list(recorded), now)}
        for label in filter(sought(registry, name, period), {*recorded, *unrecorded, *sends[name]}):
            found.append(_period(name, label, sends[name][label], recorded.get(label), is_listable=bool(current)))
    found.sort(key=lambda one: (one.first_day, one.job), reverse=True)
    return found, [name for name in every_job if name not in shown]


def with_jobs(registry: Registry, periods: Sequence[SubjectPeriod]) -> list[SubjectPeriod]:
    rows = registry.runtime.store.jobs.get([key for one in periods for key in one.keys])
    return [replace(one, jobs=[registry.record(rows[key]) for key in one.keys if key in rows]) for one in periods]


def _ticked(fan_out: ScheduleRow, recorded: list[str], now: float) -> Iterator[str]:
    """The periods that left no record although their tick has passed. Of a long gap, only the end is recorded."""
    if not (calendar := Calendar.of(fan_out)):
        return
    zone, labels = calendar.schedule.zone, set(recorded)
    of_its_kind = [one for label in recorded if (one := Period.parse(label, "UTC")).unit == calendar.unit]
    began = fan_out.since
    if not began or len(of_its_kind) < len(recorded):  # it is not known since when it has gone by such periods
        began = min([fan_out.next_at or now, *(one.end.timestamp() for one in of_its_kind)])
    period = Period.containing(to_datetime(now), calendar.unit, zone)
    for _ in range(MOST_UNRECORDED):
        if period.end.timestamp() < began:
            return
        if str(period) not in labels and (tick := first_tick(calendar.schedule, period)) and began <= tick <= now:
            yield str(period)
        period = period.previous


def _period(job: str, label: str, sends: list[Sent], whole: Progress | None, *, is_listable: bool) -> SubjectPeriod:
    is_sealed = bool(whole and whole.pruned)
    outcome: str
    if sends:
        states = {sent.state for sent in sends}
        outcome, note = next(state for state in _TELLING if state in states), None
        replayable = outcome == State.FAILED
    else:
        outcome, note = _without_a_job(whole)
        replayable = is_listable and not is_sealed and outcome != LISTING
    in_order = [sent.key for sent in sorted(sends, key=lambda sent: sent.again)]
    return SubjectPeriod(job, label, *days_of(label), outcome, note, replayable, in_order)


def _without_a_job(whole: Progress | None) -> tuple[str, str]:
    if whole and whole.pruned:
        known = "All were done, but nothing" if whole.complete else "Nothing"
        return PRUNED, f"The period's jobs have been pruned. {known} records who had one."
    if not whole or not whole.listing or whole.listing == State.SKIPPED:
        return MISSED, "The fan-out has not run for this period."
    if whole.listing in GOING:
        return LISTING, "The fan-out has yet to list all its subjects."
    if whole.listing == State.DONE and whole.is_open:
        return ABSENT, "The fan-out has made no job for this subject so far, and will list again."
    if whole.listing == State.DONE:
        return ABSENT, "The fan-out ran, and made no job for this subject."
    return MISSED, f"The listing of the subjects ended as {whole.listing}."
