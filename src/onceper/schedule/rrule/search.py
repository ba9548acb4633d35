"""The naive times of a rule, before COUNT, UNTIL and EXDATE. A search starts where it is asked, not at DTSTART."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import date, datetime, time
from math import gcd

from ..base import Direction
from .days import Selection, pick
from .text import Rule

_PERIODS_A_DAY = {"MINUTELY": 1440, "HOURLY": 24, "DAILY": 1}
_LAST_DAY = date.max.toordinal()


class Times:
    """Days are ordinals, and times of day are minutes: all runs of a rule are on the same second."""

    def __init__(self, rule: Rule, earliest: datetime) -> None:
        start, by = rule.start, rule.by
        self._start = start
        self._earliest = earliest
        self._interval = rule.interval
        self._selection = Selection.of(rule)
        self._short = rule.freq in _PERIODS_A_DAY  # Its period is a day or less.
        self.second = by.get("BYSECOND", [start.second])[0]
        self.hours = by.get("BYHOUR") or (range(24) if rule.freq in ("MINUTELY", "HOURLY") else [start.hour])
        self.minutes = by.get("BYMINUTE") or (range(60) if rule.freq == "MINUTELY" else [start.minute])
        self._times = [hour * 60 + minute for hour in self.hours for minute in self.minutes]
        positions = by.get("BYSETPOS", ())
        if self._short:
            self._cycle, self._by_phase = self._spread(_PERIODS_A_DAY[rule.freq], positions)
            self._phases = sorted(self._by_phase)
        else:
            self._origin = self._selection.period(start.toordinal())
            if positions:
                self._selection = self._selection._replace(positions=positions, runs_a_day=len(self._times))

    def _spread(self, periods_a_day: int, positions: tuple[int, ...]) -> tuple[int, dict[int, list[int]]]:
        """After how many days a daily or shorter rule repeats its times, and the times of each day in that cycle.

        A day's phase is its ordinal modulo the cycle. Phases that have no times are left out.
        """
        length = 1440 // periods_a_day
        origin = (self._start.toordinal() * 1440 + self._start.hour * 60 + self._start.minute) // length
        by_period: dict[int, list[int]] = {}
        for minute in self._times:
            by_period.setdefault(minute // length, []).append(minute)
        common = gcd(periods_a_day, self._interval)
        cycle = self._interval // common
        inverse = pow(periods_a_day // common, -1, cycle)
        by_phase: dict[int, list[int]] = {}
        for period, times in by_period.items():
            if positions:
                times = [times[index] for index in pick(positions, len(times))]
            # This solves `day * periods_a_day + period = origin`, modulo the interval, for the day.
            if times and (origin - period) % common == 0:
                phase = (origin - period) // common * inverse % cycle
                by_phase.setdefault(phase, []).extend(times)
        return cycle, by_phase

    def find(self, wall: datetime, direction: Direction, last: int = _LAST_DAY) -> datetime | None:
        """The nearest time strictly after (1) or before (-1) a naive time, from the earliest to the day `last`."""
        day = max(wall, self._earliest).toordinal() if direction > 0 else wall.toordinal()
        while (found := self._find_day(day, direction, last)) is not None:
            day, times = found
            today = date.fromordinal(day)

            def at(minute: int, today: date = today) -> datetime:
                return datetime.combine(today, time(minute // 60, minute % 60, self.second))

            if direction < 0:
                index = bisect_left(times, wall, key=at) - 1
            elif wall < self._earliest:
                index = bisect_left(times, self._earliest, key=at)
            else:
                index = bisect_right(times, wall, key=at)
            if 0 <= index < len(times):
                run = at(times[index])
                return run if run >= self._earliest else None
            day += direction
        return None

    def _find_day(self, day: int, direction: Direction, last: int) -> tuple[int, Sequence[int]] | None:
        """Leap to the nearest day that INTERVAL allows, then to the nearest that the BY parts do, until both agree."""
        if self._short and not self._phases:
            return None
        first = self._earliest.toordinal()
        new_year = length = 0  # of the year whose selected days are at hand
        while first <= day <= last:
            day = self._align(day, direction)
            if not first <= day <= last:
                break
            if not 0 <= day - new_year < length:
                year = date.fromordinal(day).year
                new_year = date(year, 1, 1).toordinal()
                length = date(year, 12, 31).toordinal() + 1 - new_year
                days, picked = self._selection.in_year(year)
            index = _nearest(days, day - new_year, direction)
            if not 0 <= index < len(days):
                day = new_year + (length if direction > 0 else -1)
            elif day != new_year + days[index]:
                day = new_year + days[index]
            elif self._short:
                return day, self._by_phase[day % self._cycle]
            elif picked:
                return day, [self._times[run] for run in picked[days[index]]]
            else:
                return day, self._times
        return None

    def _align(self, day: int, direction: Direction) -> int:
        """The nearest day that INTERVAL allows, from this one on."""
        if self._short:
            index = _nearest(self._phases, day % self._cycle, direction)
            phase = self._phases[index % len(self._phases)]
            distance = (phase - day) * direction % self._cycle
            return day + distance * direction
        period = self._selection.period(day)
        ahead = (self._origin - period) * direction % self._interval
        if not ahead:
            return day
        first_day = self._selection.first_day
        return first_day(period + ahead) if direction > 0 else first_day(period - ahead + 1) - 1


def _nearest(values: Sequence[int], value: int, direction: Direction) -> int:
    """The index of `value` among sorted values, or of its neighbour in that direction. It may be one out of range."""
    return bisect_left(values, value) if direction > 0 else bisect_right(values, value) - 1
