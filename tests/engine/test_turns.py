"""Subjects and priorities: whose job starts next, and which may not start yet."""

import threading
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from uuid import UUID

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from onceper import BuildError, InvalidInput, Permanent, Retry, Run, Unknown
from onceper.engine.worker.rotation import Rotation
from onceper.model.payloads import Json
from onceper.testing import run_until, wait
from tests.support import connect, until


@dataclass
class Event:
    customer: str
    number: int = 0


def recording(app, errors=None, name="work", **options):
    """A job that notes each event that it has handled. `errors` says what the next runs of an event raise."""
    ran = []

    def work(event: Event, run: Run):
        assert run.subject == (event.customer or None)
        if pending := (errors or {}).get((event.customer, event.number)):
            raise pending.pop(0)
        ran.append((event.customer, event.number))

    job = app.job(work, name=name, subject=lambda event: event.customer or None, **options)
    return job, ran


def events(customer, count):
    return [Event(customer, number) for number in range(count)]


def why_waiting(app, **where):
    return Counter(app.ops.why_waiting(app.jobs.list(state="queued", **where)).values())


def test_subjects_take_turns_and_one_alone_gets_every_slot(make_app):
    job, ran = recording(app := make_app(concurrency=1))
    for customer, count in [("big", 50), ("ada", 2), ("cy", 1)]:
        for event in events(customer, count):
            job.enqueue(event)
    wait(app)
    assert [customer for customer, _ in ran[:6]] == ["ada", "big", "cy", "ada", "big", "big"]

    together = threading.Barrier(8)
    app = make_app(concurrency=8)
    app.job(lambda payload: together.wait(20), name="meet").enqueue_many(range(8), subject="big")
    wait(app)
    assert app.jobs.counts("meet") == {"done": 8}


def test_more_subjects_than_one_read_holds_are_all_served_before_any_has_a_third_turn(make_app):
    job, ran = recording(app := make_app(concurrency=1))
    job.enqueue_many([*events("big", 20), *(Event(f"c{number}") for number in range(150))])
    wait(app)
    assert len(ran) == 170 and [customer for customer, _ in ran[:151]].count("big") <= 2


def test_jobs_with_and_without_a_subject_do_not_starve_each_other(make_app):
    job, ran = recording(app := make_app(concurrency=1))
    job.enqueue_many([*events("", 20), *events("ada", 20)])
    wait(app)
    assert Counter(customer for customer, _ in ran[:10]) == {"": 5, "ada": 5}


@pytest.mark.parametrize("customer", ["", "ada"])
@pytest.mark.parametrize("limit", [{}, {"concurrency": 1}])
def test_priority_orders_jobs_and_is_kept_through_a_retry(make_app, virtual, customer, limit):
    app = make_app(concurrency=5 if limit else 1)
    job, ran = recording(app, {(customer, 100): [Retry(after="1m")]}, priority=1, **limit)
    for priority in (0, None, -100, 100, 7):
        job.enqueue(Event(customer, 1 if priority is None else priority), priority=priority)
    job.enqueue(Event(customer, 50), priority=50, delay="30s")
    job.enqueue(Event(customer, 2), priority=2, delay="20s")
    wait(app)
    virtual.advance("1m")
    wait(app)
    assert [number for _, number in ran] == [7, 1, 0, -100, 100, 50, 2]


def test_priority_does_not_take_another_subjects_turn(make_app):
    job, ran = recording(app := make_app(concurrency=1))
    job.enqueue_many(events("ada", 5), priority=100)
    job.enqueue(Event("bo"), priority=-100)
    wait(app)
    assert ran[1] == ("bo", 0)


