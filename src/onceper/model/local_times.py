"""When a period lasts on earth, and when each subject's job is due in it. Every function here is pure."""

import functools
import math
from dataclasses import replace
from datetime import UTC, datetime
from types import NoneType
from typing import NamedTuple
from zoneinfo import ZoneInfo

from onceper.model.job import BAD_SCHEDULE, BAD_ZONE
from onceper.schedule import Period, Schedule, Unit, get_zone, parse
from onceper.schedule.base import Direction
from onceper.support.instants import to_datetime
from onceper.support.redact import storable

# The signs in these names are inverted: the first is 14 hours ahead of UTC, and the last is 12 behind.
FIRST_ZONE, LAST_ZONE = "Etc/GMT-14", "Etc/GMT+12"
INSTANT = 1e-6
REMEMBERED_TIMES = 70_000  # enough for each hour of the week in each zone
# Values of other types may be unhashable or, as schedules are, equal although only one of them names its zone.
_PLAIN = frozenset([str, ZoneInfo, NoneType])


def opens_at(period: Period) -> float:
    """When the period begins in the first zone."""
    return replace(period, zone=ZoneInfo(FIRST_ZONE)).start.timestamp()


def closes_at(period: Period) -> float:
    """When it ends in the last zone."""
    return replace(period, zone=ZoneInfo(LAST_ZONE)).end.timestamp()


def newest_period(unit: Unit, zone: ZoneInfo, now: float) -> Period:
    """The last one that has begun anywhere."""
    return replace(Period.containing(to_datetime(now), unit, ZoneInfo(FIRST_ZONE)), zone=zone)


def open_periods(unit: Unit, zone: ZoneInfo, now: float) -> list[Period]:
    """Those that have begun somewhere and not ended everywhere, oldest first."""
    found = [newest_period(unit, zone, now)]
    while closes_at(found[0].previous) > now:
        found.insert(0, found[0].previous)
    return found


def next_listing(period: Period, relist: float, now: float) -> float | None:
    """Listings keep to a beat that starts with the period, and the last is at its end. None once that has come."""
    start, end = opens_at(period), closes_at(period)
    beats = math.floor((now - start + INSTANT) / relist) + 1
    return min(round(start + beats * relist, 6), end) if now < end else None


def first_tick(schedule: Schedule, period: Period) -> float | None:
    tick = schedule.next(to_datetime(period.start.timestamp() - INSTANT))
    return tick.timestamp() if tick and tick.timestamp() < period.end.timestamp() else None


class Openings(Schedule):
    """The instants at which periods begin anywhere. A local fan-out fires at these, whatever its spec."""

    def __init__(self, unit: Unit, zone: ZoneInfo) -> None:
        super().__init__(zone)
        self.unit = unit

    def period_at(self, instant: float) -> Period:
        return newest_period(self.unit, self.zone, instant)

    def _nearest(self, instant: datetime, direction: Direction) -> datetime:
        period = Period.containing(instant, self.unit, ZoneInfo(FIRST_ZONE))
        if direction > 0:
            return period.end.astimezone(UTC)
        return (period.start if period.start < instant else period.previous.start).astimezone(UTC)

    def describe(self) -> str:
        return f"When each {self.unit} begins anywhere"

    def __str__(self) -> str:
        return self.describe()


class When(NamedTuple):
    """A subject's time in one period. Where its zone or schedule is bad, the fan-out's stands in for it."""

    zone: str
    tick: float | None
    error_class: str | None = None
    error: str | None = None

    @property
    def has_job(self) -> bool:
        return self.tick is not None or self.error_class is not None


class Stamp(NamedTuple):
    """One listing of a period."""

    fan_out: str  # its id, which a rename keeps
    began_at: float


class LocalTimes:
    """Finds the times of one period's subjects. Most of them share a few zones and schedules."""

    def __init__(self, schedule: Schedule, period: Period) -> None:
        self._schedule = schedule
        self._period = period
        self._remembered = functools.lru_cache(maxsize=REMEMBERED_TIMES)(self._found)

    def of(self, zone: str | ZoneInfo | None, spec: str | Schedule | None) -> When:
        is_plain = type(zone) in _PLAIN and type(spec) in _PLAIN
        return self._remembered(zone, spec) if is_plain else self._found(zone, spec)

    def _found(self, zone: str | ZoneInfo | None, spec: str | Schedule | None) -> When:
        own_zone, trouble = self._schedule.zone, None
        try:
            own_zone = own_zone if zone is None else get_zone(zone)
        except ValueError as error:
            trouble = BAD_ZONE, error
        schedule = self._schedule.in_zone(own_zone)
        try:
            schedule = schedule if spec is None else parse(spec, own_zone)
        except ValueError as error:
            trouble = trouble or (BAD_SCHEDULE, error)
        when = When(schedule.zone.key, first_tick(schedule, replace(self._period, zone=schedule.zone)))
        if not trouble:
            return when
        why = f"{str(trouble[1]).rstrip('.')}. Once that is corrected, the next listing queues this job."
        return when._replace(error_class=trouble[0], error=storable(why))


def is_owed(when: When, period: Period, created_at: float, last_listed: float | None) -> bool:
    """Whether a subject with no job gets one. `last_listed` is the start of the period's last whole listing."""
    listed = created_at if last_listed is None else last_listed
    if not when.error_class:
        return when.tick is not None and when.tick > listed
    # Its true tick is not known. So it gets the job that tells of that, unless it plainly came too late for one.
    end = replace(period, zone=ZoneInfo(when.zone)).end.timestamp()
    return (when.tick or end) > created_at and end > listed
