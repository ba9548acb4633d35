"""Which ticks of a schedule are owed, as a function of given instants."""

import functools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Literal, NamedTuple, TypeVar

from onceper.model import history, keys
from onceper.model.job import Kind, Lane, NewJob
from onceper.model.local_times import INSTANT as INSTANT
from onceper.model.local_times import Openings, closes_at, opens_at
from onceper.schedule import Period, Schedule, Unit, parse
from onceper.support.instants import to_datetime


class ScheduleRow(NamedTuple):
    """A cron or a fan-out, as the replica that started last described it."""

    name: str
    kind: str
    spec: str
    zone: str
    function: str
    target: str  # the job that a fan-out makes; a cron's own name
    app: str
    cursor: float  # nothing up to this instant is owed
    next_at: float | None
    retired_at: float | None
    id: str  # stays the same through renames
    position: int  # among the app's schedules, as its code lists them
    unit: str | None  # of a fan-out's periods
    carried: str | None  # JSON: the ticks that an earlier spec left owing
    ran_for: str | None  # the occasions of its last few runs, parted by spaces; None if format 1 stored it
    not_before: float | None  # a new kind of period owes no tick before this
    drained: int  # the replica was a drain, so no resident worker need schedule it
    local: int = 0  # it is a fan-out with local=True
    since: float = 0  # when it was created; nobody is owed a tick from before


T = TypeVar("T")
CatchUp = Literal["none", "latest", "all"]

MAX_CATCH_UP = 1000  # ticks that catch_up="all" makes up for
MAX_MISSED = 50  # missed ticks that get a row each, after one gap
MIN_GRACE, MAX_GRACE = 60, 3600
NEARBY = 3  # ticks on each side of an instant that may be for the same day in another zone: those lie 26 hours apart
REMEMBERED = 4  # occasions. Two specs that run side by side are never further apart, and their jobs may be pruned.
STILL_RUNNING = "the previous run is still running"
SPANS: tuple[Unit, ...] = ("day", "week", "month")

schedule_of = functools.lru_cache(maxsize=4096)(parse)


class Tick(NamedTuple):
    at: float
    # What the run is for, whichever spec or name makes it: a fan-out's period; the month, week or day in which a
    # cron has no other tick; or else the instant. A schedule has one run for each.
    occasion: str
    zone: str | None  # of a fan-out's period
    due: float  # its grace counts from here, which is later than `at` if an edit moved it into the past
    is_put_off: bool = False  # an earlier spec owed it, and the present one has a later tick for its occasion

    @property
    def spans(self) -> bool:
        return not self.occasion.endswith("Z")


@dataclass(frozen=True)
class Owed(Generic[T]):
    """Oldest first. `earlier` is the first tick of the gap, if it was too long for each tick to be listed."""

    run: list[T]
    missed: list[T]
    earlier: float | None = None

    def why_missed(self, tick: T, *, was_paused: bool) -> str:
        why = "it was paused at the time" if was_paused else "no replica was scheduling at the time"
        if self.earlier and tick == self.missed[0]:
            return f"{why}, and every earlier tick since {keys.instant(self.earlier)} was missed too"
        return why


def after(schedule: Schedule, instant: float) -> float | None:
    tick = schedule.next(to_datetime(instant))
    return tick.timestamp() if tick else None


def forwards(schedule: Schedule, instant: float) -> Iterator[float]:
    """The ticks after an instant."""
    tick = after(schedule, instant)
    while tick is not None:
        yield tick
        tick = after(schedule, tick)


def backwards(schedule: Schedule, now: float, cursor: float = -math.inf) -> Iterator[float]:
    """The ticks up to `now` and after `cursor`, newest first. So a long gap costs little."""
    tick = schedule.previous(to_datetime(now + INSTANT))
    while tick and tick.timestamp() > cursor:
        yield tick.timestamp()
        tick = schedule.previous(tick)


def grace_of(schedule: Schedule, tick: float, given: float | None = None) -> float:
    """How late a tick may start under catch_up="none". Unless it is given, a hundredth of the time to the next."""
    if given is not None:
        return given
    following = after(schedule, tick) or math.inf
    return min(max((following - tick) / 100, MIN_GRACE), MAX_GRACE)


