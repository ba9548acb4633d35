import random
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from dateutil.rrule import rrulestr

from onceper.schedule import SpecError, parse

from .walking import runs, walk

START = "DTSTART;TZID=America/New_York:20260105T090000"
CLEAN = f"{START}\nRRULE:FREQ=WEEKLY;COUNT=4;BYDAY=MO,TH\nEXDATE;TZID=America/New_York:20260108T090000"


def rule(parts, start="20260105T090000", zone="America/New_York"):
    return parse(f"DTSTART;TZID={zone}:{start}\nRRULE:{parts}")


def test_count_includes_what_exdate_takes_out_and_then_the_rule_is_over():
    schedule = parse(CLEAN)
    assert str(schedule) == CLEAN
    assert runs(schedule, "2020-01-01", 9) == ["2026-01-05 09:00", "2026-01-12 09:00", "2026-01-15 09:00"]
    assert schedule.previous(datetime.max.replace(tzinfo=UTC)) == datetime(2026, 1, 15, 14, tzinfo=UTC)
    assert schedule.previous(datetime(2026, 1, 5, 14, tzinfo=UTC)) is None


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.lower(),
        "\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n",
        "\n\n" + CLEAN.replace("\n", "  \n\n\t\n"),
        "    " + CLEAN.replace("\n", "\n    "),
        CLEAN.replace("\n", " "),
        CLEAN.replace("WEEKLY", "WEE\r\n KLY").replace("New_", "New\r\n\t_"),
        CLEAN.replace(",", ", ").replace(";", "; ").replace("TH\n", "TH;\n"),
        CLEAN.replace("America/New_York", '"America/New_York";VALUE=DATE-TIME'),
        CLEAN.replace("RRULE:", "").replace("MO,TH", "TH,MO,TH;INTERVAL=1;WKST=MO"),
        "\n".join(reversed(CLEAN.split("\n"))),
        "TZ=America/New_York " + CLEAN.replace(";TZID=America/New_York", ""),
    ],
)
def test_a_rule_is_read_as_people_type_it(text):
    assert str(parse(text, "Asia/Tokyo")) == CLEAN


@pytest.mark.parametrize(
    ("start", "zone", "first"),
    [
        (START, "America/New_York", "2026-01-05 09:00"),
        ("DTSTART:20260105T090000Z", "UTC", "2026-01-05 09:00"),
        ("DTSTART:20260105T090000", "Asia/Tokyo", "2026-01-05 09:00"),
        ("DTSTART;VALUE=DATE:20260105", "Asia/Tokyo", "2026-01-05 00:00"),
    ],
)
def test_the_zone_is_that_of_dtstart_else_the_given_one(start, zone, first):
    schedule = parse(f"{start}\nRRULE:FREQ=DAILY", "Asia/Tokyo")
    assert (schedule.zone.key, schedule.local, runs(schedule, "2020-01-01", 1)) == (zone, False, [first])


def test_a_rule_without_a_zone_takes_one_later():
    text = "DTSTART:20260105T090000\nRRULE:FREQ=DAILY;UNTIL=20260107T000000Z"
    assert parse(text).local
    assert parse(parse(text), "Asia/Tokyo") == parse(text, "Asia/Tokyo")


def test_in_zone_moves_the_end_and_the_exceptions_with_the_runs():
    schedule = rule("FREQ=DAILY;UNTIL=20260107T140000Z\nEXDATE:20260106T140000Z")
    moved = schedule.in_zone("America/Los_Angeles")
    assert (schedule.zone.key, moved.zone.key) == ("America/New_York", "America/Los_Angeles")
    assert runs(moved, "2020-01-01", 9) == runs(schedule, "2020-01-01", 9) == ["2026-01-05 09:00", "2026-01-07 09:00"]


@pytest.mark.parametrize(
    ("ending", "days"),
    [
        ("UNTIL=20260107T140000Z", "05 06 07"),
        ("UNTIL=20260107T135959Z", "05 06"),
        ("UNTIL=20260107T090000", "05 06 07"),
        ("UNTIL=20260107", "05 06 07"),
        ("UNTIL=99991231T235959Z", "05 06 07 08 09"),
        ("COUNT=4\nEXDATE:20260105T140000Z,20260108T090000", "06 07"),
        ("COUNT=4\nEXDATE;VALUE=DATE:20260106\nEXDATE;TZID=Europe/Paris:20260107T150000", "05 08"),
    ],
)
def test_until_and_exdate_take_an_instant_a_clock_time_or_a_day(ending, days):
    assert runs(rule(f"FREQ=DAILY;{ending}"), "2020-01-01", 5, "%d") == days.split()


