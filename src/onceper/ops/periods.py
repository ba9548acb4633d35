"""How far each period of a fan-out has got."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from onceper.model.job import Kind, State, Total
from onceper.model.outcome import NOTHING_TO_SEND
from onceper.model.ticks import ScheduleRow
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
    pruned: int = 0
    missed_by: str | None = None  # the fan-out that did not run for it, until a replay or a person closes that
    replayable: bool = True  # no job of it has been pruned, and a fan-out of the job still goes by its kind of period

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def complete(self) -> bool:
        return self.listing == State.DONE and self.counts[State.DONE] == self.total


def by_job(registry: Registry, totals: Iterable[Total], fan_outs: Sequence[ScheduleRow]) -> dict[str, list[Progress]]:
    """As `progress`, with an empty list for a fan-out's job that has had no period yet."""
    no_periods: dict[str, list[Progress]] = {row.target: [] for row in fan_outs}
    return no_periods | progress(registry.runtime.store, totals, fan_outs)


def is_partly_listed(registry: Registry, totals: Iterable[Total], job: str, period: str) -> bool:
    """Whether the period is known, and its subjects have not been listed to the end."""
    store = registry.runtime.store
    known = progress(store, totals, store.schedules.fan_outs(None)).get(job, [])
    return any(one.period == period and not one.again and one.listing != State.DONE for one in known)


def progress(store: Store, totals: Iterable[Total], schedules: Iterable[ScheduleRow]) -> dict[str, list[Progress]]:
    """Each job's periods, newest first. Those from before a rename stand under the job's present name."""
    fan_outs = {row.name: row for row in schedules if row.kind == Kind.FAN_OUT}
    targets = {row.target for row in fan_outs.values()}
    present = {old: new for old, new in store.renames.all() if new in targets and old not in targets}
    found: dict[tuple[str, str, str], Progress] = {}
    listings: defaultdict[tuple[str, str, str], dict[str, State]] = defaultdict(dict)  # by the fan-out's id
    skipped: defaultdict[tuple[str, str, str], dict[str, str]] = defaultdict(dict)  # its name, likewise
    for total in totals:
        if total.kind not in (Kind.FAN_OUT, Kind.REPLAY, Kind.SUBJECT) or not total.period:
            continue
        fan_out = fan_outs.get(total.name) if total.kind != Kind.SUBJECT else None
        job = fan_out.target if fan_out else total.name
        key = total.period, total.again, present.get(job, job)
        one = found.setdefault(key, Progress(key[2], total.period, total.again or None))
        if total.kind == Kind.SUBJECT:
            one.counts[total.state] += total.jobs + total.pruned
            one.nothing_to_send += (total.jobs + total.pruned) * (total.error_class == NOTHING_TO_SEND.error_class)
            one.pruned += total.pruned
        elif total.kind == Kind.FAN_OUT:
            lister = fan_out.id if fan_out else total.name
            if listings[key].get(lister) != State.DONE:
                listings[key][lister] = State(total.state)
            if total.state == State.SKIPPED:
                skipped[key][lister] = total.name
        elif total.jobs and total.state not in (State.DONE, State.CANCELLED):
            listings[key]["a replay"] = State(total.state)
    replayed = {(period, again, present.get(job, job)) for job, period, again in store.periods.listed()}
    by_job: defaultdict[str, list[Progress]] = defaultdict(list)
    for key, one in sorted(found.items(), reverse=True):
        unfinished = (state for state in listings[key].values() if state != State.DONE)
        one.listing = next(unfinished, State.DONE if listings[key] or key in replayed else None)
        one.missed_by = next((name for id, name in skipped[key].items() if listings[key][id] == State.SKIPPED), None)
        one.replayable = not one.pruned and not (one.missed_by and _is_gone(one, fan_outs.values()))
        by_job[one.job].append(one)
    return dict(by_job)


def _is_gone(period: Progress, fan_outs: Iterable[ScheduleRow]) -> bool:
    """Whether the code has no fan-out any more that could list the period. Format 1 stored no kind of period."""
    unit = Period.parse(period.period, "UTC").unit
    return not any(row.target == period.job and row.unit in (unit, None) and not row.retired_at for row in fan_outs)
