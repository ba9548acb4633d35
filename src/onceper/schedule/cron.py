"""Five-field cron specs: which wall times they select."""

import re
from bisect import bisect_right
from calendar import monthrange
from collections.abc import Sequence
from datetime import MAXYEAR, MINYEAR, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from .base import Direction
from .clock import WallSchedule
from .fields import DAY, FIELDS, FieldError, Value, is_star, read
from .short_months import MissingDay, first_missing
from .words import MONTHS, WEEKDAYS, days_of_week, listed, month_days, spans, times_of_day, weekdays_of_month

# The weekday of a month's first day (0 is Monday) and its length: all that decides which of its days match.
_Shape = tuple[int, int]
_shape = lru_cache(maxsize=1024)(monthrange)


class NeverFires(FieldError):
    """The day fields select no day of the chosen months."""


class Pattern:
    """The naive times that five upper-case fields select. One that selects none is refused.

    With `crontab` they are read as cron reads them, which goes by whether a field *begins* with a star.
    """

    def __init__(self, texts: Sequence[str], *, crontab: bool = False) -> None:
        minutes, hours, days, months, weekdays = (read(*pair) for pair in zip(FIELDS, texts, strict=True))
        self._hours = _numbers(hours)
        self._minutes = _numbers(minutes)
        self._times = _minutes_of_day(hours, minutes)
        self._months = _both_ways(_numbers(months))
        self._days = days
        self._weekdays = weekdays
        self._day_text = texts[2]
        self._by_shape: dict[_Shape, tuple[int, ...]] = {}

        _, any_hour, any_day, _, any_weekday = map(is_star, texts)
        one_day_field_is_free = any_day or any_weekday
        if crontab:
            wild_minute, wild_hour, wild_day, _, wild_weekday = (text.startswith(("*", "?")) for text in texts)
            self.follows_clock = wild_hour or wild_minute
            needs_both_day_fields = wild_day or wild_weekday
        else:
            self.follows_clock = any_hour
            needs_both_day_fields = one_day_field_is_free
        self.as_in_code = self.follows_clock == any_hour and needs_both_day_fields == one_day_field_is_free
        """Whether the fields would mean the same without `crontab`."""

        # Unless this is set, a day runs if either day field selects it. A free field is emptied, so the other decides.
        self._both = needs_both_day_fields and not one_day_field_is_free
        if needs_both_day_fields and any_weekday:
            self._weekdays = frozenset()
        elif needs_both_day_fields and any_day:
            self._days = frozenset()
        self._require_a_day(texts)

    def _require_a_day(self, texts: Sequence[str]) -> None:
        longest = max(monthrange(2000, month)[1] for month in self._months[1])
        if not self._weekdays and not self._days_in((0, longest)):
            problem = f"{texts[2]} is out of range 1-{longest} in month {texts[3]}, so the spec can never fire"
            raise NeverFires(DAY, f"{problem} (L is a month's last day)", texts[2].split(",")[0], "L")
        if self._both:
            lengths = {monthrange(year, month)[1] for year in (2000, 2001) for month in self._months[1]}
            if not any(self._days_in((first, length)) for first in range(7) for length in lengths):
                raise NeverFires(DAY, f"no day in month {texts[3]} is both {texts[2]} and weekday {texts[4]}")

    def find(self, wall: datetime, direction: Direction) -> datetime | None:
        """The nearest selected time strictly after (1) or before (-1) a naive time."""
        minute = wall.hour * 60 + wall.minute
        if direction < 0 and (wall.second or wall.microsecond):
            minute += 1
        times = self._times[direction]
        index = bisect_right(times, minute * direction)
        year, month, day = wall.year, wall.month, wall.day
        if index == len(times) or month not in self._months[1] or day not in self._days_in(_shape(year, month)):
            found = self._find_day(year, month, day, direction)
            if found is None:
                return None
            year, month, day = found
            index = 0
        minute = times[index] * direction
        return datetime(year, month, day, minute // 60, minute % 60)  # noqa: DTZ001

    def missing_day(self) -> MissingDay | None:
        if not self._days:
            return None
        # A range or a step names only its first day: it goes on for as long as the month does.
        named = map(int, re.findall(r"(?:^|,)([0-9]+)", self._day_text))
        last = [-1] if self._days & {"L", "LW"} else []
        return first_missing(named, [*_numbers(self._days), *last], self._months[1])

    def describe(self) -> str:
        times = times_of_day(self._hours, self._minutes)
        months = spans(self._months[1], lambda month: MONTHS[month - 1]) if len(self._months[1]) < 12 else ""
        all_dates = len(_numbers(self._days)) == 31
        all_weekdays = len(_numbers(self._weekdays)) == 7
        is_daily = all_dates and all_weekdays if self._both else all_dates or all_weekdays
        if is_daily:
            text = f"every day {times}" if times.startswith("at") and ":" in times else times
            if months:
                text += f" in {months}"
        else:
            text = f"{times} on {self._describe_days(months)}"
        return text[0].upper() + text[1:]

    def _describe_days(self, months: str) -> str:
        of_month = f" of {months or 'the month'}"
        weekdays = _numbers(self._weekdays)
        choices = []
        if self._days:
            last = [words for key, words in (("LW", "the last weekday"), ("L", "the last day")) if key in self._days]
            choices.append(month_days(_numbers(self._days), last) + of_month)
        if nths := [((value[0] - 1) % 7, value[1]) for value in self._weekdays if isinstance(value, tuple)]:
            choices.append(weekdays_of_month(nths) + of_month)
        if self._both:
            dates, *allowed = choices
            allowed += [f"a {WEEKDAYS[day - 1]}" for day in weekdays]
            return f"{dates}, but only if that is {listed(allowed, 'or')}"
        if weekdays:
            every = "every " if choices else ""
            in_months = f" in {months}" if months else ""
            choices.append(every + days_of_week((day - 1) % 7 for day in weekdays) + in_months)
        return ", and also on ".join(choices)

    def _find_day(self, year: int, month: int, day: int, direction: Direction) -> tuple[int, int, int] | None:
        """The nearest selected day beyond this one. Going back, numbers are negated, so one comparison serves both."""
        # The longest wait is 40 years, for a fifth Monday of February.
        start = (year * direction, month * direction, day * direction)
        months = self._months[direction]
        ahead = months[bisect_right(months, month * direction - 1) :]
        while MINYEAR <= year <= MAXYEAR:
            for signed in ahead:
                for day in self._days_in(_shape(year, signed * direction))[::direction]:
                    if (year * direction, signed, day * direction) > start:
                        return year, signed * direction, day
            year += direction
            ahead = months
        return None

    def _days_in(self, shape: _Shape) -> tuple[int, ...]:
        days = self._by_shape.get(shape)
        if days is None:
            first, length = shape
            days = tuple(day for day in range(1, length + 1) if self._selects(day, (first + day) % 7, length))
            self._by_shape[shape] = days
        return days

    def _selects(self, day: int, weekday: int, length: int) -> bool:
        """`weekday` is 0 for Sunday, and `length` is the month's."""
        last_weekday = (day == length and 1 <= weekday <= 5) or (weekday == 5 and day >= length - 2)
        by_date = day in self._days or (day == length and "L" in self._days) or (last_weekday and "LW" in self._days)
        by_weekday = (
            weekday in self._weekdays
            or (weekday, (day + 6) // 7) in self._weekdays
            or (day + 7 > length and (weekday, -1) in self._weekdays)
        )
        return by_date and by_weekday if self._both else by_date or by_weekday


def _numbers(values: frozenset[Value]) -> list[int]:
    return sorted(value for value in values if isinstance(value, int))


def _both_ways(values: list[int]) -> dict[int, tuple[int, ...]]:
    """Sorted values for each direction. Going back they are negated, so that one bisection serves both."""
    return {1: tuple(values), -1: tuple(-value for value in reversed(values))}


@lru_cache(maxsize=256)
def _minutes_of_day(hours: frozenset[Value], minutes: frozenset[Value]) -> dict[int, tuple[int, ...]]:
    within_hour = _numbers(minutes)
    return _both_ways([hour * 60 + minute for hour in _numbers(hours) for minute in within_hour])


class Cron(WallSchedule):
    """A pattern on a zone's clock."""

    def __init__(self, text: str, pattern: Pattern, zone: ZoneInfo, *, local: bool) -> None:
        super().__init__(zone, local=local)
        self._text = text
        self._pattern = pattern
        self.follows_clock = pattern.follows_clock

    def _find(self, wall: datetime, direction: Direction) -> datetime | None:
        return self._pattern.find(wall, direction)

    @property
    def missing_day(self) -> MissingDay | None:
        return self._pattern.missing_day()

    def describe(self) -> str:
        return self._pattern.describe()

    def __str__(self) -> str:
        return f"CRON_TZ={self.zone.key} {self._text}"
