"""When things run: specs, zones, durations and periods. Nothing here reads a clock or a database."""

from .base import Schedule
from .calendars import daily, monthly, weekly
from .durations import Duration, format_duration, seconds
from .errors import SpecError
from .periods import UNITS, Period, Unit
from .specs import parse
from .zones import get_zone

__all__ = [
    "UNITS",
    "Duration",
    "Period",
    "Schedule",
    "SpecError",
    "Unit",
    "daily",
    "format_duration",
    "get_zone",
    "monthly",
    "parse",
    "seconds",
    "weekly",
]
