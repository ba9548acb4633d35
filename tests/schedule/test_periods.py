from datetime import UTC, datetime, timedelta

import pytest

from onceper.schedule import UNITS, Period

at = datetime.fromisoformat


@pytest.mark.parametrize(
    ("instant", "labels"),
    [
        ("2026-10-19T08:00+02:00", "2026-10-19 2026-W43 2026-10 2026-Q4 2026"),
        ("2026-12-31T22:59Z", "2026-12-31 2026-W53 2026-12 2026-Q4 2026"),
        ("2026-12-31T23:00Z", "2027-01-01 2026-W53 2027-01 2027-Q1 2027"),
        ("2024-12-30T00:00+01:00", "2024-12-30 2025-W01 2024-12 2024-Q4 2024"),
    ],
)
def test_an_instant_is_labelled_by_the_business_zone(instant, labels):
    for unit, label in zip(UNITS, labels.split(), strict=True):
        period = Period.containing(at(instant), unit, "Europe/Berlin")
        assert (str(period), period.unit) == (label, unit)
        assert period.start <= at(instant) < period.end
        assert {period} == {Period.parse(f" {label.lower()}\r\n", "europe/berlin")}


@pytest.mark.parametrize(
    ("zone", "label", "following"),
    [
        ("UTC", "2026-W52", "2026-W53"),
        ("UTC", "2026-W53", "2027-W01"),
        ("UTC", "2025-W52", "2026-W01"),
        ("UTC", "2028-02-28", "2028-02-29"),
        ("UTC", "2026-12", "2027-01"),
        ("UTC", "2026-Q4", "2027-Q1"),
        ("UTC", "2026", "2027"),
        ("Pacific/Apia", "2011-12-29", "2011-12-31"),
    ],
)
def test_periods_follow_one_another_without_a_gap(zone, label, following):
    period, after = Period.parse(label, zone), Period.parse(following, zone)
    assert (period.next, after.previous, period.end) == (after, period, after.start)


@pytest.mark.parametrize(
    ("zone", "label", "start", "end"),
    [
        ("Europe/Berlin", "2026-W43", "2026-10-19T00:00:00+02:00", "2026-10-26T00:00:00+01:00"),
        ("America/Santiago", "2025-09-07", "2025-09-07T01:00:00-03:00", "2025-09-08T00:00:00-03:00"),
        ("America/Havana", "2025-11-02", "2025-11-02T00:00:00-04:00", "2025-11-03T00:00:00-05:00"),
        ("America/St_Johns", "2010-11-07", "2010-11-07T00:00:00-02:30", "2010-11-08T00:00:00-03:30"),
        ("Pacific/Apia", "2011-12-29", "2011-12-29T00:00:00-10:00", "2011-12-31T00:00:00+14:00"),
    ],
)
def test_a_period_holds_every_instant_from_its_start_to_its_end(zone, label, start, end):
    period = Period.parse(label, zone)
    assert (period.start.isoformat(), period.end.isoformat()) == (start, end)
    instant = at(start)
    while instant < at(end):
        assert Period.containing(instant, period.unit, zone) == period
        instant += timedelta(minutes=30)
    assert Period.containing(at(end), period.unit, zone) == period.next


@pytest.mark.parametrize("label", ["", "W43", "2025-W53", "2026-13", "2026-00", "2026-Q5", "2026-02-30", "2011-12-30"])
def test_a_bad_label_is_answered_with_the_forms(label):
    with pytest.raises(ValueError, match=r"is not a period.*2026-W43"):
        Period.parse(label, "Pacific/Apia")


def test_a_naive_instant_or_unknown_unit_is_refused():
    with pytest.raises(ValueError, match="no time zone"):
        Period.containing(at("2026-01-01"), "day", "UTC")
    with pytest.raises(ValueError, match="day, week, month, quarter, year"):
        Period.containing(datetime(2026, 1, 1, tzinfo=UTC), "weekly", "UTC")
