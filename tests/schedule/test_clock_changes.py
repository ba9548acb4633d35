from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from onceper.schedule import parse

at = datetime.fromisoformat
MINUTE = timedelta(minutes=1)

# Runs that follow one another with none between.
RUNS = """
US/Eastern | 0 2 * * * | 2013-03-09T02:00-05:00 2013-03-10T03:00-04:00 2013-03-11T02:00-04:00
US/Eastern | */20 2,3 * * * | 2013-03-09T03:40-05:00 2013-03-10T03:00-04:00 2013-03-10T03:20-04:00
US/Eastern | 30 * * * * | 2013-03-10T01:30-05:00 2013-03-10T03:30-04:00
US/Eastern | 30 0-23 * * * | 2013-03-10T01:30-05:00 2013-03-10T03:00-04:00 2013-03-10T03:30-04:00
US/Eastern | 30 1 * * * | 2013-11-02T01:30-04:00 2013-11-03T01:30-04:00 2013-11-04T01:30-05:00
US/Eastern | 30 * * * * | 2013-11-03T01:30-04:00 2013-11-03T01:30-05:00 2013-11-03T02:30-05:00
US/Eastern | 30 */1 * * * | 2013-11-03T01:30-04:00 2013-11-03T01:30-05:00
Europe/Amsterdam | 0 12 * * 1 | 2013-10-21T12:00+02:00 2013-10-28T12:00+01:00 2013-11-04T12:00+01:00
America/Los_Angeles | @every 1h | 2022-11-06T01:00-07:00 2022-11-06T01:00-08:00 2022-11-06T02:00-08:00
Australia/Lord_Howe | 15 2 * * * | 2026-10-03T02:15+10:30 2026-10-04T02:30+11:00 2026-10-05T02:15+11:00
Australia/Lord_Howe | 45 * * * * | 2026-04-05T01:45+11:00 2026-04-05T01:45+10:30 2026-04-05T02:45+10:30
Antarctica/Troll | 0 1,2 * * * | 2026-03-28T02:00+00:00 2026-03-29T03:00+02:00 2026-03-30T01:00+02:00
Antarctica/Troll | 0 * * * * | 2025-10-26T02:00+02:00 2025-10-26T01:00+00:00 2025-10-26T02:00+00:00
America/Santiago | @daily | 2025-09-06T00:00-04:00 2025-09-07T01:00-03:00 2025-09-08T00:00-03:00
America/Santiago | 30 * 5 4 * | 2025-04-05T23:30-03:00 2025-04-05T23:30-04:00 2026-04-05T00:30-04:00
America/Havana | @daily | 2025-11-02T00:00-04:00 2025-11-03T00:00-05:00
Pacific/Apia | 0 9 * * * | 2011-12-29T09:00-10:00 2011-12-31T00:00+14:00 2011-12-31T09:00+14:00
Pacific/Apia | 0 * * * FRI | 2011-12-23T23:00-10:00 2012-01-06T00:00+14:00
Africa/Monrovia | 30 0 * * * | 1972-01-06T01:14:30Z 1972-01-07T00:44:30Z 1972-01-08T00:30Z
"""


@pytest.mark.parametrize("row", RUNS.strip().splitlines())
def test_runs_across_a_real_clock_change(row):
    zone, spec, runs = row.split(" | ")
    schedule, runs = parse(spec, zone), [at(run) for run in runs.split()]
    for given_runs in (runs, [run.astimezone(schedule.zone) for run in runs]):
        assert [schedule.next(run) for run in given_runs[:-1]] == runs[1:]
        assert [schedule.previous(run) for run in given_runs[1:]] == runs[:-1]
    assert schedule.next(runs[0]).tzinfo is UTC


def test_a_clock_set_days_ahead_does_not_bring_a_run_forward():
    schedule = parse("30 10 * * *", "America/New_York")
    assert schedule.next(at("2023-11-05T06:00-05:00")) == at("2023-11-05T10:30-05:00")


CHANGES = [
    ("America/New_York", "2025-03-09T07:00Z"),
    ("America/New_York", "2025-11-02T06:00Z"),
    ("Europe/Dublin", "2025-10-26T01:00Z"),
    ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
    ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
    ("Antarctica/Troll", "2025-03-30T01:00Z"),
    ("Antarctica/Troll", "2025-10-26T01:00Z"),
    ("America/Santiago", "2025-04-06T03:00Z"),
    ("America/Santiago", "2025-09-07T04:00Z"),
    ("America/Havana", "2025-11-02T05:00Z"),
    ("America/St_Johns", "2010-11-07T02:31Z"),
    ("Pacific/Chatham", "2025-09-27T14:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
    ("Pacific/Kwajalein", "1969-09-30T13:00Z"),
]


@cache
def watch_the_clock(zone, change):
    """For each real minute around a change: the instant, what the clock shows, and the times newly reached."""
    instants = [at(change) + MINUTE * n for n in range(-10 * 1440, 10 * 1440)]
    walls = [instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for instant in instants]
    assert walls[14400] - walls[14399] != MINUTE
    furthest, seen = walls[0], []
    for instant, wall in zip(instants, walls, strict=True):
        reached = []
        while furthest < wall:
            furthest += MINUTE
            reached.append(furthest)
        seen.append((instant, wall, reached))
    return seen


def some(*values):
    return st.none() | st.sets(st.sampled_from(values), min_size=1)


@pytest.mark.long
@pytest.mark.parametrize(("zone", "change"), CHANGES)
@seed(1)
@settings(max_examples=25, deadline=None, database=None)
@given(
    minutes=some(0, 1, 15, 30, 45, 59),
    hours=some(0, 1, 2, 3, 12, 23),
    weekdays=some(*range(7)),
    offsets=st.lists(st.integers(-3 * 3600, 3 * 3600) | st.integers(-2 * 86400, 2 * 86400), max_size=10),
)
def test_searches_agree_with_watching_the_clock_minute_by_minute(zone, change, minutes, hours, weekdays, offsets):
    def matches(wall):
        pairs = ((wall.minute, minutes), (wall.hour, hours), (wall.isoweekday() % 7, weekdays))
        return all(allowed is None or value in allowed for value, allowed in pairs)

    runs = [
        instant
        for instant, wall, reached in watch_the_clock(zone, change)
        if any(map(matches, [wall] if hours is None else reached))
    ]
    fields = (minutes, hours, None, None, weekdays)
    schedule = parse(" ".join(",".join(map(str, field)) if field else "*" for field in fields), zone)
    for offset in [-3600, -1800, -1, 0, 1, 1800, 3600, *offsets]:
        now = at(change) + timedelta(seconds=offset)
        assert schedule.next(now) == next(run for run in runs if run > now)
        assert schedule.previous(now) == next(run for run in reversed(runs) if run < now)