@pytest.mark.parametrize(
    ("start", "parts", "expected"),
    [
        ("20260307T023000", "FREQ=DAILY", "02:30-0500 03:00-0400 02:30-0400"),
        ("20260308T020000", "FREQ=DAILY;BYHOUR=2,3;BYMINUTE=0,30", "03:00-0400 03:30-0400 02:00-0400"),
        ("20261031T013000", "FREQ=DAILY", "01:30-0400 01:30-0400 01:30-0500"),
        ("20260308T013000", "FREQ=HOURLY", "01:30-0500 03:30-0400 04:30-0400"),
        ("20260308T003000", "FREQ=HOURLY;INTERVAL=2", "00:30-0500 03:00-0400 04:30-0400"),
        ("20261101T003000", "FREQ=HOURLY", "00:30-0400 01:30-0400 01:30-0500"),
        ("20261101T003000", "FREQ=HOURLY;BYHOUR=0,1,2", "00:30-0400 01:30-0400 02:30-0500"),
        ("20261101T013000", "FREQ=MINUTELY;INTERVAL=30;COUNT=2", "01:30-0400 01:00-0500"),
    ],
)
def test_clock_changes_follow_the_rule_of_cron_specs(start, parts, expected):
    assert runs(rule(parts, start), "2020-01-01", 3, "%H:%M%z") == expected.split()


def test_dates_that_do_not_exist_are_skipped():
    assert runs(rule("FREQ=MONTHLY", "20260131"), "2020-01-01", 3, "%m-%d") == ["01-31", "03-31", "05-31"]
    assert runs(rule("FREQ=YEARLY", "20960229"), "2020-01-01", 2, "%Y") == ["2096", "2104"]


def test_a_week_number_without_a_day_takes_the_weekday_of_dtstart():
    assert runs(rule("FREQ=YEARLY;BYWEEKNO=20"), "2020-01-01", 2, "%G-W%V-%u") == ["2026-W20-1", "2027-W20-1"]


def test_a_run_half_a_billion_runs_after_dtstart_is_found_without_counting_them():
    start, step = datetime(1970, 1, 1, tzinfo=UTC), timedelta(minutes=7)
    run = start + 550_000_000 * step
    schedule = rule("FREQ=MINUTELY;INTERVAL=7", "19700101T000000", "UTC")
    assert (schedule.previous(run), schedule.next(run)) == (run - step, run + step)


def random_parts(rng):
    def some(name, values, chance=0.35):
        return [f"{name}={','.join(map(str, rng.sample(values, rng.randint(2, 3))))}"] * (rng.random() < chance)

    freq = rng.choice(["MINUTELY", "HOURLY", "DAILY", "WEEKLY", "WEEKLY", "MONTHLY", "MONTHLY", "YEARLY", "YEARLY"])
    intervals = {"MINUTELY": [11, 97, 1441], "HOURLY": [1, 5, 25], "DAILY": [1, 2, 10]}.get(freq, [1, 2, 5])
    days = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
    parts = [f"FREQ={freq}", f"INTERVAL={rng.choice(intervals)}", f"WKST={rng.choice(days)}"]
    parts += some("BYHOUR", range(24)) + some("BYMINUTE", range(60), 0.35 * (freq != "MINUTELY"))
    if freq == "YEARLY" and rng.random() < 0.5:
        parts += some("BYWEEKNO", [1, 2, 20, -1, -2], 0.7) or some("BYYEARDAY", [1, 60, 366, -1, -366], 1)
        return parts + some("BYDAY", days, 1)
    parts += some("BYMONTH", range(1, 13))
    if freq in ("MONTHLY", "YEARLY") and rng.random() < 0.3:
        return parts + some("BYDAY", ["1MO", "2TU", "5WE", "-1FR", "-2SU"], 1)
    parts += some("BYDAY", days, 0.5) + some("BYMONTHDAY", [1, 13, 28, 31, -1, -30], 0.3 * (freq != "WEEKLY"))
    return parts + (some("BYSETPOS", [1, -1, 2, -2, 5], 0.5) if len(parts) > 3 and freq != "MINUTELY" else [])


