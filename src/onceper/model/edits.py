"""What a schedule owes after a deploy has edited or renamed it. Every function here is pure."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, cast

from onceper.model.job import Kind
from onceper.model.local_times import Openings, open_periods, opens_at
from onceper.model.ticks import (
    INSTANT,
    MAX_CATCH_UP,
    MAX_MISSED,
    NEARBY,
    ScheduleRow,
    Tick,
    Timer,
    backwards,
    carried,
    carrying,
    forwards,
    paid_until,
    ran_for,
    schedule_of,
    tick_of,
)
from onceper.schedule import Period, Schedule, Unit
from onceper.support.instants import to_datetime

DROPPED_LATELY = 3600  # a cron that was retired longer ago than this is not the one that a new cron continues


class Enrolled(NamedTuple):
    row: ScheduleRow
    renamed_from: str | None


def enrolled(
    timers: Sequence[Timer], stored: Mapping[str, ScheduleRow], app: str, now: float, *, renames: bool = True
) -> dict[str, Enrolled]:
    """The row of each of an app's schedules, once code with these timers has started."""
    ours = {name: row for name, row in stored.items() if row.app == app}
    predecessors = _predecessors(timers, ours, now) if renames else {}
    found: dict[str, Enrolled] = {}
    ids: set[str] = set()
    # Where a dropped name returns beside its new one, the one that has been running keeps the id.
    for position, timer in sorted(enumerate(timers), key=lambda entry: not _is_active(ours.get(entry[1].name))):
        predecessor = predecessors.get(timer.name)
        before = predecessor or stored.get(timer.name)
        row = _continued(timer, before if before and before.kind == timer.kind else None, app, now)
        if row.id in ids:
            row = row._replace(id=f"{timer.name}:{row.id}")
        ids.add(row.id)
        found[timer.name] = Enrolled(row._replace(position=position), predecessor.name if predecessor else None)
    return found


def _is_renamed(row: ScheduleRow, timer: Timer, now: float) -> bool:
    """Whether a timer with a new name is the schedule that the app has dropped."""
    if row.kind != timer.kind:
        return False
    if timer.kind == Kind.FAN_OUT:
        return row.target == timer.target
    dropped_lately = row.retired_at is None or now - row.retired_at <= DROPPED_LATELY
    return dropped_lately and (row.spec, row.zone) == (timer.spec, timer.zone)


def _is_active(row: ScheduleRow | None) -> bool:
    return row is not None and row.retired_at is None


def _predecessors(timers: Sequence[Timer], rows: Mapping[str, ScheduleRow], now: float) -> dict[str, ScheduleRow]:
    names = {timer.name for timer in timers}
    in_use = {row.id for row in rows.values() if row.name in names and _is_active(row)}
    new = [timer for timer in timers if not _is_active(rows.get(timer.name))]
    # Of the names that a dropped schedule has had, the last one stands for it.
    by_age = sorted(rows.values(), key=lambda row: (row.retired_at or math.inf, row.cursor))
    last = {row.id: row for row in by_age if row.id not in in_use}
    dropped = [row for row in last.values() if row.name not in names]
    dropped.sort(key=lambda row: (not _is_active(row), row.position))

    found: dict[str, ScheduleRow] = {}
    # When several could be meant, the best evidence goes first, and the rest pair up in the order of the code.
    for matches in (
        lambda row, timer: timer.name in rows and rows[timer.name].id == row.id,
        lambda row, timer: timer.name not in rows and _is_renamed(row, timer, now) and row.function == timer.function,
        lambda row, timer: timer.name not in rows and _is_renamed(row, timer, now),
    ):
        for timer in new:
            if timer.name not in found and (row := next((row for row in dropped if matches(row, timer)), None)):
                found[timer.name] = row
                dropped.remove(row)
    return found