def test_a_subject_comes_from_the_payload_in_any_form_or_from_the_caller(app):
    job, _ = recording(app)
    keys = [
        job.enqueue({"customer": "ada"}).key,
        app.ops.enqueue("work", Json('{"customer": "bo"}'), None, None, None, "support").key,
        job.enqueue(Event("ada"), subject=7).key,
        job.enqueue(Event("ada"), subject=UUID(int=1)).key,
        app.rules.run_now(app.rules.create(job, Event("cy"), "@daily")).key,
    ]
    assert [app.jobs.get(key).subject for key in keys] == ["ada", "bo", "7", str(UUID(int=1)), "cy"]
    assert job.enqueue(Event("ada"), key="one").created and not job.enqueue(Event("bo"), key="one").created
    assert len(app.jobs.list(subject="ada")) == 2


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, {"priority": 101}, "from -100 to 100"),
        ({}, {"priority": True}, "from -100 to 100"),
        ({}, {"subject": 1.5}, "a str, an int or a UUID"),
        ({}, {"subject": "a\nb"}, "control character"),
        ({"subject": lambda payload: payload.customer}, {}, "subject= of work raised AttributeError"),
        ({"ordered": True}, {}, "needs a subject"),
        ({"ordered": True}, {"subject": "a", "priority": 1}, "is ordered"),
        ({"ordered": True}, {"subject": "a", "delay": "1s"}, "is ordered"),
    ],
)
def test_what_cannot_be_placed_is_refused_and_nothing_is_written(app, options, given, message):
    job = app.job(lambda payload: None, name="work", **options)
    for enqueue in (lambda: job.enqueue(1, **given), lambda: job.enqueue_many([1, 2], **given)):
        with pytest.raises(InvalidInput, match=message):
            enqueue()
    assert not app.jobs.counts()


@pytest.mark.parametrize("options", [{"ordered": True, "priority": 1}, {"subject": "acme"}, {"subject_rate": "fast"}])
def test_options_that_make_no_sense_fail_the_build(app, options):
    app.job(lambda payload: None, name="work", **options)
    with pytest.raises(BuildError, match=list(options)[-1]):
        app.build()


@pytest.mark.parametrize("name", ["work", None])
def test_a_paused_subject_waits_without_an_alarm_and_holds_nobody_back(app, virtual, name):
    job, ran = recording(app)
    job.enqueue_many([*events("acme", 1500), *events("ada", 2)])
    for _ in range(2):
        app.pause(name, subject="acme", by="support")
    wait(app)
    job.enqueue(Event("acme", -1), delay="1m")
    run_until(app, "2026-10-18T13:00+02:00")
    status = app.status()
    assert sorted(ran) == [("ada", 0), ("ada", 1)] and status.healthy
    assert [(pause.name, pause.subject, pause.by) for pause in status.subject_pauses] == [(name, "acme", "support")]
    assert why_waiting(app) == {"its subject is paused": 1501}

    app.resume(name)
    wait(app)
    assert len(ran) == 2
    for _ in range(2):
        app.resume(name, subject="acme")
    wait(app)
    assert len(ran) == len(set(ran)) == 1503


def test_a_subjects_pause_follows_its_fan_outs_job_to_a_new_name(make_app):
    def billing(name):
        app = make_app()
        job = app.job(lambda customer: billed.append(customer), name=name)
        app.fan_out(job, "0 6 1 * *", period="month", name="customers")(lambda period: [1, 2])
        return app

    billed = []
    wait(old := billing("bill"))
    old.pause("bill", subject=2)
    with pytest.raises(InvalidInput, match="name its job, bill"):
        old.pause("customers", subject=2)
    run_until(billing("charge"), "2026-11-02T00:00Z")
    assert billed == [1]


def test_each_subject_has_a_rate_of_its_own(app, virtual):
    starts = []
    job = app.job(lambda who: starts.append((who, virtual.time())), name="work", subject=str, subject_rate="6/m")
    job.enqueue_many(["ada", "ada", "ada", "bo"])
    began = virtual.time()
    run_until(app, "2026-10-18T12:05+02:00")
    assert sorted((who, round(at - began)) for who, at in starts) == [("ada", 0), ("ada", 10), ("ada", 20), ("bo", 0)]


