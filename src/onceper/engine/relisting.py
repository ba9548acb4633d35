"""The jobs that list a period's subjects. Under `local=True`, each queues the next until the period has ended.

Such a job's payload is the `relist` that it was made under. So a period that began as a local one stays so, even on a
worker whose code has no `local=True`.
"""

import json
from typing import cast

from onceper.engine.handler import Postponed
from onceper.engine.runtime import Runtime
from onceper.model import keys, local_times, transitions
from onceper.model.job import Change, Kind, Lane, NewJob, Row, State
from onceper.model.pauses import holds
from onceper.model.ticks import ScheduleRow, Timer
from onceper.schedule import Period
from onceper.store.periods import PeriodRef
from onceper.store.search import Filter

# A listing that hangs must not stop the next, and slow ones must not pile up.
MOST_AT_ONCE = 2


def relist_of(row: Row) -> float | None:
    """None unless the listing was made under `local=True`."""
    return cast(float | None, json.loads(row.payload))


def begin(runtime: Runtime, row: Row, job: str, period: Period, relist: float) -> None:
    """Queue the period's next listing before this one calls the user's code, so that no failure ends the series."""
    if row.kind == Kind.RELIST and _must_wait(runtime, row, job):
        now = runtime.now()
        raise Postponed((local_times.next_listing(period, relist, now) or now + relist) - now)
    plan_next(runtime, row.name, job, period, relist, after=row.key)


def _must_wait(runtime: Runtime, row: Row, job: str) -> bool:
    store = runtime.store
    if any(holds(pause.name, pause.activity, Kind.FAN_OUT, (row.name, job)) for pause in store.names.pauses()):
        return True
    # Only those ahead of it count, or several that were claimed together would all make way for each other.
    running = store.search.rows(Filter(row.name, (State.RUNNING,), row.period))
    return sum((other.started_at, other.id) < (row.started_at, row.id) for other in running) >= MOST_AT_ONCE


def plan_next(runtime: Runtime, fan_out: str, job: str, period: Period, relist: float, after: str = "") -> None:
    now = runtime.now()
    if (at := local_times.next_listing(period, relist, now)) is None:
        return
    key, label = f"{fan_out}:relist:{period}:{keys.unique()}", str(period)
    opened = local_times.opens_at(period)
    listing = NewJob(key, Lane(fan_out), Kind.RELIST, now, at, tick=opened, period=label, zone=period.zone.key)
    listing = listing._replace(payload=json.dumps(relist))
    runtime.store.listings.plan(PeriodRef(job, label, tick=opened), listing, after)
    runtime.wake([str(listing.lane)])


def after_deploy(runtime: Runtime, timer: Timer, before: ScheduleRow) -> None:
    """The open periods follow an edit of their fan-out at once, and a shorter `relist` from now on."""
    if not timer.unit or not (timer.relist or before.local):
        return
    store, now = runtime.store, runtime.now()
    if timer.relist and not before.local:
        for period in local_times.open_periods(timer.unit, timer.schedule.zone, now):
            # It was listed once, under code that planned no further listing.
            if any(row.state == State.DONE for row in store.jobs.get([f"{before.name}:{period}"]).values()):
                plan_next(runtime, timer.name, timer.target, period, timer.relist)
    latest = now + timer.relist if timer.relist and timer.keeps_time_with(before) else now
    store.listings.bring_forward(str(Lane(timer.name)), latest)


def close_earlier(runtime: Runtime, fan_out: str, period: str, began_at: float, states: tuple[State, ...]) -> None:
    """A whole listing has done the work of the earlier ones that failed, and are in one of these states."""
    store, now = runtime.store, runtime.now()
    rows = store.search.rows(Filter(fan_out, states, period))
    if changes := [Change(new) for row in rows if (new := transitions.superseded(row, began_at, now))]:
        store.jobs.exchange(changes=changes)
