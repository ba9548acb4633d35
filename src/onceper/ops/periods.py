"""How far each period of a fan-out has got."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NamedTuple

from onceper.model.job import GOING, WITHDRAWN, Kind, State, Total
from onceper.model.outcome import NOTHING_TO_SEND
from onceper.model.ticks import ScheduleRow
from onceper.ops.period_names import is_relative, labels_of
from onceper.registry import Registry
from onceper.schedule import Period
from onceper.store import Store


@dataclass
class Progress:
    """The subjects of one period, or of one deliberate second send. Pruned jobs still count."""

    job: str
    period: str
    again: str | None = None
    listing: State | None = None  # `done` once the subjects have been listed to the end; None if nobody has begun to
    counts: Counter[str] = field(default_factory=Counter)
    nothing_to_send: int = 0  # of those that are done
    withdrawn: int = 0  # of those that are cancelled: their subjects left before their time
    is_open: bool = False  # under local=True, it has yet to end everywhere, and so will be listed again
    pruned: int = 0
    missed_by: str | None = None  # the fan-out that did not run for it, until a replay or a person closes that
    replayable: bool = True  # no job of it has been pruned, and a fan-out of the job still goes by its kind of period

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def expected(self) -> int:
        return self.total - self.withdrawn

    @property
    def complete(self) -> bool:
        return self.listing == State.DONE and self.counts[State.DONE] == self.expected


class _Key(NamedTuple):
    period: str
    again: str
    job: str


class _Listings:
    """The jobs that list one period's subjects: one for each fan-out, and any that is unfinished or failed."""

    def __init__(self) -> None:
        self._states: dict[str, State] = {}  # by the fan-out's id, which a rename keeps
        self._skipped: dict[str, str] = {}  # the name under which it was skipped, by that id

    def add(self, total: Total, fan_out_id: str) -> None:
        if total.kind == Kind.FAN_OUT:
            if self._states.get(fan_out_id) != State.DONE:
                self._states[fan_out_id] = State(total.state)
            if total.state == State.SKIPPED:
                self._skipped[fan_out_id] = total.name
        elif total.jobs and total.state not in (State.DONE, State.CANCELLED):
            self._states[total.kind] = State(total.state)

    @property
    def state(self) -> State | None:
        """That of the first one that is not done. None if there are none."""
        unfinished = (state for state in self._states.values() if state != State.DONE)
        return next(unfinished, State.DONE if self._states else None)

    @property
    def missed_by(self) -> str | None:
        return next((name for id, name in self._skipped.items() if self._states[id] == State.SKIPPED), None)


def by_job(registry: Registry, totals: Iterable[Total], fan_outs: Sequence[ScheduleRow]) -> dict[str, list[Progress]]:
    """As `progress`, with an empty list for a fan-out's job that has had no period yet."""
    no_periods: dict[str, list[Progress]] = {row.target: [] for row in fan_outs}
    return no_periods | progress(registry.runtime.store, totals, fan_outs)


def is_partly_listed(registry: Registry, totals: Iterable[Total], job: str, period: str) -> bool:
    """Whether the period is known, and its subjects have not been listed to the end."""
    store = registry.runtime.store
    known = progress(store, totals, store.schedules.fan_outs(None)).get(job, [])
    return any(one.period == period and not one.again and one.listing != State.DONE for one in known)


def present_names(store: Store, fan_outs: Iterable[ScheduleRow]) -> dict[str, str]:
    """The name that each renamed job of these fan-outs has now, by its former one."""
    targets = {row.target for row in fan_outs}
    return {old: new for old, new in store.renames.all() if new in targets and old not in targets}


@functools.lru_cache(maxsize=8192)
def days_of(label: str) -> tuple[date, date]:
    """A period's first and last day, which are the same in every zone."""
    period = Period.parse(label, "UTC")
    try:
        return period.first_day, period.next.first_day - timedelta(days=1)
    except (ValueError, OverflowError):  # no period follows the year 9999
        return period.first_day, date.max


def overlap(label: str, other: str) -> bool:
    """Whether two periods share a day, as a month does with each of its weeks."""
    (first, last), (other_first, other_last) = days_of(label), days_of(other)
    return first <= other_last and other_first <= last


def check_sought(text: str) -> None:
    if not is_relative(text):
        days_of(text)


def sought(registry: Registry, job: str, text: str | None) -> Callable[[str], bool]:
    """Tells by its label whether one of a job's periods is meant by what was typed into a page."""
    if not text:
        return lambda label: True
    if is_relative(text):
        return labels_of(registry, job, text).__contains__
    return lambda label: overlap(label, text)


def progress(store: Store, totals: Iterable[Total], schedules: Iterable[ScheduleRow]) -> dict[str, list[Progress]]:
    """Each job's periods, newest first. Those from before a rename stand under the job's present name."""
    fan_outs = {row.name: row for row in schedules if row.kind == Kind.FAN_OUT}
    renamed = present_names(store, fan_outs.values())

    def key_of(job: str, period: str, again: str) -> _Key:
        return _Key(period, again, renamed.get(job, job))

    found: dict[_Key, Progress] = {}
    listings: defaultdict[_Key, _Listings] = defaultdict(_Listings)
    for total in totals:
        if total.kind not in (Kind.FAN_OUT, Kind.RELIST, Kind.REPLAY, Kind.SUBJECT) or not total.period:
            continue
        fan_out = fan_outs.get(total.name) if total.kind != Kind.SUBJECT else None
        key = key_of(fan_out.target if fan_out else total.name, total.period, total.again)
        one = found.setdefault(key, Progress(key.job, key.period, key.again or None))
        if total.kind == Kind.SUBJECT:
            _count_subjects(one, total)
        elif total.kind == Kind.RELIST and total.state != State.FAILED:
            one.is_open |= total.state in GOING
        else:
            listings[key].add(total, fan_out.id if fan_out else total.name)
    replayed_whole = {key_of(job, period, again) for job, period, again in store.periods.listed()}
    periods_of: defaultdict[str, list[Progress]] = defaultdict(list)
    for key, one in sorted(found.items(), reverse=True):
        one.listing = listings[key].state or (State.DONE if key in replayed_whole else None)
        one.missed_by = listings[key].missed_by
        one.replayable = not one.pruned and not (one.missed_by and _is_gone(one, fan_outs.values()))
        periods_of[one.job].append(one)
    return dict(periods_of)


def _count_subjects(period: Progress, total: Total) -> None:
    count = total.jobs + total.pruned
    period.counts[total.state] += count
    period.pruned += total.pruned
    if (total.state, total.error_class) == (State.CANCELLED, WITHDRAWN):
        period.withdrawn += count
    if total.error_class == NOTHING_TO_SEND.error_class:
        period.nothing_to_send += count


def _is_gone(period: Progress, fan_outs: Iterable[ScheduleRow]) -> bool:
    """Whether the code has no fan-out any more that could list the period. Format 1 stored no kind of period."""
    unit = Period.parse(period.period, "UTC").unit
    return not any(row.target == period.job and row.unit in (unit, None) and not row.retired_at for row in fan_outs)
