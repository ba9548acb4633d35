"""`daily`, `weekly` and `monthly`: one time of day on some days of every n-th day, week or month."""

import re
from calendar import monthrange
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time
from enum import Enum
from typing import Literal
from zoneinfo import ZoneInfo

from . import words
from .base import Direction, Schedule
from .clock import WallSchedule
from .errors import SpecError, quoted
from .fields import WEEKDAY, read
from .zones import get_zone

_Unit = Literal["day", "week", "month"]
_ADVERBS = {"day": "daily", "week": "weekly", "month": "monthly"}
_LARGEST_EVERY = 1000
_LONGEST = 200
_LAST_DAY = date.max.toordinal()
_PLACES = {name(n).upper(): n for n in (1, 2, 3, 4, 5, -1) for name in (words.nth, words.ordinal)}
_TEXT = re.compile(
    r"(?:(daily|weekly|monthly)|every ([0-9]{1,9}) (day|week|month)s?(?=.* at ))"
    r"(?: on (.+?))?(?: at (\S+))?(?: from (\S+))?"
)


class Calendar(WallSchedule):
    """`days` are weekdays (0 is Monday). `place` is a day of the month or, with a weekday, which one; -1 is last."""

    def __init__(
        self,
        unit: _Unit,
        days: tuple[int, ...],
        place: int,
        at: str | time,
        zone: str | ZoneInfo | None,
        every: int,
        start: date | str | None,
    ) -> None:
        super().__init__(None if zone is None else get_zone(zone))
        if type(every) is not int or not 1 <= every <= _LARGEST_EVERY:
            raise SpecError(f"every: the interval must be a whole number in 1-{_LARGEST_EVERY}, not {_shown(every)}")
        self._unit = unit
        self._days = days
        self._place = place
        self._at = _time(at)
        self._start = None if start is None else _date(start)
        self._first = self._start.toordinal() if self._start else 1
        # `every` counts from the first period that has a run, so that one is found with an interval of 1.
        self._every = 1
        self._origin = 0
        if self._start:
            first = self._find_day(self._first, 1)
            if first is None or first == _LAST_DAY:  # In UTC, the calendar's last day may lie past its end.
                raise SpecError(f"start: no day from {self._start} on matches, so the schedule can never fire")
            self._origin = self._period(first)
        self._every = every

    def _period(self, day: int) -> int:
        """The number of the day, week or month that holds a day. Days are ordinals, and day 1 is a Monday."""
        if self._unit == "month":
            found = date.fromordinal(day)
            return (found.year - 1) * 12 + found.month - 1
        return (day - 1) // (7 if self._unit == "week" else 1)

    def _days_in(self, period: int) -> list[int]:
        if self._unit == "day":
            return [period + 1]
        if self._unit == "week":
            return [period * 7 + 1 + day for day in self._days]
        first = date(period // 12 + 1, period % 12 + 1, 1)
        weekday, length = monthrange(first.year, first.month)
        if not self._days:
            day_of_month = length if self._place < 0 else min(self._place, length)
            return [first.toordinal() + day_of_month - 1]
        offsets = range((self._days[0] - weekday) % 7, length, 7)  # of that weekday, from the first of the month
        if self._place > len(offsets):
            return []
        offset = offsets[-1] if self._place < 0 else offsets[self._place - 1]
        return [first.toordinal() + offset]

    def _find_day(self, day: int, direction: Direction) -> int | None:
        """The nearest day of the schedule from a day on, that day included."""
        if direction > 0:
            day = max(day, self._first)
        if not self._first <= day <= _LAST_DAY:
            return None
        period = self._period(day)
        periods_to_skip = (self._origin - period) * direction % self._every
        period += periods_to_skip * direction
        end = self._period(_LAST_DAY) + 1 if direction > 0 else self._origin - 1
        for index in range(period, end, self._every * direction):
            for found in self._days_in(index)[::direction]:
                if (found - day) * direction >= 0:
                    return found if self._first <= found <= _LAST_DAY else None
        return None

    def _find(self, wall: datetime, direction: Direction) -> datetime | None:
        may_be_today = wall.time() < self._at if direction > 0 else wall.time() > self._at
        first_day = wall.toordinal() if may_be_today else wall.toordinal() + direction
        day = self._find_day(first_day, direction)
        return None if day is None else datetime.combine(date.fromordinal(day), self._at)

    def describe(self) -> str:
        text = words.each(self._every, self._unit).capitalize()
        if self._unit == "week":
            text += f" on {words.days_of_week(self._days)}"
        elif self._days:
            text += f" on {words.weekdays_of_month([(self._days[0], self._place)])}"
            if self._place == 5:
                text += " (if there is one)"
        elif self._unit == "month":
            text += f" on {words.month_days([self._place])}"
            if self._place > 28:
                text += " (or the last day of a shorter month)"
        text += f" at {words.clock_time(self._at.hour, self._at.minute, self._at.second)}"
        return text + (f", from {words.long_date(self._start)}" if self._start else "")

    def __str__(self) -> str:
        text = _ADVERBS[self._unit] if self._every == 1 else words.each(self._every, self._unit)
        names = ",".join(WEEKDAY.spell((day + 1) % 7) for day in self._days)
        if self._unit == "week":
            text += f" on {names}"
        elif self._unit == "month":
            text += f" on {words.ordinal(self._place)} {names or 'day'}"
        text += f" at {words.clock_time(self._at.hour, self._at.minute, self._at.second)}"
        return f"TZ={self.zone.key} {text}" + (f" from {self._start}" if self._start else "")


def daily(
    at: str | time = "00:00", *, zone: str | ZoneInfo | None = None, every: int = 1, start: date | str | None = None
) -> Schedule:
    """Each day, or each `every`-th counted from `start`, at a time such as "09:00"."""
    return Calendar("day", (), 0, at, zone, every, start)


def weekly(
    days: str | int | Iterable[str | int],
    at: str | time = "00:00",
    *,
    zone: str | ZoneInfo | None = None,
    every: int = 1,
    start: date | str | None = None,
) -> Schedule:
    """On days such as "mon,thu", or numbers as in cron (0 and 7 are Sunday). Weeks begin on Monday."""
    found: set[int] = set()
    items = [days] if isinstance(days, str | bytes) or not isinstance(days, Iterable) else days
    for item in items:
        text = _upper(item.name if isinstance(item, Enum) else item, "days")
        if not text:
            continue
        for value in read(WEEKDAY, re.sub(" ?([,-]) ?", r"\1", text)):
            if not isinstance(value, int):
                raise SpecError(f"days: {quoted(text)} is a day of the month; use monthly")
            found.add((value - 1) % 7)
    if not found:
        raise SpecError("days: name at least one day of the week, such as 'MON'")
    return Calendar("week", tuple(sorted(found)), 0, at, zone, every, start)


def monthly(
    day: int | str,
    at: str | time = "00:00",
    *,
    zone: str | ZoneInfo | None = None,
    every: int = 1,
    start: date | str | None = None,
) -> Schedule:
    """On a day such as 15, "last", "2nd monday" or "last friday". A month too short for a number uses its last day."""
    return Calendar("month", *_day_of_month(day), at, zone, every, start)


def read_calendar(text: str, zone: ZoneInfo | None) -> Schedule | None:
    """The schedule that `str()` wrote as this single-spaced text, or None if the text is of another kind."""
    match = _TEXT.fullmatch(text.lower())
    if not match:
        if text.lower().startswith(tuple(_ADVERBS.values())):
            raise SpecError("write it as `daily at 09:00`, `weekly on MON,THU at 09:00` or `monthly on 15 at 09:00`")
        return None
    adverb, count, unit, on, at, start = match.groups()
    kind = adverb or _ADVERBS[unit]
    every = int(count or 1)
    at = at or "00:00"
    if kind == "daily":
        if on:
            raise SpecError(f"a daily schedule takes no days; write `weekly on {on}`")
        return daily(at, zone=zone, every=every, start=start)
    if not on:
        raise SpecError(f"name the day, as in `{kind} on {'MON' if kind == 'weekly' else 15} at 09:00`")
    make = weekly if kind == "weekly" else monthly
    return make(on, at, zone=zone, every=every, start=start)


def _day_of_month(day: int | str) -> tuple[tuple[int, ...], int]:
    """The `days` and the `place` of a `Calendar`."""
    text = _upper(day, "day").removeprefix("THE ").removesuffix(" DAY")
    if text in ("-1", "L", "LAST"):
        return (), -1
    if (match := re.fullmatch("([0-9]+)(?:ST|ND|RD|TH)?", text)) and 1 <= int(match[1]) <= 31:
        return (), int(match[1])
    place, _, name = text.partition(" ")
    if place in _PLACES and name.isalpha():
        text = name + ("L" if _PLACES[place] < 0 else f"#{_PLACES[place]}")
    if re.fullmatch(r"\w+(#[0-9]+|L)", text):
        (value,) = read(WEEKDAY, text)
        assert isinstance(value, tuple)
        weekday, nth = value
        return ((weekday - 1) % 7,), nth
    raise SpecError(f"day: {_shown(day)} is not 1-31, 'last', or a weekday such as '2nd monday' or 'last friday'")


def _upper(value: object, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise SpecError(f"{what}: expected a name or a number, not {type(value).__name__}")
    is_too_long = len(value) > _LONGEST if isinstance(value, str) else abs(value) > 10**9
    if is_too_long:
        raise SpecError(f"{what}: {_shown(value)} is too long for a day")
    return " ".join(str(value).lstrip("\ufeff").upper().split())


def _time(at: str | time) -> time:
    if isinstance(at, time):
        if at.tzinfo or at.microsecond:
            raise SpecError(f"at: {at} must be in whole seconds and have no zone; pass the zone as zone=")
        return at.replace(fold=0)
    if isinstance(at, str) and (match := re.fullmatch(r"\ufeff?\s*(\d\d?):(\d\d)(?::(\d\d))?\s*", at)):
        with suppress(ValueError):
            return time(int(match[1]), int(match[2]), int(match[3] or 0))
    raise SpecError(f"at: {_shown(at)} is not a time of day from '00:00' to '23:59:59'")


def _date(start: date | str) -> date:
    if isinstance(start, str):
        with suppress(ValueError):
            return date.fromisoformat(start.strip())
    elif isinstance(start, date) and not isinstance(start, datetime):
        return start
    raise SpecError(f"start: {_shown(start)} is not a date such as 2026-01-05, without a time")


def _shown(value: object) -> str:
    if isinstance(value, int) and abs(value) > 10**9:
        return "a number of ten digits or more"
    return quoted(value) if isinstance(value, str) else repr(value)[:100]
