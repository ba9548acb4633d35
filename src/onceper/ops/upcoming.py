"""A spec explained: its next runs, and what a clock change does to them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from onceper.schedule import format_duration, parse


@dataclass(frozen=True)
class NextRun:
    at: datetime
    local: str
    note: str | None


@dataclass(frozen=True)
class Upcoming:
    spec: str
    zone: str
    description: str
    runs: list[NextRun]


def upcoming(spec: str, zone: str | None, after: datetime, count: int) -> Upcoming:
    schedule, runs = parse(spec, zone), list[NextRun]()
    while len(runs) < count and (run := schedule.next(after)):
        runs.append(NextRun(run, run.astimezone(schedule.zone).isoformat(), _note(after, run, schedule.zone)))
        after = run
    return Upcoming(str(schedule), schedule.zone.key or "local", schedule.describe(), runs)


def _note(before: datetime, run: datetime, zone: ZoneInfo) -> str | None:
    def offset(moment: datetime) -> float:
        return (moment.astimezone(zone).utcoffset() or timedelta()).total_seconds()

    here = run.astimezone(zone)
    comes_twice = here.utcoffset() != here.replace(fold=1 - here.fold).utcoffset()
    if comes_twice:
        return f"clock change: this time comes twice, and this is the {'second' if here.fold else 'first'}"
    if (jump := offset(run) - offset(run - timedelta(seconds=1))) > 0:
        return f"clock change: it runs as the clock jumps forward {format_duration(jump)}"
    if moved := offset(run) - offset(before):
        return f"clock change: the clock has gone {'forward' if moved > 0 else 'back'} {format_duration(abs(moved))}"
    return None
