"""Finds the periods that are over, and makes the jobs of their `after_period` hooks.

It goes by what is stored alone, so a worker that dies after a period's last job loses no hook.
"""

import json
import math
from collections.abc import Sequence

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
    if not fan_outs or not (listed := runtime.store.periods.awaiting_their_end()):
        return
    renames = runtime.store.renames.all()
    for name, label in listed:
        names = {name, *(other for one, other in renames if one == name)}
        if ours := [timer for timer in fan_outs if timer.target in names]:
            _end_if_over(runtime, plan, ours, Period.parse(label, ours[0].schedule.zone), names)


def _end_if_over(runtime: Runtime, plan: Plan, fan_outs: Sequence[Timer], period: Period, names: set[str]) -> None:
    store, now, label, job = runtime.store, runtime.now(), str(period), fan_outs[0].target
    of_its_kind = [timer for timer in fan_outs if timer.unit == period.unit]
    if any(timer.relist for timer in of_its_kind) and now < local_times.closes_at(period):
        return
    stored = store.schedules.get([timer.name for timer in fan_outs])
    if any(_is_yet_to_list(timer, stored.get(timer.name), period) for timer in of_its_kind):
        return
    # The listings are read first. If none is going, every job that they make is there for the second read.
    if any(total.state in GOING for total in _totals(runtime, [timer.name for timer in fan_outs], label)):
        return
    totals = [total for total in _totals(runtime, sorted(names), label) if total.kind == Kind.SUBJECT]
    if any(total.state in GOING for total in totals):
        return
    created_at = min((row.since for row in stored.values()), default=-math.inf)
    was_never_owed = (
        not totals and any(timer.relist for timer in fan_outs) and local_times.opens_at(period) < created_at
    )
    hooks = [] if was_never_owed else [one for one in plan.handlers.values() if one.after_periods_of == job]
    payload = json.dumps(_counts(totals))
    calls = [
        NewJob(f"{hook.name}:{label}", Lane(hook.name, hook.versions[-1]), Kind.AFTER_PERIOD, now, now, payload)
        for hook in hooks
    ]
    calls = [call._replace(period=label, zone=period.zone.key) for call in calls]
    store.periods.end(PeriodRef(job, label), sorted(names), calls)
    if calls:
        runtime.wake(str(call.placed) for call in calls)


def _is_yet_to_list(timer: Timer, row: ScheduleRow | None, period: Period) -> bool:
    """A job may have several fan-outs, whose ticks lie apart."""
    if not row or row.next_at is None or row.retired_at is not None:
        return False
    own_period = Period.parse(str(period), timer.schedule.zone)
    tick = local_times.opens_at(period) if timer.relist else local_times.first_tick(timer.schedule, own_period)
    return tick is not None and row.next_at <= tick


def _totals(runtime: Runtime, names: Sequence[str], period: str) -> list[Total]:
    return [total for name in names for total in runtime.store.search.totals(name) if total.period == period]


def _counts(totals: Sequence[Total]) -> dict[str, int]:
    """Each subject counts once, by its own job and not by a second send."""
    counts = dict.fromkeys(map(str, State), 0)
    for total in totals:
        if not total.again:
            counts[total.state] += total.jobs + total.pruned
    return counts
