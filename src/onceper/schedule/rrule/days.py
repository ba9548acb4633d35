"""Which days of a year a rule's BY parts select, whatever its INTERVAL."""

from calendar import isleap, monthrange
from datetime import date, timedelta
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

from .text import Rule


class Selection(NamedTuple):
    """An empty set allows everything. `positions` count runs, of which each day has `runs_a_day`."""

    freq: str
    week_start: int
    months: frozenset[int]
    weeks: frozenset[int]
    year_days: frozenset[int]
    month_days: frozenset[int]
    weekdays: frozenset[tuple[int, int]]
    positions: tuple[int, ...] = ()
    runs_a_day: int = 1

    @classmethod
    def of(cls, rule: Rule) -> "Selection":
        """What the rule leaves open is taken from DTSTART."""
        months, weeks, year_days, month_days = (
            frozenset(rule.by.get(name, ())) for name in ("BYMONTH", "BYWEEKNO", "BYYEARDAY", "BYMONTHDAY")
        )
        weekdays = rule.days
        if not (year_days or month_days or weekdays):
            if rule.freq == "WEEKLY" or weeks:
                weekdays = frozenset({(rule.start.weekday(), 0)})
            elif rule.freq in ("MONTHLY", "YEARLY"):
                month_days = frozenset({rule.start.day})
                if rule.freq == "YEARLY" and not months:
                    months = frozenset({rule.start.month})
        return cls(rule.freq, rule.week_start, months, weeks, year_days, month_days, weekdays)

    @property
    def counts_in_month(self) -> bool:
        """Whether 2MO is the second Monday of a month, not of a year."""
        return self.freq == "MONTHLY" or bool(self.months)

    def has(self, day: date) -> bool:
        if self.months and day.month not in self.months:
            return False
        in_month = _in_month(day)
        in_year = _in_year(day)
        places = (0, *_in_weeks(in_month if self.counts_in_month else in_year))
        # A week belongs to the year that has its fourth day.
        fourth = day + timedelta(3 - (day.weekday() - self.week_start) % 7)
        return (
            (not self.month_days or not self.month_days.isdisjoint(in_month))
            and (not self.year_days or not self.year_days.isdisjoint(in_year))
            and (not self.weekdays or any((day.weekday(), place) in self.weekdays for place in places))
            and (not self.weeks or not self.weeks.isdisjoint(_in_weeks(_in_year(fourth))))
        )

    def period(self, day: int) -> int:
        """The number of the week, month or year that holds a day. Days are ordinals, and day 1 is a Monday."""
        if self.freq == "WEEKLY":
            return (day - 1 - self.week_start) // 7
        found = date.fromordinal(day)
        return found.year * 12 + found.month - 1 if self.freq == "MONTHLY" else found.year

    def first_day(self, period: int) -> int:
        if self.freq == "WEEKLY":
            return period * 7 + 1 + self.week_start
        year, month = divmod(period, 12) if self.freq == "MONTHLY" else (period, 0)
        if year < date.min.year:
            return date.min.toordinal() - 1
        if year > date.max.year:
            return date.max.toordinal() + 1
        return date(year, month + 1, 1).toordinal()

    def in_year(self, year: int) -> tuple[tuple[int, ...], dict[int, list[int]]]:
        """The selected days, from 0 for 1 January, and which of each day's runs BYSETPOS picks."""
        return _in_year_like(self, _alike(year % 400))


def pick(positions: tuple[int, ...], count: int) -> list[int]:
    """The indexes that BYSETPOS picks among `count` runs."""
    return sorted({place - 1 if place > 0 else count + place for place in positions if abs(place) <= count})


@cache
def _alike(remainder: int) -> int:
    """The first year from 2000 whose calendar, and its neighbours', is that of a year with this remainder by 400."""

    def shape(year: int) -> tuple[int, ...]:
        return date(year, 1, 1).weekday(), isleap(year - 1), isleap(year), isleap(year + 1)

    wanted = shape(2000 + remainder)
    return next(year for year in range(2000, 2400) if shape(year) == wanted)


@lru_cache(maxsize=512)
def _in_year_like(selection: Selection, year: int) -> tuple[tuple[int, ...], dict[int, list[int]]]:
    first = date(year, 1, 1).toordinal()
    length = _days_in_year(year)
    # BYSETPOS counts in whole weeks, also in those that span New Year.
    days = [day for day in range(-6, length + 6) if selection.has(date.fromordinal(first + day))]
    picked: dict[int, list[int]] = {}
    if selection.positions:
        for _, group in groupby(days, lambda day: selection.period(first + day)):
            together = list(group)
            for index in pick(selection.positions, len(together) * selection.runs_a_day):
                which_day, which_run = divmod(index, selection.runs_a_day)
                picked.setdefault(together[which_day], []).append(which_run)
        days = list(picked)
    return tuple(day for day in days if 0 <= day < length), picked


def _days_in_year(year: int) -> int:
    return 366 if isleap(year) else 365


def _in_month(day: date) -> tuple[int, int]:
    """A day's place in its month, from the start and from the end."""
    _, length = monthrange(day.year, day.month)
    return day.day, day.day - length - 1


def _in_year(day: date) -> tuple[int, int]:
    """A day's place in its year, from the start and from the end."""
    place = day.toordinal() - date(day.year, 1, 1).toordinal() + 1
    return place, place - _days_in_year(day.year) - 1


def _in_weeks(places: tuple[int, int]) -> tuple[int, int]:
    """A day's two places, counted in weeks: the 9th is in the second seven days."""
    from_start, from_end = places
    return (from_start + 6) // 7, from_end // 7
