"""Which ticks of a schedule are owed, as a function of given instants."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from onceper import keys
from onceper.engine.clock import to_datetime
from onceper.schedule import Period, Schedule, Unit
from onceper.store.rows import Kind, ScheduleRow

CatchUp = Literal["none", "latest", "all"]

MAX_CATCH_UP = 1000  # ticks that catch_up="all" makes up for
MAX_MISSED = 50  # missed ticks that get a row each, after one gap
_INSTANT = 1e-6


class Owed(NamedTuple):
    """Oldest first. `earlier` is the first tick of the gap, if it was too long for each tick to be listed."""

    run: list[float]
    missed: list[float]
    earlier: float | None = None

    def why_missed(self, tick: float) -> str:
        since = f", nor at any tick since {keys.instant(self.earlier)}" if self.earlier else ""
        return f"no replica was scheduling at the time{since if tick == self.missed[0] else ''}"


def after(schedule: Schedule, instant: float) -> float | None:
    tick = schedule.next(to_datetime(instant))
    return tick.timestamp() if tick else None


def owed(schedule: Schedule, cursor: float, now: float, catch_up: str, grace: float, listed: int = MAX_MISSED) -> Owed:
    """The ticks after `cursor` and up to `now`. It walks back from now, so a long gap costs little."""
    allowed = MAX_CATCH_UP if catch_up == "all" else 1
    ticks: list[float] = []
    tick = schedule.previous(to_datetime(now + _INSTANT))
    while tick and tick.timestamp() > cursor and len(ticks) < allowed + listed:
        ticks.append(tick.timestamp())
        tick = schedule.previous(tick)
    if catch_up == "none" and ticks and now - ticks[0] > grace:
        allowed = 0
    unlisted = len(ticks) > allowed + listed or (tick and tick.timestamp() > cursor)
    missed = ticks[allowed : allowed + listed]
    return Owed(ticks[:allowed][::-1], missed[::-1], after(schedule, cursor) if unlisted else None)


@dataclass(frozen=True)
class Timer:
    """A cron or a fan-out in this replica's code."""

    name: str
    schedule: Schedule
    function: str
    where: str
    catch_up: str
    target: str
    grace: float = 60
    offset: float = 0  # its jitter
    unit: Unit | None = None  # of a fan-out's periods
    look_back: float = 0  # a new schedule owes its last tick, if that is no older than this

    @property
    def kind(self) -> Kind:
        return Kind.FAN_OUT if self.unit else Kind.CRON

    def period(self, tick: float) -> Period | None:
        return Period.containing(to_datetime(tick), self.unit, self.schedule.zone) if self.unit else None

    def key(self, tick: float) -> str:
        """A fan-out is owed by period, so its key does not change with its spec."""
        return f"{self.name}:{self.period(tick) or keys.instant(tick)}"

    def wakes_after(self, cursor: float) -> float:
        tick = after(self.schedule, cursor)
        return math.inf if tick is None else round(tick + self.offset, 6)

    def registered(self, stored: ScheduleRow | None, app: str, now: float) -> ScheduleRow:
        """Its row once this replica has started. Nothing is owed from before a schedule existed."""
        spec = str(self.schedule)
        cursor = now
        last = self.schedule.previous(to_datetime(now + _INSTANT)) if self.look_back else None
        if last and now - last.timestamp() <= self.look_back:
            cursor = min(max(last.timestamp() - _INSTANT, stored.cursor if stored else -math.inf), now)
        if stored and (stored.retired_at is None or self.catch_up != "none"):
            if stored.spec == spec:
                cursor = min(stored.cursor, now)
            elif stored.next_at and (period := self.period(stored.next_at)):
                cursor = min(period.start.timestamp() - _INSTANT, now)  # the period that the old spec still owed
        next_at = self.wakes_after(cursor)
        zone = self.schedule.zone.key or "local"
        return ScheduleRow(self.name, self.kind, spec, zone, self.function, self.target, app, cursor, finite(next_at))


def finite(instant: float) -> float | None:
    return None if instant == math.inf else instant