def owed(schedule: Schedule, cursor: float, now: float, catch_up: str, grace: float | None, listed: int) -> Owed[float]:
    """The ticks after `cursor` and up to `now`."""
    ticks = list(islice(backwards(schedule, now, cursor), _allowed(catch_up) + listed + 1))
    too_late = bool(ticks) and now - ticks[0] > grace_of(schedule, ticks[0], grace)
    return _divided(ticks, catch_up, too_late, listed, after(schedule, cursor))


def _allowed(catch_up: str) -> int:
    return MAX_CATCH_UP if catch_up == "all" else 1


def _divided(newest_first: list[T], catch_up: str, too_late: bool, listed: int, first: float | None) -> Owed[T]:
    allowed = 0 if catch_up == "none" and too_late else _allowed(catch_up)
    run, missed = newest_first[:allowed], newest_first[allowed : allowed + listed]
    return Owed(run[::-1], missed[::-1], first if len(newest_first) > allowed + listed else None)


def tick_of(schedule: Schedule, unit: Unit | None, at: float) -> Tick:
    """`unit` is that of a fan-out's periods, and None for a cron."""
    moment = to_datetime(at)
    if isinstance(schedule, Openings):
        return Tick(at, str(schedule.period_at(at)), schedule.zone.key, at)
    if unit:
        return Tick(at, str(Period.containing(moment, unit, schedule.zone)), schedule.zone.key, at)
    neighbours = [tick for tick in (schedule.previous(moment), schedule.next(moment)) if tick]
    occasion = keys.instant(at)
    for span in SPANS:
        period = Period.containing(moment, span, schedule.zone)
        if all(Period.containing(tick, span, schedule.zone) != period for tick in neighbours):
            occasion = str(period)
        elif span == "day":
            break
    return Tick(at, occasion, None, at)


def paid_until(row: ScheduleRow, firing: Schedule) -> float:
    """The instant up to which the row owes no tick of the schedule that it fires by."""
    if row.not_before is None:
        return row.cursor
    if isinstance(firing, Openings):  # the next period opens before this one ends
        return max(row.cursor, opens_at(Period.containing(to_datetime(row.not_before), firing.unit, firing.zone)))
    return max(row.cursor, row.not_before)


def carried(row: ScheduleRow) -> list[Tick]:
    return [Tick(*fields) for fields in json.loads(row.carried)] if row.carried else []


def ran_for(row: ScheduleRow) -> list[str]:
    return (row.ran_for or "").split()


def having_run(row: ScheduleRow, ticks: Sequence[Tick]) -> ScheduleRow:
    """The row once it remembers the days, weeks, months or periods of these ticks."""
    spans = [tick.occasion for tick in ticks if tick.spans]
    return row._replace(ran_for=" ".join([*ran_for(row), *spans][-REMEMBERED:])) if spans else row


def carrying(ticks: Sequence[Tick]) -> str | None:
    return json.dumps(ticks, separators=(",", ":")) if ticks else None


