import threading
from collections import Counter
from http import HTTPMethod, HTTPStatus
from uuid import UUID

import pytest

from onceper import App, BuildError, InvalidInput, NotFound, Period, Permanent, Refused, Run
from onceper.testing import run_until, wait
from tests.support import at, until


class Digest:
    """A weekly job whose customers, and whose failures, a test can change."""

    def __init__(self, app, spec="0 8 * * MON", got=None, **options):
        self.customers, self.broken, self.got = ["ada", "bob"], set(), Counter() if got is None else got

        @app.job
        def digest(customer: str, run: Run):
            if customer in self.broken:
                raise Permanent
            self.got[customer, str(run.period)] += 1

        @app.fan_out(digest, spec, **{"period": "week", "name": "customers"} | options)
        def customers(period: Period):
            yield from self.customers

    def weeks(self):
        return sorted(int(period[-2:]) for customer, period in self.got.elements() if customer == "ada")


def test_each_subject_gets_one_job_for_each_period(app):
    digest = Digest(app)
    digest.customers += ["ada"]
    run_until(app, "2026-10-27T00:00Z")
    assert digest.got == {(customer, f"2026-W{week}"): 1 for customer in ("ada", "bob") for week in (43, 44)}
    record = app.jobs.get("digest:ada:2026-W44")
    assert (record.subject, record.period, record.tick) == ("ada", "2026-W44", at("2026-10-26T08:00+01:00"))
    assert (record.zone, record.local_tick.isoformat()) == ("Europe/Paris", "2026-10-26T08:00:00+01:00")
    assert [r.key for r in app.jobs.list(subject="bob")] == ["digest:bob:2026-W44", "digest:bob:2026-W43"]
    assert len(app.jobs.list(name="digest", period="2026-w43")) == 2


def test_a_handler_that_declares_no_type_gets_each_subject_as_text_or_a_number(app):
    seen = []
    subjects = [UUID(int=1), HTTPMethod.GET, HTTPStatus.OK, "ada", 7]
    app.fan_out(app.job(lambda subject: seen.append(subject), name="greet"), "@daily", period="day", name="everyone")(
        lambda period: subjects
    )
    run_until(app, "2026-10-19T12:00Z")
    assert {(type(one), one) for one in seen} == {
        (str, "00000000-0000-0000-0000-000000000001"),
        (str, "GET"),
        (int, 200),
        (str, "ada"),
        (int, 7),
    }
    assert app.status().healthy


@pytest.mark.parametrize("subjects", [[1, 2], [UUID(int=1)], ["a:b", "a%3Ab", "é 🎉"]], ids=["int", "uuid", "str"])
def test_subjects_keep_their_type_and_may_come_from_an_async_generator(app, subjects):
    seen = []

    def greet(subject):
        seen.append(subject)

    greet.__annotations__["subject"] = type(subjects[0])

    @app.fan_out(app.job(greet), "@daily", period="day")
    async def everyone(period: Period):
        for subject in subjects:
            yield subject

    run_until(app, "2026-10-19T01:00+02:00")
    assert sorted(seen) == sorted(subjects)
    assert app.replay("greet", "2026-10-19", again="twice") == len(subjects)


def test_a_bad_subject_fails_the_fan_out_after_the_others_are_queued(app):
    digest = Digest(app)
    digest.customers = [None, "ada", "", 7, "bob"]
    run_until(app, "2026-10-20T00:00Z")
    record = app.jobs.get("customers:2026-W43")
    assert (len(digest.got), record.state, record.error_class) == (2, "failed", "bad_subject")
    assert "3 of the subjects" in record.error


def test_a_fan_out_that_raises_halfway_runs_again_and_doubles_nobody(app):
    seen = []

    @app.fan_out(app.job(lambda n: seen.append(n), name="greet"), "0 8 * * MON", period="week")
    def everyone(period: Period, run: Run):
        yield from range(100)
        if run.attempt == 1:
            raise OSError
        yield from range(100, 200)

    run_until(app, "2026-10-20T00:00Z")
    assert sorted(seen) == list(range(200))


@pytest.mark.parametrize(("catch_up", "weeks"), [("none", []), ("latest", [45]), ("all", [43, 44, 45])])
def test_downtime_is_made_up_as_catch_up_says_and_the_rest_is_visible(app, virtual, catch_up, weeks):
    digest = Digest(app, catch_up=catch_up)
    wait(app)
    virtual.set("2026-11-04T00:00Z")
    wait(app)
    missed = {record.period for record in app.jobs.list(name="customers", state="skipped")}
    assert (digest.weeks(), missed) == (weeks, {f"2026-W{week}" for week in (43, 44, 45) if week not in weeks})


def test_nothing_is_owed_from_before_the_fan_out_existed(app, virtual):
    virtual.set("2026-10-19T08:00:01+02:00")
    digest = Digest(app)
    run_until(app, "2026-10-25T00:00Z")
    assert (digest.weeks(), app.jobs.counts()) == ([], {})


@pytest.mark.parametrize(("old", "new"), [("MON", "FRI"), ("FRI", "MON")])
def test_editing_the_spec_in_mid_week_neither_skips_nor_repeats_a_period(make_app, old, new):
    before, after = make_app(), make_app()
    digest = Digest(before, f"0 8 * * {old}")
    run_until(before, "2026-10-21T00:00Z")
    Digest(after, f"0 8 * * {new}", digest.got)
    run_until(after, "2026-11-01T00:00Z")
    assert digest.weeks() == [43, 44]


