import subprocess
import sys
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from onceper.schedule import SpecError, get_zone, parse

THURSDAY = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("spec", "runs"),
    [
        ("*/35 * * * *", "2026-01-01T00:35 2026-01-01T01:00 2026-01-01T01:35"),
        ("45/10 * * * *", "2026-01-01T00:45 2026-01-01T00:55 2026-01-01T01:45"),
        ("*/60 */24 * * *", "2026-01-02 2026-01-03"),
        ("30 7 * * 4", "2026-01-01T07:30 2026-01-08T07:30"),
        ("15 10,12 * * 1,7", "2026-01-04T10:15 2026-01-04T12:15 2026-01-05T10:15 2026-01-05T12:15 2026-01-11T10:15"),
        ("0 0 * * sat-Sunday", "2026-01-03 2026-01-04 2026-01-10"),
        ("0 0 * * SUN-SUN", "2026-01-04 2026-01-11"),
        ("0 0 * * 7-1", "2026-01-04 2026-01-05 2026-01-11"),
        ("0 0 * * MON/2", "2026-01-02 2026-01-05 2026-01-07"),
        ("0 0 13 * FRI", "2026-01-02 2026-01-09 2026-01-13 2026-01-16"),
        ("0 0 */10 * MON", "2026-01-05 2026-01-11 2026-01-12"),
        ("0 0 */1 * MON", "2026-01-05 2026-01-12"),
        ("0 0 5 * ?", "2026-01-05 2026-02-05"),
        ("0 0 30 2 MON", "2026-02-02 2026-02-09"),
        ("0 0 31 * *", "2026-01-31 2026-03-31 2026-05-31"),
        ("0 0 15,l * *", "2026-01-15 2026-01-31 2026-02-15 2026-02-28"),
        ("0 0 LW * *", "2026-01-30 2026-02-27 2026-03-31 2026-04-30 2026-05-29"),
        ("0 0 * * 5L", "2026-01-30 2026-02-27 2026-03-27"),
        ("0 0 * * MON#2", "2026-01-12 2026-02-09"),
        ("0 0 * February MON#5", "2044-02-29 2072-02-29 2112-02-29"),
        ("0 0 29 2 *", "2028-02-29 2032-02-29"),
        ("@hourly", "2026-01-01T01:00 2026-01-01T02:00"),
        ("@DAILY", "2026-01-02 2026-01-03"),
        ("@midnight", "2026-01-02 2026-01-03"),
        ("@weekly", "2026-01-04 2026-01-11"),
        ("@monthly", "2026-02-01 2026-03-01"),
        ("@yearly", "2027-01-01 2028-01-01"),
        ("@annually", "2027-01-01 2028-01-01"),
        ("@every 1h30m", "2026-01-01T01:30 2026-01-01T03:00"),
        ("@every 1w", "2026-01-05 2026-01-12"),
        ("@every 1.5s", "2026-01-01T00:00:01.5 2026-01-01T00:00:03"),
        ("TZ=Asia/Kathmandu 0 9 * * *", "2026-01-01T03:15 2026-01-02T03:15"),
        ("\ufeff cron_tz=asia/tokyo\r\n0\t9  * *\u00a0mon \r\n", "2026-01-05 2026-01-12"),
    ],
)
def test_a_spec_runs_at_the_same_times_forward_backward_and_read_back(spec, runs):
    runs = [datetime.fromisoformat(run).replace(tzinfo=UTC) for run in runs.split()]
    schedule = parse(spec, "UTC")
    for each in (schedule, parse(str(schedule))):
        assert each == schedule
        assert [each.next(t) for t in [THURSDAY, *runs[:-1]]] == runs
        assert [each.previous(t) for t in runs[1:]] == runs[:-1]


@pytest.mark.parametrize("spec", ["@daily", "@every 1d"])
def test_a_run_one_microsecond_away_is_found(spec):
    schedule, tiny = parse(spec, "UTC"), timedelta(microseconds=1)
    assert schedule.next(THURSDAY - tiny) == schedule.previous(THURSDAY + tiny) == THURSDAY


@pytest.mark.parametrize("spec", ["* * * * *", "0 12 * * *", "@every 1h"])
@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/Los_Angeles"])
def test_a_search_ends_at_the_ends_of_the_calendar(spec, zone):
    schedule = parse(spec, zone)
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    assert schedule.next(last) is None
    assert schedule.previous(first) is None
    assert schedule.next(first) - first < timedelta(days=1)
    assert last - schedule.previous(last) < timedelta(days=1)


@pytest.mark.parametrize("method", ["next", "previous"])
def test_a_naive_instant_is_refused(method):
    with pytest.raises(ValueError, match="no time zone"):
        getattr(parse("@daily", "UTC"), method)(THURSDAY.replace(tzinfo=None))


def test_the_longest_spec_reads_back_and_a_longer_one_is_refused():
    spec = "10" + ",1" * 495 + " * * * *"
    assert len(spec) == 1000
    assert parse(str(parse(spec, "Europe/Berlin"))) == parse(spec, "Europe/Berlin")
    with pytest.raises(SpecError, match="the limit is 1,000"):
        parse("0" + spec, "UTC")


def test_the_zone_is_the_prefix_then_the_argument_then_the_process(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Almaty")
    given = [("TZ=Asia/Tokyo @daily", "UTC"), ("@daily", "Europe/Oslo"), ("@daily",), ("@every 1h",)]
    assert [(s.zone.key, s.local) for s in (parse(*arguments) for arguments in given)] == [
        ("Asia/Tokyo", False),
        ("Europe/Oslo", False),
        ("Asia/Almaty", True),
        ("UTC", False),
    ]
    assert str(parse("@daily")) == "CRON_TZ=Asia/Almaty @daily"


def test_a_process_zone_without_a_name_is_refused(monkeypatch):
    monkeypatch.setenv("TZ", "XYZ-3")
    with pytest.raises(SpecError, match="has no IANA name"):
        parse("@daily")


def test_a_zone_is_found_in_any_letter_case():
    assert get_zone(" america/NEW_york") is get_zone(ZoneInfo("America/New_York")) is ZoneInfo("America/New_York")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Europe/Berlim", "did you mean 'Europe/Berlin'"),
        ("New York", "did you mean 'America/New_York'"),
        ("GMT+2", "an offset is not a zone"),
        ("localtime", "unknown"),
        ("../zone", "unknown"),
        ("", "use an IANA name"),
        (2, "not int"),
    ],
)
def test_an_unknown_zone_gets_advice(name, advice):
    with pytest.raises(SpecError, match=advice):
        get_zone(name)


def test_tzlocal_is_not_imported_when_a_zone_is_given():
    code = "import sys, onceper.schedule as s; s.parse('@daily', 'UTC'); sys.exit('tzlocal' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