def _continued(timer: Timer, before: ScheduleRow | None, app: str, now: float) -> ScheduleRow:
    row = ScheduleRow(
        name=timer.name,
        kind=timer.kind,
        spec=timer.spec,
        zone=timer.zone,
        function=timer.function,
        target=timer.target,
        app=app,
        cursor=_first_cursor(timer, before, now),
        next_at=None,
        retired_at=None,
        id=before.id if before else timer.name,
        position=0,
        unit=timer.unit,
        carried=None,
        ran_for=(before and before.ran_for) or "",
        not_before=None,
        drained=int(timer.look_back > 0),
        local=int(timer.relist is not None),
        since=now - timer.look_back,
    )
    if not before or not _still_owes(before, timer):
        return timer.timed(row._replace(carried=carrying(_with_open_periods([], timer, row, now))))
    row = row._replace(since=min(before.since, now))
    if timer.keeps_time_with(before):
        row = row._replace(cursor=min(before.cursor, now), carried=before.carried, not_before=before.not_before)
        return timer.timed(row)
    row = row._replace(not_before=_not_before(before, timer, now))
    owed = _with_open_periods(_owed_across(before, timer, now), timer, row, now)
    return timer.timed(row._replace(carried=carrying(owed)))


def _with_open_periods(owed: list[Tick], timer: Timer, row: ScheduleRow, now: float) -> list[Tick]:
    """A local fan-out lists the periods that are under way when it arrives, since ticks are still to come in them."""
    if not (timer.unit and timer.relist):
        return owed
    earliest = paid_until(row._replace(cursor=-math.inf), timer.firing)
    openings = [opens_at(period) for period in open_periods(timer.unit, timer.schedule.zone, now)]
    ticks = [timer.tick(at)._replace(due=now) for at in openings if at > earliest]
    known = {*ran_for(row), *_occasions(owed)}
    return sorted([*owed, *(tick for tick in ticks if tick.occasion not in known)])


def _not_before(before: ScheduleRow, timer: Timer, now: float) -> float | None:
    """The last instant of the period in which a fan-out changed its kind of period. It owes nothing for that one."""
    if not timer.unit:
        return None
    if before.unit != timer.unit:
        # Part of the present period has been dealt with in periods of the old kind.
        partial = Period.containing(to_datetime(now), timer.unit, timer.schedule.zone)
    elif before.not_before is not None and (old := stored_schedule(before)):
        # It is the same period in another zone, where it ends at another instant.
        label = str(Period.containing(to_datetime(before.not_before), timer.unit, old.zone))
        partial = Period.parse(label, timer.schedule.zone)
    else:
        return before.not_before
    return partial.end.timestamp() - INSTANT


def _first_cursor(timer: Timer, before: ScheduleRow | None, now: float) -> float:
    """Nothing is owed from before a spec existed, except to a drain that was started for its last tick."""
    last = next(backwards(timer.schedule, now), None) if timer.look_back and not timer.relist else None
    if last is None or now - last > timer.look_back:
        return now
    return min(max(last - INSTANT, before.cursor if before else -math.inf), now)


def _still_owes(before: ScheduleRow, timer: Timer) -> bool:
    """A retired schedule gathers no missed ticks, but one that catches up does so when it returns."""
    return before.retired_at is None or timer.catch_up != "none"


def stored_schedule(row: ScheduleRow) -> Schedule | None:
    """None if this code cannot read the spec or its zone."""
    try:
        return schedule_of(row.spec, None if row.zone == "local" else row.zone)
    except ValueError:
        return None


def _owed_across(before: ScheduleRow, timer: Timer, now: float) -> list[Tick]:
    """The ticks up to now that are still owed, although the new spec starts from now."""
    if not (old := stored_schedule(before)):
        return [tick for tick in carried(before) if not tick.is_put_off]
    unit = cast(Unit | None, before.unit)
    old = Openings(unit, old.zone) if unit and before.local else old
    cursor = paid_until(before, old)
    most = MAX_CATCH_UP + MAX_MISSED + 1
    unrun = [*carried(before), *(tick_of(old, unit, at) for at in islice(backwards(old, now, cursor), most))]
    old_to_come = [tick_of(old, unit, at) for at in islice(forwards(old, max(now, cursor)), NEARBY)]
    new_gone_by = [timer.tick(at) for at in islice(backwards(timer.firing, now), NEARBY)]

    # The old spec had yet to run for these, and the new one's time for them has passed.
    overtaken = [tick._replace(due=now) for tick in new_gone_by if tick.occasion in _occasions(old_to_come)]
    # What the new spec will come to is left to it. It is carried all the same, in case another edit comes first.
    to_come = timer.occasions_after(now)
    owed = {tick.occasion: tick._replace(is_put_off=tick.occasion in to_come) for tick in [*unrun, *overtaken]}
    return sorted(owed.values())[-most:]


def _occasions(ticks: Sequence[Tick]) -> Collection[str]:
    return {tick.occasion for tick in ticks}
