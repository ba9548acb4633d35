"""What every kind of schedule has in common."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime
from typing import Literal
from zoneinfo import ZoneInfo

Direction = Literal[1, -1]

# Instants are reckoned as the time since this one: unlike a datetime, that cannot overflow in years 1 and 9999.
ORIGIN = datetime.min.replace(tzinfo=UTC)


class SpecError(ValueError):
    """A spec or zone that cannot be used. `reason` is the message without the spec."""

    def __init__(self, reason: str, spec: str | None = None) -> None:
        super().__init__(reason if spec is None else f"bad schedule {quoted(spec)}: {reason}")
        self.reason = reason
        self.spec = spec


def quoted(text: str) -> str:
    """A user's text, made safe and short enough for a message."""
    return repr(text if len(text) <= 100 else text[:100] + "...")


def require_aware(instant: datetime) -> None:
    if instant.utcoffset() is None:
        raise ValueError(f"{instant.isoformat()} has no time zone: pass an aware datetime")


class Schedule(ABC):
    """A series of instants. `str()` gives a spec that `parse` reads back to an equal schedule."""

    def __init__(self, zone: ZoneInfo, *, local: bool = False) -> None:
        self.zone = zone
        self.local = local
        """Whether no zone was named, so that the process's was taken."""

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
        return f"<Schedule {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))
