from collections import Counter

import pytest

from tests.processes.stage import kill, stop
from tests.support import at, until

SUNDAY = "2026-10-18T12:00+02:00"


def one_each(customers):
    return Counter(f"digest:customer-{number}:2026-W43" for number in range(customers))


def test_three_replicas_at_one_tick_send_each_customer_one_request(stage):
    stage.set_time(SUNDAY)
    replicas = stage.workers(3, app="digest", CUSTOMERS="500")
    stage.set_time("2026-10-19T07:59:59.3+02:00")  # early enough for all three to be waiting on the tick
    until(lambda: stage.jobs.counts("digest")["done"] == 500)
    stop(*replicas)

    assert stage.requests() == one_each(500)
    [request] = [r for r in stage.receiver.requests if r.headers["Idempotency-Key"] == "digest:customer-482:2026-W43"]
    assert request.json == {"customer": "customer-482", "week": "2026-W42"}
    assert [(listing.state, listing.attempt) for listing in stage.jobs.list(name="customers")] == [("done", 1)]


def test_a_fan_out_killed_halfway_is_taken_over_and_nobody_is_missed_or_doubled(stage):
    stage.set_time(SUNDAY)
    stage.hold("listing", "digest:customer-0:2026-W43")
    first = stage.worker(app="digest", CUSTOMERS="300", CALL_AT="150")
    stage.set_time("2026-10-19T08:00+02:00")
    stage.arrived("listing", "digest:customer-0:2026-W43")
    kill(first)
    assert 0 < stage.jobs.counts("digest").total() <= 150

    stage.set_time("2026-10-19T08:05+02:00")  # the lookups are due
    second = stage.worker(app="digest", CUSTOMERS="300")
    until(lambda: stage.jobs.counts("digest")["done"] == 300)
    stop(second)

    assert stage.requests() == one_each(300) + Counter(["listing"])
    listing = stage.jobs.get("customers:2026-W43")
    assert (listing.state, listing.attempt) == ("done", 2)


@pytest.mark.parametrize("process_zone", ["Pacific/Kiritimati", "America/Los_Angeles"])
def test_periods_follow_the_business_zone_through_week_53_and_new_year(stage, process_zone):
    stage.set_time("2026-12-26T12:00+01:00")
    worker = stage.worker(app="periods", TZ=process_zone)
    for now, sent in [("2026-12-28T00:31+01:00", 2), ("2027-01-01T00:31+01:00", 5), ("2027-01-04T00:31+01:00", 7)]:
        stage.set_time(now)
        stage.receiver.wait_for(sent)
    stop(worker)

    expected = [  # the key, then the tick and the period's first day in Paris
        ("monday:ada:2026-W53", "2026-12-28T00:30", "2026-12-28"),
        ("monday:ada:2027-W01", "2027-01-04T00:30", "2027-01-04"),
        ("new_year:ada:2027", "2027-01-01T00:30", "2027-01-01"),
        ("new_year_week:ada:2026-W53", "2027-01-01T00:30", "2026-12-28"),
        ("old_year:ada:2026", "2026-12-31T23:30", "2026-01-01"),
        ("sunday:ada:2026-W52", "2026-12-27T23:30", "2026-12-21"),
        ("sunday:ada:2026-W53", "2027-01-03T23:30", "2026-12-28"),
    ]
    assert sorted((r.key, at(r.json["tick"]), at(r.json["start"])) for r in stage.receiver.requests) == [
        (key, at(f"{tick}+01:00"), at(f"{day}T00:00+01:00")) for key, tick, day in expected
    ]