def test_a_subject_at_its_limit_leaves_the_slots_to_the_others(make_app):
    release, running = threading.Event(), Counter()

    def work(who):
        running[who] += 1
        assert who != "big" or release.wait(30)

    apps = [make_app() for _ in range(2)]
    job, _ = [app.job(work, subject=str, subject_concurrency=2) for app in apps]
    job.enqueue_many(["big"] * 30 + ["ada"] * 30)
    with apps[0], apps[1]:
        until(lambda: apps[0].jobs.counts() == {"done": 30, "running": 2, "queued": 28})
        assert running["big"] == 2
        release.set()
        until(lambda: apps[0].jobs.counts() == {"done": 60})


@pytest.mark.parametrize("wait_for", ["20s", "1h"])
def test_an_ordered_job_that_is_retrying_holds_back_only_its_own_subject(app, wait_for):
    job, ran = recording(app, {("ada", 1): [Retry(after=wait_for)]}, ordered=True)
    job.enqueue_many([*events("ada", 12), *events("bo", 3)], key=lambda event: f"{event.customer}-{event.number}")
    with app:
        wait(app)
        assert sorted(ran) == [("ada", 0), ("bo", 0), ("bo", 1), ("bo", 2)]
        assert why_waiting(app) == {"it is ordered behind work:ada-1": 10}
        assert {one.attempt for one in app.jobs.list(state="queued")} == {0, 1}
        run_until(app, "2026-10-18T12:30+02:00")
        assert "overdue" not in {problem.kind for problem in app.status().problems}
        run_until(app, "2026-10-18T13:30+02:00")
    assert [number for customer, number in ran if customer == "ada"] == list(range(12))


def test_a_final_state_lets_the_next_ordered_job_go_and_doubt_only_after_settle(app, virtual):
    errors = {("ada", 0): [Permanent()], ("ada", 1): [Unknown()], ("ada", 2): [Retry(after="1d")]}
    job, ran = recording(app, errors, ordered=True, settle="1m")
    keys = [job.enqueue(event).key for event in events("ada", 5)]
    run_until(app, "2026-10-18T12:00:59+02:00")
    assert app.jobs.get(keys[2]).attempt == 0
    run_until(app, "2026-10-18T12:01:01+02:00")
    assert (app.jobs.get(keys[2]).attempt, ran) == (1, [])
    app.jobs.cancel(keys[2])
    wait(app)
    app.jobs.retry(keys[0])
    wait(app)
    assert [number for _, number in ran] == [3, 4, 0]


def test_jobs_that_waited_behind_another_run_once_the_name_is_no_longer_ordered(make_app):
    job, _ = recording(old := make_app(), {("ada", 0): [Retry(after="1d")]}, ordered=True)
    job.enqueue_many(events("ada", 3))
    wait(old)
    _, ran = recording(new := make_app())
    wait(new)
    assert sorted(ran) == [("ada", 1), ("ada", 2)]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_an_ordered_job_whose_transaction_is_still_open_holds_nothing_back(app, database):
    job, ran = recording(app, ordered=True)
    wait(app)
    with closing(connect(database)) as slow:
        job.enqueue(Event("ada", 0), connection=slow)
        job.enqueue(Event("ada", 1))
        wait(app)
        slow.commit()
    wait(app)
    assert ran == [("ada", 1), ("ada", 0)]


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(st.integers(1, 200), st.lists(st.integers(1, 90), min_size=1, max_size=30))
def test_a_rotation_never_gives_one_subject_two_turns_more_than_another(count, claims):
    subjects = [f"{number:03}" for number in range(count)]
    rotation = Rotation(lambda after, limit: [one for one in subjects if one > (after or "")][:limit], fresh_for=3)
    turns = Counter(dict.fromkeys(subjects, 0))
    for moment, wanted in enumerate(claims):
        rotation.refresh(wanted, moment)
        turns.update(shares := rotation.share(wanted))
        assert sum(shares.values()) == wanted and max(turns.values()) - min(turns.values()) <= 1
