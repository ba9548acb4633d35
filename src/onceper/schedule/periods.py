"""Days, ISO weeks, months, quarters and years in a business zone."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal, get_args
from zoneinfo import ZoneInfo

from onceper.errors import InvalidInput

from .base import require_aware
from .clock import first_passing
from .errors import quoted
from .zones import get_zone

Unit = Literal["day", "week", "month", "quarter", "year"]
UNITS: tuple[Unit, ...] = get_args(Unit)

_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_LABEL = re.compile(r"(\d{4})(?:-W(\d\d?)|-Q(\d)|-(\d\d?)(?:-(\d\d?))?)?", re.ASCII | re.IGNORECASE)
_FORMS = "2026-10-19 (day), 2026-W43 (ISO week), 2026-10 (month), 2026-Q4 (quarter) or 2026 (year)"


@dataclass(frozen=True, repr=False)
class Period:
    """One stretch of a zone's calendar, made by `containing` or `parse`. `str()` is its label."""

    unit: Unit
    first_day: date
    zone: ZoneInfo

    @classmethod
    def containing(cls, instant: datetime, unit: Unit, zone: str | ZoneInfo) -> "Period":
        """The period with `start <= instant < end`."""
        require_aware(instant)
        if unit not in UNITS:
            raise ValueError(f"period must be one of {', '.join(UNITS)}, not {unit!r}")
        zone = get_zone(zone)
        instant = instant.astimezone(UTC)
        here = instant.astimezone(zone)
        day = here.date()
        if unit in _MONTHS:
            day = date(day.year, day.month - (day.month - 1) % _MONTHS[unit], 1)
        elif unit == "week":
            day -= timedelta(days=day.weekday())
        period = cls(unit, day, zone)
        # A clock that goes back over midnight shows yesterday again, but today has begun.
        return period.next if here.fold and instant >= period.end else period

    @classmethod
    def parse(cls, label: str, zone: str | ZoneInfo) -> "Period":
        """The period with a label, whose form tells the unit."""
        zone = get_zone(zone)
        match = _LABEL.fullmatch(label.lstrip("\ufeff").strip())
        if not match:
            raise InvalidInput(f"{quoted(label)} is not a period; write {_FORMS}")
        year, week, quarter, month, day = match.groups()
        try:
            if week:
                period = cls("week", date.fromisocalendar(int(year), int(week), 1), zone)
            elif quarter:
                if not 1 <= int(quarter) <= 4:
                    raise ValueError("quarter must be in 1..4")
                period = cls("quarter", date(int(year), int(quarter) * 3 - 2, 1), zone)
            elif day:
                period = cls("day", date(int(year), int(month), int(day)), zone)
            elif month:
                period = cls("month", date(int(year), int(month), 1), zone)
            else:
                period = cls("year", date(int(year), 1, 1), zone)
            if period._skipped:
                raise ValueError(f"{zone.key} skipped that day")
        except (ValueError, OverflowError) as error:
            raise InvalidInput(f"{quoted(label)} is not a period ({error}); write {_FORMS}") from None
        return period

    @property
    def start(self) -> datetime:
        """The period's first instant, in its zone."""
        return first_passing(datetime.combine(self.first_day, time()), self.zone).astimezone(self.zone)

    @property
    def end(self) -> datetime:
        """The first instant after the period, in its zone."""
        return self._moved(1).start

    @property
    def previous(self) -> "Period":
        return self._neighbour(-1)

    @property
    def next(self) -> "Period":
        return self._neighbour(1)

    @property
    def _skipped(self) -> bool:
        """Whether its zone left it out, as Samoa did 30 December 2011."""
        return self.start == self.end

    def _neighbour(self, direction: int) -> "Period":
        period = self._moved(direction)
        return period._moved(direction) if period._skipped else period

    def _moved(self, count: int) -> "Period":
        day = self.first_day
        if self.unit in _DAYS:
            return Period(self.unit, day + timedelta(days=count * _DAYS[self.unit]), self.zone)
        year, month = divmod(day.year * 12 + day.month - 1 + count * _MONTHS[self.unit], 12)
        return Period(self.unit, date(year, month + 1, 1), self.zone)

    def __str__(self) -> str:
        day = self.first_day
        match self.unit:
            case "day":
                return day.isoformat()
            case "week":
                year, week, _ = day.isocalendar()
                return f"{year:04}-W{week:02}"
            case "month":
                return f"{day.year:04}-{day.month:02}"
            case "quarter":
                return f"{day.year:04}-Q{(day.month + 2) // 3}"
            case "year":
                return f"{day.year:04}"

    def __repr__(self) -> str:
        return f"<Period {self} {self.zone.key}>"
