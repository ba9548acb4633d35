"""Which schedules nobody runs, and which nobody has any more."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from onceper.errors import BuildError
from onceper.model import edits
from onceper.model.retention import NameRow
from onceper.model.ticks import ScheduleRow, Timer, after
from onceper.registry import Registry


class Attendance(NamedTuple):
    unscheduled: list[str]  # in the code, and run by nobody
    abandoned: list[str]  # stored, and in no code that we know of, although workers are live
    taken_over: list[str]  # stored, and run under another name


def attendance(
    registry: Registry, stored: Mapping[str, ScheduleRow], names: Mapping[str, NameRow], now: float, *, any_worker: bool
) -> Attendance:
    live = registry.runtime.store.workers.live_schedules(now)
    app, timers = _in_code(registry)
    active = {name: row for name, row in stored.items() if row.retired_at is None}
    # A renamed schedule keeps its id, so whoever runs it under one name runs it under the other.
    ids = {name: row.id for name, row in stored.items()}
    if any(name not in active for name in timers):
        as_it_would_be_stored = edits.enrolled(list(timers.values()), stored, app, now)
        ids |= {name: enrolled.row.id for name, enrolled in as_it_would_be_stored.items()}
    scheduled = {ids.get(name, name) for name, is_scheduled in live.items() if is_scheduled}
    expected = {row.id for row in active.values()}
    drained = {row.id for row in active.values() if row.drained}

    def is_unscheduled(name: str) -> bool:
        id = ids.get(name, name)
        if id in scheduled or id in drained:
            return False
        if name in live:
            return True
        if id in expected:  # with no worker, it is judged by its next tick
            return False
        return any_worker or _has_come_due(timers[name], names.get(name), now)

    unscheduled = [name for name in sorted({*live, *timers}) if is_unscheduled(name)]
    taken_over = [name for name, row in active.items() if row.id in scheduled and not live.get(name)]
    in_some_code = {ids.get(name, name) for name in (*live, *timers)} | drained
    abandoned = [name for name, row in active.items() if any_worker and row.id not in in_some_code]
    return Attendance(unscheduled, abandoned, taken_over)


def _in_code(registry: Registry) -> tuple[str, dict[str, Timer]]:
    """The app's id, and its schedules by their stored names. Code that could not start has none."""
    with suppress(BuildError):
        if registry.build().timers:
            app, timers = registry.stored_timers()
            return app, {timer.name: timer for timer in timers.values()}
    return "", {}


def _has_come_due(timer: Timer, name: NameRow | None, now: float) -> bool:
    """Whether it has had a tick since a replica first started with it, and left it to others."""
    if not name or name.unscheduled_since is None:
        return False
    first = after(timer.firing, name.unscheduled_since)
    return first is not None and first <= now
