"""From the form's fields to a schedule, and from a schedule to its next dates."""

from datetime import UTC, datetime
from typing import Literal
from zoneinfo import available_timezones

from pydantic import BaseModel, Field

from onceper.schedule import Schedule, daily, get_zone, monthly, parse, weekly

# Names of places. The system also lists others, such as "localtime", and "Etc/GMT+2", which is behind UTC.
ZONES = ["UTC", *sorted(name for name in available_timezones() if "/" in name and not name.startswith("Etc/"))]


class Recurrence(BaseModel):
    repeat: Literal["day", "week", "month", "custom"]
    zone: str
    at: str = "09:00"
    every: int = Field(1, ge=1, le=1000)
    weekdays: list[str] = []
    day: str = "1"
    spec: str = ""

    def schedule(self) -> Schedule:
        # "Every second week" counts from today.
        start = datetime.now(get_zone(self.zone)).date() if self.every > 1 else None
        match self.repeat:
            case "day":
                return daily(self.at, zone=self.zone, every=self.every, start=start)
            case "week":
                return weekly(self.weekdays, self.at, zone=self.zone, every=self.every, start=start)
            case "month":
                return monthly(self.day, self.at, zone=self.zone, every=self.every, start=start)
            case "custom":
                return parse(self.spec, self.zone)


def next_dates(schedule: Schedule, count: int) -> list[datetime]:
    dates = [datetime.now(UTC)]
    while len(dates) <= count and (following := schedule.next(dates[-1])):
        dates.append(following)
    return [date.astimezone(schedule.zone) for date in dates[1:]]
