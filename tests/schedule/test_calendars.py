import calendar
import re
from datetime import UTC, date, datetime, time

import pytest

from onceper.schedule import SpecError, daily, monthly, parse, weekly

from .walking import runs, walk


@pytest.mark.parametrize("every", [{}, {"every": 2}])
@pytest.mark.parametrize("zone", [{}, {"zone": "Asia/Tehran"}])
@pytest.mark.parametrize(
    ("make", "days", "at", "form", "expected"),
    [
        (daily, (), {"at": "09:00"}, "%H:%M", {"09:00"}),
        (weekly, ("MON",), {"at": "09:00"}, "%u %H:%M", {"1 09:00"}),
        (weekly, (["mon", "thu"],), {"at": "17:30"}, "%u %H:%M", {"1 17:30", "4 17:30"}),
        (monthly, (31,), {}, "%H:%M", {"00:00"}),
        (monthly, (31,), {"at": time(9, 0, 5)}, "%H:%M:%S", {"09:00:05"}),
    ],
)
def test_zone_and_every_are_optional_and_need_nothing_more(make, days, at, form, expected, zone, every):
    schedule = make(*days, **at, **zone, **every)
    assert schedule.local == (not zone)
    assert set(runs(schedule, "2026-01-01", 4, form)) == expected


@pytest.mark.parametrize("day", [28, 29, 30, 31, "last"])
def test_a_late_day_never_drifts_or_skips_in_four_years_with_a_leap_year(day):
    months = [(year, month) for year in range(2026, 2030) for month in range(1, 13)]
    expected = [
        f"{y}-{m:02}-{min(31 if day == 'last' else day, calendar.monthrange(y, m)[1])} 09:00" for y, m in months
    ]
    assert runs(monthly(day, at="09:00", zone="Europe/Paris"), "2026-01-01", 48) == expected


@pytest.mark.parametrize(
    ("make", "days", "options", "expected"),
    [
        (daily, (), {"every": 10, "start": "2026-02-20"}, "02-20 03-02 03-12"),
        (weekly, ("mon, thu",), {"every": 2, "start": date(2026, 1, 6)}, "01-08 01-19 01-22"),
        (weekly, ("MON",), {"every": 2, "start": "2026-01-06"}, "01-12 01-26 02-09"),
        (weekly, ("Sat - Sun",), {}, "01-03 01-04 01-10"),
        (weekly, ([0, 1],), {}, "01-04 01-05 01-11"),
        (monthly, (31,), {"every": 3}, "01-31 04-30 07-31"),
        (monthly, (15,), {"every": 2, "start": "2026-01-16"}, "02-15 04-15 06-15"),
        (monthly, ("2nd monday",), {}, "01-12 02-09 03-09"),
        (monthly, ("Last Friday",), {}, "01-30 02-27 03-27"),
        (monthly, ("fifth thu",), {}, "01-29 04-30 07-30"),
        (monthly, (-1,), {}, "01-31 02-28 03-31"),
    ],
)
def test_the_days_that_run(make, days, options, expected):
    assert runs(make(*days, at="09:00", zone="UTC", **options), "2026-01-01", 3, "%m-%d") == expected.split()


def test_every_nth_keeps_its_step_over_new_year_and_whenever_it_is_asked():
    schedule = weekly("MON", zone="UTC", every=2)
    found = walk(schedule, "2026-01-01", 60)
    assert {(run - found[0]).days for run in found} == set(range(0, 14 * 60, 14))
    assert walk(schedule, "2027-01-06", 1)[0] in found


def test_nothing_runs_before_the_start():
    assert daily(zone="UTC", start="2026-01-05").previous(datetime(2026, 1, 5, tzinfo=UTC)) is None


@pytest.mark.parametrize(
    ("schedule", "after", "expected"),
    [
        (daily("02:30"), "2026-03-28", "03-28 02:30+0100, 03-29 03:00+0200, 03-30 02:30+0200"),
        (daily("02:30"), "2026-10-24", "10-24 02:30+0200, 10-25 02:30+0200, 10-26 02:30+0100"),
        (daily("02:30"), "2026-10-25T01:15", "10-26 02:30+0100, 10-27 02:30+0100, 10-28 02:30+0100"),
        (weekly("SUN", "02:30"), "2026-03-20", "03-22 02:30+0100, 03-29 03:00+0200, 04-05 02:30+0200"),
        (monthly("last sun", "02:30"), "2026-09-01", "09-27 02:30+0200, 10-25 02:30+0200, 11-29 02:30+0100"),
    ],
)
def test_a_skipped_time_runs_at_the_jump_and_a_repeated_one_once(schedule, after, expected):
    assert runs(schedule.in_zone("Europe/Paris"), after, 3, "%m-%d %H:%M%z") == expected.split(", ")


def test_a_start_on_the_calendars_last_day_is_refused():
    with pytest.raises(SpecError, match="can never fire"):
        parse("daily at 22:30 from 9999-12-31", "America/New_York")


def test_a_given_zone_fills_in_but_does_not_override():
    assert str(parse(daily("09:00"), "Asia/Tokyo")) == "TZ=Asia/Tokyo daily at 09:00"
    assert str(parse(daily("09:00", zone="UTC"), "Asia/Tokyo")) == "TZ=UTC daily at 09:00"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: daily(every=0), "every: the interval must be a whole number in 1-1000, not 0"),
        (lambda: weekly("MON", every=0), "not 0"),
        (lambda: monthly(1, every=-1), "not -1"),
        (lambda: monthly(1, every=1.5), "not 1.5"),
        (lambda: parse("every 0 days at 09:00", "UTC"), "not 0"),
        (lambda: daily("24:00"), "at: '24:00'"),
        (lambda: daily(time(9, tzinfo=UTC)), "pass the zone as zone="),
        (lambda: daily(start="2026-02-30"), "start: '2026-02-30'"),
        (lambda: daily(zone="Mars"), "zone: 'Mars'"),
        (lambda: weekly([]), "at least one day"),
        (lambda: weekly("mondy"), "did you mean MONDAY"),
        (lambda: weekly("MON#2"), "use monthly"),
        (lambda: monthly(0), "day: 0 is not 1-31"),
        (lambda: monthly(32), "day: 32 is not 1-31"),
        (lambda: monthly("6th monday"), "day: '6th monday'"),
        (lambda: parse("weekly at 09:00", "UTC"), "name the day"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(make, cause):
    with pytest.raises(SpecError, match=re.escape(cause)):
        make()
