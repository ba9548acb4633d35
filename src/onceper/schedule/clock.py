"""The rule for clock changes: how wall times become instants.

A time that is jumped over runs at the jump, and one that comes twice runs at its first passing. A schedule that
follows the clock runs at every passing instead: twice in a repeated hour, never in a skipped one.
"""

from abc import abstractmethod
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from .base import ORIGIN, Direction, Schedule

_FIRST, _LAST = datetime.min, datetime.max  # noqa: DTZ901
_ZERO = timedelta(0)
# No zone changes its clock and changes it back within this time.
_STEADY = timedelta(days=3)


class WallSchedule(Schedule):
    """A schedule of times on a zone's clock. A subclass searches naive times and knows nothing of clock changes."""

    follows_clock = False

    @abstractmethod
    def _find(self, wall: datetime, direction: Direction) -> datetime | None:
        """The nearest naive time of the schedule strictly after (1) or before (-1) a naive time."""

    def _nearest(self, instant: datetime, direction: Direction) -> datetime | None:
        zone = self.zone
        try:
            instant = instant.astimezone(UTC)
            here = instant.astimezone(zone)
        except OverflowError:  # On the zone's clock, the instant is before year 1 or after year 9999.
            edge = _FIRST if instant.year == 1 else _LAST
            return self._walk(instant, self._find(edge, direction), direction)
        wall = datetime.combine(here, here.time())
        found = self._find(wall, direction)
        # Nearly always the run is close and the clock does not change on the way to it.
        if found is not None and abs(distance := found - wall) < _STEADY and 1 < found.year < 9999:
            run = instant + distance
            there = run.astimezone(zone)
            if not there.fold and zone.utcoffset(there) == zone.utcoffset(here):
                return run
        before, after = _offsets(wall, zone)
        if before != after:
            # In a repeated hour, a time that is behind us on the clock may have a passing ahead of us.
            found = self._find(wall - direction * (before - after), direction)
        return self._walk(instant, found, direction)

    def _walk(self, instant: datetime, wall: datetime | None, direction: Direction) -> datetime | None:
        """Try the schedule's times from `wall` on, until no further one can have a run nearer to the instant."""
        start = instant - ORIGIN
        distances: list[timedelta] = []
        while wall is not None:
            runs = _runs(wall, self.zone, self.follows_clock)
            ahead = [distance for run in runs if (distance := (run - start) * direction) > _ZERO]
            distances += ahead
            if ahead and len(ahead) == len(runs):
                break
            wall = self._find(wall, direction)
        try:
            return ORIGIN + (start + min(distances) * direction) if distances else None
        except OverflowError:
            return None


def first_passing(wall: datetime, zone: ZoneInfo) -> datetime:
    """The instant, in UTC, at which the zone's clock first reaches or jumps over a naive time."""
    return ORIGIN + _runs(wall, zone, follows_clock=False)[0]


def _runs(wall: datetime, zone: ZoneInfo, follows_clock: bool) -> tuple[timedelta, ...]:
    """When a naive time runs, as time since ORIGIN."""
    before, after = _offsets(wall, zone)
    reading = wall - _FIRST
    if before == after:
        return (reading - before,)
    if before > after:  # The clock goes back, so the time comes twice.
        return (reading - before, reading - after) if follows_clock else (reading - before,)
    if follows_clock:
        return ()
    # zoneinfo does not tell when the jump is, only that it lies between the two readings, on a whole second.
    jump = bisect_left(
        range((reading - before) // timedelta(seconds=1) + 1),
        True,
        lo=(reading - after) // timedelta(seconds=1),
        key=lambda second: (ORIGIN + timedelta(seconds=second)).astimezone(zone).utcoffset() == after,
    )
    return (timedelta(seconds=jump),)


def _offsets(wall: datetime, zone: ZoneInfo) -> tuple[timedelta, timedelta]:
    """The offsets before and after the change that skips or repeats a naive time; equal for any other time."""
    one = zone.utcoffset(wall)
    other = zone.utcoffset(wall.replace(fold=1 - wall.fold))
    assert one is not None and other is not None
    return (other, one) if wall.fold else (one, other)
