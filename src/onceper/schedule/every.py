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
        days, rest = self.interval.days, self.interval.seconds
        # Days are given in hours, since a calendar day is not always 24 of them.
        counts = {"hour": days * 24 + rest // 3600, "minute": rest // 60 % 60}
        parts = [amount(count, unit) for unit, count in counts.items() if count]
        if second := f"{rest % 60}.{self.interval.microseconds:06}".rstrip("0").rstrip(".").removeprefix("0"):
            parts.append("1 second" if second == "1" else f"{'0' * second.startswith('.')}{second} seconds")
        return f"Every {parts[0].removeprefix('1 ') if len(parts) == 1 else listed(parts)}"

    def __str__(self) -> str:
        return f"@every {format_duration(self.interval.total_seconds())}"