def test_random_rules_agree_with_dateutil():
    rng, compared = random.Random(1), 0
    for _ in range(300):
        parts = ";".join(random_parts(rng))
        start = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(10**8))
        text = f"DTSTART:{start:%Y%m%dT%H%M%S}Z\nRRULE:{parts}"
        try:
            schedule = parse(text)
        except SpecError as error:
            # dateutil cannot confirm this in any useful time, but only a place past the set's end explains it.
            assert "never fire" in error.reason and "BYSETPOS" in parts, text
            continue
        # dateutil cuts the first week at DTSTART before it applies BYSETPOS.
        after = start + timedelta(days=7) if "WEEKLY" in parts and "BYSETPOS" in parts else start - timedelta(seconds=1)
        expected = list(islice(rrulestr(text).xafter(after), 15))
        assert walk(schedule, after.isoformat(), 15) == expected, text
        compared += 1
    assert compared > 280


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("FREQ=DAILY", "DTSTART is missing"),
        (START, "one RRULE line, found 0"),
        (f"{CLEAN}\nRRULE:FREQ=DAILY", "one RRULE line, found 2"),
        (f"{CLEAN}\nEXRULE:FREQ=DAILY", "'EXRULE' is not supported"),
        (f"{CLEAN}\nRDATE:20260230", "RDATE: '20260230' is not a real date"),
        (f"{START}\nRDATE:20260106\nEXDATE:20260105,20260106", "EXDATE takes out every run"),
        ('DTSTART;TZID="(UTC+01:00) Bern":20260105T090000 RRULE:FREQ=DAILY', "BERN' is unknown"),
        (f"BEGIN:VEVENT\n{CLEAN}\nEND:VEVENT", "'BEGIN' is not supported"),
        (f"TZ=Asia/Tokyo {CLEAN}", "leave out the prefix"),
        (CLEAN.replace("New_York", "New_Yrok"), "did you mean 'America/New_York'"),
        (CLEAN.replace("20260105T090000", "20260105T090000Z"), "ends in Z"),
        (CLEAN.replace("20260105", "20260230"), "DTSTART: '20260230T090000' is not a real date"),
        (CLEAN.replace("20260105", "00010101"), "out of range 2-9998"),
        (CLEAN.replace("EXDATE;", "EXDATE;VALUE=PERIOD;"), "'VALUE=PERIOD' is not expected"),
        pytest.param(CLEAN + ",20260101" * 1000, "the limit is 1,000", id="exdates"),
        pytest.param(CLEAN + " " * 100_000, "is 100,000", id="length"),
    ],
)
def test_bad_lines_are_refused_with_the_cause(text, cause):
    with pytest.raises(SpecError, match=re.escape(cause)):
        parse(text, "UTC")


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ("COUNT=3", "FREQ: expected one of"),
        ("FREQ=SECONDLY", "SECONDLY is refused"),
        ("FREQ=MINUTELY;BYSECOND=0,30", "once a minute at most"),
        ("FREQ=MONTHLY;INTERVAL=0;BYHOUR=0;BYDAY=MO;BYMONTHDAY=1;UNTIL=20261231T200000Z", "INTERVAL: '0'"),
        ("FREQ=DAILY;COUNT=10001", "COUNT: '10001' is not a whole number in 1-10000"),
        ("FREQ=DAILY;COUNT=2;UNTIL=20270101", "COUNT and UNTIL"),
        ("FREQ=DAILY;FREQ=WEEKLY", "FREQ is given twice"),
        ("FREQ=DAILY;INTERVALL=2", "did you mean INTERVAL"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "BYMONTHDAY: '0'"),
        ("FREQ=YEARLY;BYDAY=60MO", "BYDAY: '60'"),
        ("FREQ=WEEKLY;BYDAY=MON", "BYDAY: 'MON'"),
        ("FREQ=WEEKLY;BYDAY=2MO", "needs FREQ=MONTHLY"),
        ("FREQ=WEEKLY;BYMONTHDAY=1", "cannot be used with FREQ=WEEKLY"),
        ("FREQ=WEEKLY;WKST=1", "WKST: '1'"),
        ("FREQ=MONTHLY;BYSETPOS=1", "needs another BY part"),
        ("FREQ=MINUTELY;BYMONTH=2;BYMONTHDAY=30", "never fire"),
        ("FREQ=MINUTELY;BYDAY=MO;BYSETPOS=2", "never fire"),
        ("FREQ=HOURLY;INTERVAL=2;BYHOUR=10", "never fire"),
        ("FREQ=DAILY;INTERVAL=7;BYDAY=TU", "never fire"),
        ("FREQ=YEARLY;INTERVAL=4;BYMONTH=2;BYMONTHDAY=29", "never fire"),
        ("FREQ=DAILY;UNTIL=20260104", "UNTIL is before the first run"),
        ("FREQ=DAILY;COUNT=1\nEXDATE:20260105", "EXDATE takes out every run"),
    ],
)
def test_bad_parts_are_refused_with_the_cause(parts, cause):
    with pytest.raises(SpecError, match=re.escape(cause)):
        rule(parts)


def test_schedules_need_the_standard_library_alone():
    code = f"""
import sys
before = set(sys.modules)
from onceper.schedule import parse
parse("0 9 * * MON", "UTC"), parse({CLEAN!r})
print(*{{name.split(".")[0] for name in set(sys.modules) - before if name[0] != "_"}} - sys.stdlib_module_names)
"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) - {"tzdata"} == {"onceper"}
