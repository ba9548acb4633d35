"""Finds the periods that are over, and makes the jobs of their `after_period` hooks.

It goes by what is stored alone, so a worker that dies after a period's last job loses no hook.
"""

import json
import math
from collections.abc import Iterator, Sequence

from onceper.engine.handler import Handler
from onceper.engine.plan import Plan
from onceper.engine.runtime import Runtime
from onceper.model import local_times
from onceper.model.job import GOING, Kind, Lane, NewJob, State, Total
from onceper.model.ticks import ScheduleRow, Timer
from onceper.schedule import Period
from onceper.store.periods import PeriodRef


def end_periods(runtime: Runtime, plan: Plan) -> None:
    """A job with no hook has its periods ended too, so that a hook which is added later is not called for them."""
    fan_outs = [timer for timer in plan.code.timers if timer.unit]
    if not fan_outs or not (awaiting := runtime.store.periods.awaiting_their_end()):
        return
    renames = runtime.store.renames.all()
    for job in sorted({timer.target for timer in fan_outs}):
        names = sorted({job, *(other for name, other in renames if name == job)})
        ours = [timer for timer in fan_outs if timer.target == job]
        labels = sorted({label for name, label in awaiting if name in names})
        hooks = [handler for handler in plan.handlers.values() if handler.after_periods_of == job]
        for period, counts in _over(runtime, ours, names, labels):
            calls = [] if counts is None else [_call(hook, period, counts, runtime.now()) for hook in hooks]
            runtime.store.periods.end(PeriodRef(job, str(period)), names, calls)
            runtime.wake(str(call.placed) for call in calls)


def _over(
    runtime: Runtime, fan_outs: Sequence[Timer], names: Sequence[str], labels: Sequence[str]
) -> Iterator[tuple[Period, dict[str, int] | None]]:
    """Those of one job's periods that are over, each with its counts. None stands for one that nobody was owed."""
    store, now = runtime.store, runtime.now()
    periods = [Period.parse(label, fan_outs[0].schedule.zone) for label in labels]
    local_units = {timer.unit for timer in fan_outs if timer.relist}
    periods = [one for one in periods if one.unit not in local_units or local_times.closes_at(one) <= now]
    if not periods:
        return
    # A schedule makes a listing, and a listing makes jobs. Reading them in that order misses nothing in between.
    stored = store.schedules.get([timer.name for timer in fan_outs])
    listings = [total for timer in fan_outs for total in store.search.totals(timer.name)]
    jobs = [total for name in names for total in store.search.totals(name, Kind.SUBJECT)]
    going = {total.period for total in (*listings, *jobs) if total.state in GOING}
    created_at = min((row.since for row in stored.values()), default=-math.inf)
    for period in periods:
        if str(period) in going or any(_is_yet_to_list(timer, stored.get(timer.name), period) for timer in fan_outs):
            continue
        totals = [total for total in jobs if total.period == str(period)]
        came_too_late = period.unit in local_units and local_times.opens_at(period) < created_at
        yield period, None if came_too_late and not totals else _counts(totals)


def _call(hook: Handler, period: Period, counts: dict[str, int], now: float) -> NewJob:
    lane, label = Lane(hook.name, hook.versions[-1]), str(period)
    call = NewJob(f"{hook.name}:{label}", lane, Kind.AFTER_PERIOD, now, now, json.dumps(counts))
    return call._replace(period=label, zone=period.zone.key)


def _is_yet_to_list(timer: Timer, row: ScheduleRow | None, period: Period) -> bool:
    """A job may have several fan-outs, whose ticks lie apart."""
    if not row or row.next_at is None or row.retired_at is not None or timer.unit != period.unit:
        return False
    own_period = Period.parse(str(period), timer.schedule.zone)
    tick = local_times.opens_at(period) if timer.relist else local_times.first_tick(timer.schedule, own_period)
    return tick is not None and row.next_at <= tick


def _counts(totals: Sequence[Total]) -> dict[str, int]:
    """Each subject counts once, by its own job and not by a second send."""
    counts = dict.fromkeys(map(str, State), 0)
    for total in totals:
        if not total.again:
            counts[total.state] += total.jobs + total.pruned
    return counts
