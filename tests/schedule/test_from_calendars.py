"""What calendar programs add to a rule: extra dates, and Windows' names for zones."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from dateutil.rrule import rrulestr
from tzlocal.windows_tz import win_tz

from onceper.schedule import SpecError, parse
from onceper.testing import run_until
from tests.support import at

START = "DTSTART;TZID=Europe/Paris:20260105T090000"
TWO_MONDAYS = f"{START}\nRRULE:FREQ=WEEKLY;COUNT=2"


def runs(spec):
    """All of them, in UTC. The stored form gives the same, in both directions."""
    schedule = parse(str(parse(spec)))
    found = [at("2000-01-01T00:00Z")]
    while run := schedule.next(found[-1]):
        found.append(run)
    assert [schedule.previous(run) for run in found[1:]] == [None, *found[1:-1]]
    return found[1:]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("RDATE:20260107T100000,20260301T100000Z", "01-05T08 01-07T09 01-12T08 03-01T10"),
        ("RDATE;TZID=Asia/Tokyo:20260101T100000", "01-01T01 01-05T08 01-12T08"),
        ("RDATE;VALUE=DATE:20260701", "01-05T08 01-12T08 07-01T07"),
        ("RDATE;VALUE=PERIOD:20260107T100000Z/PT1H", "01-05T08 01-07T10 01-12T08"),
        ("RDATE:20260112T080000Z,20260112T090000", "01-05T08 01-12T08"),
        ("RDATE:20260329T023000", "01-05T08 01-12T08 03-29T01"),
        ("RDATE:20260107,20260108,20260109 EXDATE:20260107,20260108T080000Z", "01-05T08 01-09T08 01-12T08"),
        ("RDATE:20260107\nEXDATE:20260105,20260112", "01-07T08"),
    ],
)
def test_rdate_adds_runs_that_count_does_not_limit(lines, expected):
    assert runs(f"{TWO_MONDAYS}\n{lines}") == [at(f"2026-{run}:00Z") for run in expected.split()]


def test_rdate_agrees_with_dateutil():
    chance = random.Random(1)

    def stamps():
        days = (datetime(2026, 1, 1, 9, tzinfo=UTC) + timedelta(chance.randrange(40)) for _ in range(5))
        return ",".join(f"{day:%Y%m%dT%H%M%SZ}" for day in days)

    for _ in range(50):
        spec = f"DTSTART:20260105T090000Z\nRRULE:FREQ=DAILY;INTERVAL=3;COUNT=8\nRDATE:{stamps()}\nEXDATE:{stamps()}"
        assert runs(spec) == list(rrulestr(spec)), spec


def test_dates_alone_are_a_rule_and_move_with_its_zone():
    schedule = parse(f"{START}\nRDATE:20260107T090000Z")
    assert schedule.describe() == "On 5 January 2026 at 09:00 and 7 January 2026 at 10:00"
    assert runs(str(schedule.in_zone("Asia/Tokyo"))) == [at("2026-01-05T00:00Z"), at("2026-01-07T01:00Z")]
    assert parse(f"{TWO_MONDAYS}\nRDATE:20260107").describe().endswith("2 times, and also on 7 January 2026 at 09:00")


def test_a_date_at_the_calendars_edge_survives_a_change_of_zone():
    moved = parse(f"{TWO_MONDAYS}\nRDATE:99981231T235959Z").in_zone("Asia/Tokyo")
    assert parse(str(moved)) == moved


def test_a_stored_rule_goes_on_to_a_date_after_its_count(app):
    ticks = []
    job = app.job(lambda payload: ticks.append(app.clock.time()), name="job")
    rule = app.rules.create(job, 1, "DTSTART:20261018T110000Z RRULE:FREQ=HOURLY;COUNT=2 RDATE:20261018T150000Z")
    run_until(app, "2026-10-18T18:00Z")
    assert ticks == [at(f"2026-10-18T{hour}:00Z").timestamp() for hour in (11, 12, 15)]
    assert app.rules.get(rule).state == "finished"


@pytest.mark.parametrize(
    "tzid", ["W. Europe Standard Time", '"W. Europe Standard Time"', "W. Europe \r\n Standard Time"]
)
def test_outlooks_zone_is_stored_by_its_iana_name(tzid):
    spec = f"DTSTART;TZID={tzid}:20260323T090000\r\nRRULE:FREQ=WEEKLY;COUNT=3\r\nEXDATE;TZID={tzid}:20260406T090000"
    assert str(parse(spec)).startswith("DTSTART;TZID=Europe/Berlin:")
    assert runs(spec) == [at("2026-03-23T08:00Z"), at("2026-03-30T07:00Z")]


def test_every_windows_name_is_read_and_elsewhere_the_error_gives_its_iana_name():
    for name, iana in win_tz.items():
        assert parse(f"DTSTART;TZID={name}:20260105T090000 RRULE:FREQ=DAILY").zone.key in (iana, name)
    with pytest.raises(SpecError, match="Windows' name for 'Europe/Paris'"):
        parse("@daily", "Romance Standard Time")