@dataclass(frozen=True, eq=False)
class Timer:
    """A cron or a fan-out in this replica's code."""

    name: str
    schedule: Schedule
    function: str
    where: str
    catch_up: str
    target: str
    grace: float | None = None  # None: it depends on the tick
    offset: float = 0  # its jitter
    unit: Unit | None = None  # of a fan-out's periods
    look_back: float = 0  # a new schedule owes its last tick, if that is no older than this
    relist: float | None = None  # the seconds between a period's listings, if it is a fan-out with local=True

    @functools.cached_property
    def firing(self) -> Schedule:
        """When the scheduler makes its job. A local fan-out's spec is only for its subjects."""
        return Openings(self.unit, self.schedule.zone) if self.unit and self.relist else self.schedule

    @property
    def kind(self) -> Kind:
        return Kind.FAN_OUT if self.unit else Kind.CRON

    @functools.cached_property
    def spec(self) -> str:
        return str(self.schedule)

    @property
    def zone(self) -> str:
        return self.schedule.zone.key or "local"

    @property
    def signature(self) -> str:
        """Tells one version of the schedule from another. store/schedules.py spells it in the same way."""
        return f"{self.spec}|{self.unit or ''}|{self.target}{'|local' if self.relist else ''}"

    def keeps_time_with(self, row: ScheduleRow) -> bool:
        """Whether the row's cursor is about this timer's ticks, and not those of an older or newer version."""
        return (row.spec, row.zone, row.unit, row.local) == (self.spec, self.zone, self.unit, bool(self.relist))

    def tick(self, at: float) -> Tick:
        return tick_of(self.firing, self.unit, at)

    def grace_at(self, tick: float) -> float:
        return grace_of(self.schedule, tick, self.grace)

    def key(self, tick: Tick) -> str:
        """A fan-out is owed by period, so its key does not change with its spec."""
        return f"{self.name}:{tick.occasion if self.unit else keys.instant(tick.at)}"

    def wakes_at(self, row: ScheduleRow) -> float:
        """When the first tick that the row still owes is due."""
        if earlier := [tick for tick in carried(row) if not tick.is_put_off]:
            return round(earlier[0].due + self.offset, 6)
        for at in forwards(self.firing, paid_until(row, self.firing)):
            if not row.ran_for or self.tick(at).occasion not in ran_for(row):
                return round(at + self.offset, 6)
        return math.inf

    def moved_to(self, row: ScheduleRow, cursor: float) -> ScheduleRow:
        """The row once it owes nothing up to this instant."""
        put_off = [tick for tick in carried(row) if tick.is_put_off]
        to_come = self.occasions_after(cursor) if put_off else ()
        still = [tick for tick in put_off if tick.occasion in to_come]
        return self.timed(row._replace(cursor=cursor, carried=carrying(still)))

    def occasions_after(self, instant: float) -> set[str]:
        """Those of its next few ticks."""
        return {self.tick(at).occasion for at in islice(forwards(self.firing, instant), NEARBY)}

    def timed(self, row: ScheduleRow) -> ScheduleRow:
        next_at = self.wakes_at(row)
        return row._replace(next_at=None if next_at == math.inf else next_at)

    def owed(self, row: ScheduleRow, now: float) -> Owed[Tick]:
        now, cursor = now - self.offset, paid_until(row, self.firing)
        still_open = NEARBY if self.relist else 0
        own = islice(backwards(self.firing, now, cursor), _allowed(self.catch_up) + MAX_MISSED + still_open + 1)
        earlier, done = [tick for tick in carried(row) if not tick.is_put_off], ran_for(row)
        ticks = [tick for tick in [*map(self.tick, own), *reversed(earlier)] if tick.occasion not in done]
        first = earlier[0].at if earlier else after(self.firing, cursor)
        if self.relist:
            return self._owed_locally(ticks, now, first)
        too_late = bool(ticks) and now - ticks[0].due > self.grace_at(ticks[0].at)
        return _divided(ticks, self.catch_up, too_late, MAX_MISSED, first)

    def _owed_locally(self, newest_first: list[Tick], now: float, first: float | None) -> Owed[Tick]:
        """A period that lasts somewhere is never missed. `catch_up` decides about the others."""
        over = [tick for tick in newest_first if closes_at(Period.parse(tick.occasion, "UTC")) <= now]
        still_open = [tick for tick in reversed(newest_first) if tick not in over]
        debt = _divided(over, self.catch_up, True, MAX_MISSED, first)
        return Owed([*debt.run, *still_open], debt.missed, debt.earlier)


def signatures_of(timers: Sequence[Timer], *, scheduled: Sequence[Timer]) -> dict[str, str]:
    """What a worker stores for each schedule in its code: its signature, or "" if it leaves the schedule to others."""
    return {timer.name: "" for timer in timers} | {timer.name: timer.signature for timer in scheduled}


def run_by_hand(
    cron: str, now: float, schedule_id: str | None = None, occasion: str | None = None, by: str | None = None
) -> NewJob:
    """A cron's run outside its schedule."""
    noted = history.begun(now, what="run_now", by=by) if by else None
    job = NewJob(keys.by_hand(cron, now), Lane(cron), Kind.CRON, created_at=now, run_at=now, history=noted)
    return job._replace(tick=now, schedule_id=schedule_id, occasion=occasion)