def test_replay_queues_what_is_missing_or_failed_and_nothing_else(app):
    digest = Digest(app)
    digest.broken = {"bob"}
    run_until(app, "2026-10-20T00:00Z")
    digest.broken, digest.customers = set(), ["ada", "bob", "cy", "di"]
    assert app.replay("digest", "2026-W43", "cy") == 1
    assert [app.replay("digest", "2026-W43") for _ in range(2)] == [2, 0]
    wait(app)
    assert digest.got == {(customer, "2026-W43"): 1 for customer in digest.customers}


def test_again_sends_a_second_time_once_for_each_label(app):
    digest = Digest(app)
    run_until(app, "2026-10-20T00:00Z")
    digest.customers += ["cy"]
    app.replay("digest", "2026-W43", "cy")
    assert [app.replay("digest", "2026-W43", again="incident-42") for _ in range(2)] == [2, 0]
    wait(app)
    assert digest.got == {("ada", "2026-W43"): 2, ("bob", "2026-W43"): 2, ("cy", "2026-W43"): 1}
    assert app.jobs.get("digest:ada:2026-W43:again:incident-42").again == "incident-42"


def test_replays_at_the_same_moment_queue_each_job_once(make_app, virtual):
    virtual.set("2026-10-20T00:00Z")
    apps, queued = [make_app() for _ in range(3)], []
    for app in apps:
        Digest(app).customers = [f"customer-{n}" for n in range(500)]
        threading.Thread(target=lambda app=app: queued.append(app.replay("digest", "2026-W43"))).start()
    until(lambda: len(queued) == 3)
    assert (sum(queued), apps[0].jobs.counts()) == (500, {"queued": 500})


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (("digest", "2026-W43"), Refused, "has not come: it is at 2026-10-19T06:00:00Z"),
        (("digest", "2026-09"), InvalidInput, "goes by week"),
        (("digest", "last week"), ValueError, "2026-W43"),
        (("digets", "2026-W42"), NotFound, "did you mean 'digest'"),
        (("digest", "2026-W42", "nobody"), NotFound, "does not list it"),
    ],
)
def test_replay_refuses_what_it_cannot_do(app, arguments, error, cause):
    Digest(app)
    with pytest.raises(error, match=cause):
        app.replay(*arguments)
    assert not app.jobs.counts()


@pytest.mark.parametrize(
    ("zone", "spec", "options", "cause"),
    [
        ("UTC", "0 8 * * MON,THU", {}, "fires twice in 2024-W01"),
        ("UTC", "0 8 * * MON", {"period": "month"}, "fires twice in 2024-01"),
        ("UTC", "0 8 * * MON", {"period": "weekly"}, "period must be one of"),
        (None, "0 8 * * MON", {}, "business zone"),
        (None, "@every 168h", {}, "business zone"),
    ],
)
def test_a_fan_out_that_could_not_be_once_a_period_is_a_build_error(zone, spec, options, cause):
    app = App(zone=zone)
    Digest(app, spec, **options)
    with pytest.raises(BuildError, match=cause):
        app.build()


def rrule(first_day, rule):
    return f"DTSTART:2027{first_day}T060000\nRRULE:{rule}"


@pytest.mark.parametrize(
    ("spec", "period", "cause"),
    [
        ("0 6 31 * *", "month", "February has no 31st day"),
        ("0 6 29 * *", "month", "February has no 29th day in most years"),
        ("0 6 29 2 *", "year", "February has no 29th"),
        ("0 6 31 */3 *", "quarter", "April has no 31st"),
        ("0 6 15,30 * *", "day", "February has no 30th"),
        ("0 6 30-31 * *", "day", "February has no 30th"),
        ("crontab 0 6 30 * */1", "month", "February has no 30th"),
        (rrule("0131", "FREQ=MONTHLY"), "month", "February has no 31st"),
        (rrule("0131", "FREQ=MONTHLY;INTERVAL=2"), "month", "September has no 31st"),
        (rrule("0101", "FREQ=YEARLY;BYMONTH=3,6,9,12;BYMONTHDAY=31"), "quarter", "June has no 31st"),
        (rrule("0101", "FREQ=DAILY;BYMONTHDAY=30"), "month", "February has no 30th"),
        (rrule("0101", "FREQ=MONTHLY;BYMONTHDAY=-31"), "month", "February has no 31st day from its end"),
    ],
)
def test_a_day_that_a_listed_month_lacks_is_a_build_error_that_offers_the_last_day(spec, period, cause):
    app = App(zone="UTC")
    Digest(app, spec, period=period)
    with pytest.raises(BuildError, match=f"{cause}.* write L, .*BYMONTHDAY=-1"):
        app.build()


@pytest.mark.parametrize(
    ("spec", "period"),
    [
        ("0 6 L * *", "month"),
        ("0 6 28 * *", "month"),
        ("0 6 31,L * *", "month"),
        ("0 6 30 3,6,9,12 *", "quarter"),
        ("0 6 31 12 *", "year"),
        ("0 6 * * MON-FRI", "day"),
        ("0 6 */2 * *", "day"),
        ("0 6 25-31 * *", "day"),
        ("0 6 * * MON#5", "month"),
        ("monthly on 31 at 06:00", "month"),
        (rrule("0131", "FREQ=MONTHLY;INTERVAL=6"), "month"),
        (rrule("0131", "FREQ=MONTHLY;BYMONTHDAY=-1"), "month"),
        (rrule("0130", "FREQ=MONTHLY;BYMONTHDAY=28,29,30;BYSETPOS=-1"), "month"),
        (rrule("0131", "FREQ=WEEKLY"), "week"),
    ],
)
def test_other_gaps_in_a_fan_outs_spec_are_allowed(spec, period):
    app = App(zone="UTC")
    Digest(app, spec, period=period)
    app.build()
