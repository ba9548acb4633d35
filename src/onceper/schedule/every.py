"""`@every`: a fixed interval, whatever the clocks do."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from .base import ORIGIN, Direction, Schedule
from .durations import format_duration, seconds
from .errors import SpecError, quoted
from .words import amount, listed


class Every(Schedule):
    """The multiples of an interval since 0001-01-01 00:00 UTC, so that all replicas agree on them."""

    def __init__(self, interval: str, zone: ZoneInfo) -> None:
        super().__init__(zone)
        try:
            length = seconds(interval, "interval")
        except ValueError as error:
            raise SpecError(str(error)) from None
        if length < 1:
            raise SpecError(f"interval: {quoted(interval)} is out of range: one second at least")
        self.interval = timedelta(seconds=length)

    def _nearest(self, instant: datetime, direction: Direction) -> datetime | None:
        count = (instant - ORIGIN) * direction // self.interval + 1
        try:
            return ORIGIN + self.interval * count * direction
        except OverflowError:
            return None

    def describe(self) -> str:
        # Days are given in hours, since a calendar day is not always 24 of them.
        hours, rest = divmod(self.interval, timedelta(hours=1))
        minutes, rest = divmod(rest, timedelta(minutes=1))
        parts = [amount(count, unit) for count, unit in ((hours, "hour"), (minutes, "minute")) if count]
        if rest:
            number = f"{rest.seconds}.{rest.microseconds:06}".rstrip("0").rstrip(".")
            parts.append("1 second" if number == "1" else f"{number} seconds")
        if len(parts) == 1:
            return f"Every {parts[0].removeprefix('1 ')}"
        return f"Every {listed(parts)}"

    def __str__(self) -> str:
        return f"@every {format_duration(self.interval.total_seconds())}"
