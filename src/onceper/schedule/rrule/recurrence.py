"""A rule on a zone's clock, with its end, its exceptions and its extra dates."""

from bisect import bisect_left, bisect_right
from copy import copy
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property, lru_cache
from typing import Self
from zoneinfo import ZoneInfo

from ..base import ORIGIN, Direction
from ..clock import WallSchedule, first_passing
from ..errors import SpecError
from ..short_months import MissingDay, first_missing
from ..zones import get_zone, process_zone
from .days import Selection
from .english import describe
from .search import Times
from .text import YEARS, Moment, Rule, read, write

# The calendar repeats after 400 years.
_HORIZON = 146_097
_TICK = timedelta(microseconds=1)
_NEVER = datetime.max.replace(tzinfo=UTC) - _TICK


class Recurrence(WallSchedule):
    def __init__(self, rule: Rule, zone: ZoneInfo, *, local: bool = False) -> None:
        super().__init__(zone, local=local)
        # A rule with a run in every hour is what the hour field `*` is to a cron spec.
        periods_an_hour = {"MINUTELY": 60, "HOURLY": 1}.get(rule.freq, 0)
        self.follows_clock = rule.interval <= periods_an_hour and "BYHOUR" not in rule.by
        # If DTSTART is in a repeated hour, times before it on the clock pass again after it.
        earliest = rule.start - timedelta(days=1) if self.follows_clock else rule.start
        self._rule = rule
        self._times = Times(rule, earliest)
        self._start = first_passing(rule.start, zone)
        horizon = min(rule.start.toordinal() + _HORIZON, date.max.toordinal())
        if self._times.find(rule.start - _TICK, 1, horizon) is None:
            raise SpecError("it can never fire: no time in the 400 years from DTSTART matches all parts of the RRULE")
        self._skipped_days = {moment for moment in rule.excluded if not isinstance(moment, datetime)}
        self._skipped = {self._last_instant(moment) for moment in rule.excluded - self._skipped_days}
        self._added = sorted(filter(self._is_kept, map(self._last_instant, rule.added)))
        if not self._added:
            self._require_a_run()

    def _is_kept(self, run: datetime) -> bool:
        return run not in self._skipped and run.astimezone(self.zone).date() not in self._skipped_days

    def _require_a_run(self) -> None:
        rule = self._rule
        if rule.count:  # Counting stops at the first run that is not excluded, to spare a long COUNT's steps.
            first = self.ending_at(_NEVER).next(ORIGIN)
            has_a_run = first is not None and self._counted(rule.count, enough=first) >= first
        else:
            has_a_run = self.next(ORIGIN) is not None
        if has_a_run:
            return
        if not rule.excluded:
            raise SpecError("it can never fire: UNTIL is before the first run")
        up_to = " up to UNTIL" if rule.until else ""
        raise SpecError(f"it can never fire: EXDATE takes out every run{up_to}")

    @cached_property
    def _end(self) -> datetime:
        if self._rule.count:
            return self._counted(self._rule.count)
        return self._last_instant(self._rule.until) if self._rule.until else _NEVER

    @property
    def counted_end(self) -> datetime | None:
        return self._end if self._rule.count else None

    def ending_at(self, counted_end: datetime) -> Self:
        known = copy(self)
        known._end = counted_end
        return known

    @property
    def missing_day(self) -> MissingDay | None:
        rule = self._rule
        selection = Selection.of(rule)
        step = rule.interval if rule.freq == "MONTHLY" else 1
        reached = {(rule.start.month - 1 + count * step) % 12 + 1 for count in range(12)}
        months = reached & selection.months if selection.months else reached
        return first_missing(selection.month_days, selection.month_days, months)

    def _counted(self, count: int, enough: datetime = _NEVER) -> datetime:
        """The instant of the run with this number, or of the first that reaches `enough`."""
        whole = copy(self)
        whole._skipped_days = set()  # COUNT includes the runs that EXDATE then takes out.
        last = self._start - _TICK
        for _ in range(count):
            run = WallSchedule._nearest(whole, last, 1) if last < enough else None
            if run is None:
                break
            last = run
        return last

    def _last_instant(self, moment: Moment) -> datetime:
        if not isinstance(moment, datetime):
            return first_passing(datetime.combine(moment + timedelta(1), time()), self.zone) - _TICK
        return moment if moment.tzinfo else first_passing(moment, self.zone)

    def _find(self, wall: datetime, direction: Direction) -> datetime | None:
        while (found := self._times.find(wall, direction)) and found.date() in self._skipped_days:
            wall = datetime.combine(found, time.max if direction > 0 else time.min)
        return found

    def _nearest(self, instant: datetime, direction: Direction) -> datetime | None:
        run = self._nearest_by_rule(instant, direction)
        place = bisect_right(self._added, instant) if direction > 0 else bisect_left(self._added, instant) - 1
        if not 0 <= place < len(self._added):
            return run
        nearer = min if direction > 0 else max
        return nearer(run, self._added[place]) if run else self._added[place]

    def _nearest_by_rule(self, instant: datetime, direction: Direction) -> datetime | None:
        within_the_rule = min(max(instant, self._start - _TICK), self._end + _TICK)
        run = super()._nearest(within_the_rule, direction)
        while run and run in self._skipped:
            run = super()._nearest(run, direction)
        return run if run and self._start <= run <= self._end else None

    def in_zone(self, zone: str | ZoneInfo) -> Self:
        """UNTIL, RDATE and EXDATE move along with the runs, unless the rule had no zone of its own."""
        zone = get_zone(zone)
        rule = self._rule
        if not self.local and zone != self.zone:
            excluded = frozenset(map(self._on_clock, rule.excluded))
            added = frozenset(map(self._on_clock, rule.added))
            rule = replace(rule, until=rule.until and self._on_clock(rule.until), excluded=excluded, added=added)
        return type(self)(rule, zone)

    def _on_clock(self, moment: Moment) -> Moment:
        if isinstance(moment, datetime) and moment.tzinfo is UTC:
            on_clock = moment.astimezone(self.zone).replace(tzinfo=None, fold=0)
            return on_clock if on_clock.year in YEARS else moment
        return moment

    def describe(self) -> str:
        return describe(self._rule, self._times, self._on_clock)

    def __str__(self) -> str:
        return write(self._rule, self.zone)


def read_recurrence(text: str, zone: ZoneInfo | None, *, prefixed: bool) -> Recurrence:
    """`zone` is for a DTSTART that names none. If it is from a prefix, DTSTART must not name another."""
    rule, own = read(text, zone)
    if prefixed and own and own != zone:
        raise SpecError(f"the prefix names {zone}, but DTSTART is in {own}; leave out the prefix")
    return _built(rule, own or zone or process_zone(), local=not (own or zone))


@lru_cache(maxsize=256)
def _built(rule: Rule, zone: ZoneInfo, local: bool) -> Recurrence:
    return Recurrence(rule, zone, local=local)
