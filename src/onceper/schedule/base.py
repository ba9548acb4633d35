"""What every kind of schedule has in common."""

from abc import ABC, abstractmethod
from copy import copy
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal, Self
from zoneinfo import ZoneInfo

from .short_months import MissingDay
from .zones import get_zone, process_zone

Direction = Literal[1, -1]

# Instants are reckoned as the time since this one: unlike a datetime, that cannot overflow in years 1 and 9999.
ORIGIN = datetime.min.replace(tzinfo=UTC)


def require_aware(instant: datetime) -> None:
    if instant.utcoffset() is None:
        raise ValueError(f"{instant.isoformat()} has no time zone: pass an aware datetime")


class Schedule(ABC):
    """A series of instants. `str()` gives a spec that `parse` reads back to an equal schedule."""

    def __init__(self, zone: ZoneInfo | None, *, local: bool = False) -> None:
        if zone is not None:
            self.zone = zone
        self.local = local or zone is None
        """Whether no zone was named, so that the process's is taken."""

    @cached_property
    def zone(self) -> ZoneInfo:
        """The zone whose clock is meant. The process's is looked up at first use, as it may have no name."""
        return process_zone()

    def in_zone(self, zone: str | ZoneInfo) -> Self:
        """The same times on another zone's clock. `@every` keeps its instants."""
        moved = copy(self)
        moved.zone, moved.local = get_zone(zone), False
        return moved

    @property
    def counted_end(self) -> datetime | None:
        """The end of a schedule that has a COUNT. Finding it takes a step for each run."""
        return None

    def ending_at(self, counted_end: datetime) -> Self:
        """The same schedule with a `counted_end` that was found earlier, so that it need not count again."""
        return self

    @property
    def missing_day(self) -> MissingDay | None:
        """A day of the month that it names, and a month in which it would run if that month had the day."""
        return None

    @abstractmethod
    def describe(self) -> str:
        """The schedule in plain English, without its zone."""

    def next(self, instant: datetime) -> datetime | None:
        """The first run strictly after an aware instant, in UTC, or None if there is none."""
        if instant.tzinfo is not UTC:
            require_aware(instant)
        return self._nearest(instant, 1)

    def previous(self, instant: datetime) -> datetime | None:
        """The last run strictly before an aware instant, in UTC, or None if there is none."""
        if instant.tzinfo is not UTC:
            require_aware(instant)
        return self._nearest(instant, -1)

    @abstractmethod
    def _nearest(self, instant: datetime, direction: Direction) -> datetime | None: ...

    @abstractmethod
    def __str__(self) -> str: ...

    def __repr__(self) -> str:
        # `str` would look up the process's zone, which may fail.
        return f"<Schedule {self if 'zone' in vars(self) else self.describe()}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))
