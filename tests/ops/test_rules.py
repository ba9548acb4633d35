import asyncio
import threading
import time
from contextlib import closing, suppress
from datetime import timedelta

import pytest
from pydantic import BaseModel

from onceper import App, InvalidInput, NotFound, Refused, Request, Run, SpecError
from onceper.engine.scheduling.rules import make_due
from onceper.model.ticks import schedule_of
from onceper.schedule import monthly, parse
from onceper.schedule.rrule import recurrence
from onceper.testing import Receiver, run_until, wait
from tests.support import at, connect, sql, until

MONDAY = "2026-10-19T09:00+02:00"


class Template(BaseModel):
    title: str


@pytest.fixture
def made():
    return []


@pytest.fixture
def task(app, made):
    @app.job
    def task(template: Template, run: Run) -> None:
        if template.title == "bad":
            raise RuntimeError("the column is gone")
        made.append((template.title, run.tick, run.rule_id))

    return task


def ticks(made):
    return [tick for _, tick, _ in made]


def weekly_report(app, task, title="report", **options):
    return app.rules.create(task, Template(title=title), "0 9 * * MON", **options)


def test_each_occurrence_runs_once_in_the_rules_own_zone(app, task, made):
    rule = weekly_report(app, task, zone="Asia/Tehran")
    assert rule.next_run_at == at("2026-10-19T09:00+03:30")
    assert parse(rule.schedule) == parse("0 9 * * MON", "Asia/Tehran")
    run_until(app, "2026-10-27T00:00Z")
    assert made == [("report", at(f"2026-10-{day}T09:00+03:30"), rule.id) for day in (19, 26)]
    rule = app.rules.get(rule.id)
    assert (rule.last_outcome, rule.last_run_at, rule.failures) == ("done", made[1][1], 0)
    assert rule.last_job.key == f"task:rule:{rule.id}:2026-10-26T05:30:00Z"


def test_a_rule_never_takes_the_process_zone(make_app):
    app = make_app(zone=None)
    task = app.job(lambda payload: None, name="task")
    for schedule in ("0 9 * * *", monthly(1, at="09:00")):
        with pytest.raises(InvalidInput, match="needs a zone"):
            app.rules.create(task, None, schedule)
    assert app.rules.create(task, None, "CRON_TZ=Asia/Tokyo 0 9 * * *").zone == "Asia/Tokyo"


def test_creating_it_again_with_its_key_changes_nothing(app, task):
    first = weekly_report(app, task, key="user-1")
    assert app.rules.create(task, Template(title="other"), "@daily", key="user-1") == first
    assert app.rules.list() == [first]


def test_deleting_and_creating_it_inside_the_ticks_minute_runs_once(app, task, made):
    first = weekly_report(app, task, key="user-1")
    run_until(app, MONDAY)
    assert app.rules.delete(first.id)
    assert not app.rules.delete(first.id)
    assert weekly_report(app, task, key="user-1").id != first.id
    run_until(app, "2026-10-20T00:00Z")
    assert len(made) == 1
    assert app.jobs.counts("task") == {"done": 1}


def test_monthly_31_keeps_to_the_end_of_each_month_for_four_years(app, task, made):
    app.rules.create(task, Template(title="rent"), monthly(31, at="09:00"))
    run_until(app, "2030-10-18T00:00Z")
    assert len(made) == len({(tick.year, tick.month) for tick in ticks(made)}) == 48
    assert all((tick + timedelta(days=1)).day == 1 for tick in ticks(made))
    assert at("2028-02-29T09:00+01:00") in ticks(made)


@pytest.mark.parametrize(
    ("start", "spec", "expected"),
    [
        ("2026-10-25T01:45+02:00", "30 2 * * *", ["2026-10-25T02:30+02:00"]),
        ("2026-10-25T01:45+02:00", "30 * * * *", ["2026-10-25T02:30+02:00", "2026-10-25T02:30+01:00"]),
        ("2027-03-28T01:45+01:00", "30 2 * * *", ["2027-03-28T03:00+02:00"]),
    ],
)
def test_rules_in_skipped_and_repeated_hours(app, task, made, virtual, start, spec, expected):
    virtual.set(start)
    app.rules.create(task, Template(title="x"), spec)
    run_until(app, at(start) + timedelta(hours=2))
    assert ticks(made) == list(map(at, expected))


def test_a_failing_rule_gets_one_attempt_for_each_occurrence_and_moves_on(app, task):
    rule = weekly_report(app, task, "bad")
    run_until(app, "2026-11-03T00:00Z")
    rule = app.rules.get(rule)
    assert (rule.failures, rule.last_outcome, rule.last_error) == (3, "failed", "RuntimeError: the column is gone")
    assert [job.attempt for job in app.jobs.list()] == [1, 1, 1]
    app.rules.update(rule, payload=Template(title="good"))
    run_until(app, "2026-11-10T00:00Z")
    assert (app.rules.get(rule).failures, app.rules.get(rule).last_error) == (0, None)


def test_among_1000_due_rules_a_raising_and_an_unreadable_one_cost_one_failure_each(app, task, made, database):
    with closing(connect(database)) as connection:
        titles = ["bad", *map(str, range(999))]
        raising, unreadable, *_ = [weekly_report(app, task, title, connection=connection) for title in titles]
        connection.commit()
    sql(database, f"UPDATE onceper_rules SET schedule = '0 0 31 2 *' WHERE id = '{unreadable.id}'")
    run_until(app, "2026-10-20T00:00Z")
    assert sorted(title for title, *_ in made) == sorted(titles[2:])
    failed = {job.rule_id: job.error_class for job in app.jobs.list(state="failed")}
    assert failed == {raising.id: "error", unreadable.id: "bad_rule"}
    [broken] = app.rules.list(state="broken")
    assert "can never fire" in broken.last_error
    with pytest.raises(SpecError):
        app.rules.resume(broken)
    assert app.rules.update(broken, schedule="@daily").state == "active"


def test_resuming_owes_nothing(app, task, made):
    rule = app.rules.pause(weekly_report(app, task))
    assert rule.paused
    assert rule.next_run_at is None
    run_until(app, "2026-10-27T00:00Z")
    assert app.rules.resume(rule).next_run_at == at("2026-11-02T09:00+01:00")
    wait(app)
    assert app.jobs.list() == []


def test_run_now_leaves_the_schedule_where_it_was(app, task, made, virtual):
    rule = weekly_report(app, task)
    keys = {app.rules.run_now(rule).key for _ in range(2)}
    wait(app)
    assert {app.jobs.get(key).state for key in keys} == {"done"}
    assert made == [("report", virtual.now(), rule.id)] * 2
    assert app.rules.get(rule).next_run_at == rule.next_run_at


@pytest.mark.parametrize(("catch_up", "days"), [("latest", [21]), ("all", [19, 20, 21]), ("none", [])])
def test_catching_up_after_downtime(app, task, made, virtual, catch_up, days):
    app.rules.create(task, Template(title="x"), "0 9 * * *", catch_up=catch_up)
    virtual.set("2026-10-21T12:00Z")
    wait(app)
    assert sorted(tick.day for tick in ticks(made)) == days
    gaps = ["since 2026-10-19T07:00:00Z" in job.error for job in app.jobs.list(state="skipped")]
    assert gaps == [True] * (catch_up != "all")


def test_an_edit_takes_effect_from_now_and_keeps_the_occurrence_that_was_due(app, task, made, virtual):
    rule = weekly_report(app, task, "old")
    virtual.set("2026-10-19T09:00:01+02:00")
    app.rules.update(rule, payload=Template(title="new"), schedule="0 8,9,10 * * *")
    run_until(app, "2026-10-19T23:00Z")
    assert [made_[:2] for made_ in made] == [("old", at(MONDAY)), ("new", at("2026-10-19T10:00+02:00"))]


def test_edits_that_race_with_two_leaders_neither_double_nor_lose_an_occurrence(app, task, made, virtual):
    rules = [app.rules.create(task, Template(title="x"), "* * * * *") for _ in range(10)]

    def edit(minute):
        for rule in rules:
            app.rules.update(rule, schedule="*/1 * * * *" if minute % 2 else "0-59 * * * *")

    for minute in range(10):
        virtual.advance("1m")
        threads = [threading.Thread(target=edit, args=[minute])]
        threads += [threading.Thread(target=make_due, args=[app.registry.runtime, ()]) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    wait(app)
    assert len(made) == len(set(made)) == 100


def test_a_new_zone_keeps_the_time_of_day(app, task):
    rule = weekly_report(app, task)
    moved = app.rules.update(rule, schedule=rule.schedule, zone="Asia/Tokyo")
    assert (moved.zone, moved.next_run_at) == ("Asia/Tokyo", at("2026-10-19T09:00+09:00"))
    assert app.rules.update(rule, schedule="0 10 * * MON").next_run_at == at("2026-10-19T10:00+09:00")


def test_a_rule_ends_with_its_schedule(app, task, made):
    text = "DTSTART;TZID=Europe/Paris:20261019T090000\nRRULE:FREQ=DAILY;COUNT=2"
    rule = app.rules.create(task, Template(title="x"), text, key="twice")
    run_until(app, "2026-11-01T00:00Z")
    assert len(made) == 2
    assert app.rules.create(task, Template(title="x"), text, key="twice").state == "finished"
    for refused in (
        lambda: app.rules.create(task, Template(title="x"), text),
        lambda: app.rules.update(weekly_report(app, task), schedule=text),
    ):
        with pytest.raises(SpecError, match="never fire"):
            refused()
    assert app.rules.update(rule, schedule="@daily").state == "active"


def test_writes_commit_and_roll_back_with_the_users_transaction(app, task, database):
    kept = weekly_report(app, task)
    with closing(connect(database)) as connection:
        weekly_report(app, task, connection=connection)
        app.rules.run_now(kept, connection=connection)
        app.rules.update(kept, attempts=3, connection=connection)
        app.rules.pause(kept, connection=connection)
        app.rules.delete(kept, connection=connection)
        connection.rollback()
        assert (app.rules.list(), app.jobs.list()) == ([kept], [])
        assert app.rules.pause(kept, connection=connection).paused
        connection.commit()
    assert app.rules.get(kept).paused


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_rule_held_by_an_open_transaction_holds_up_no_other(app, task, made, database):
    held, free = weekly_report(app, task), weekly_report(app, task)
    with closing(connect(database)) as connection:
        app.rules.update(held, attempts=2, connection=connection)
        run_until(app, MONDAY)
        assert [rule for *_, rule in made] == [free.id]
        connection.commit()
    wait(app)
    assert [rule for *_, rule in made] == [free.id, held.id]


def test_list_filters_and_pages(app, task):
    other = app.job(lambda payload: None, name="other")
    rules = [weekly_report(app, task, key=f"user-{user}:{n}") for user in (1, 2) for n in range(2)]
    last = app.rules.pause(app.rules.create(other, None, "@daily"))
    assert app.rules.list(job=task, limit=2, offset=1) == rules[1:3]
    assert app.rules.list(key_prefix="user-2:") == rules[2:]
    assert app.rules.list(key="user-1:0") == rules[:1]
    assert app.rules.list(state="Paused") == [last]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"schedule": "0 0 31 2 *"}, "never fire"),
        ({"schedule": "DTSTART:20221205T210000Z\nRRULE:FREQ=MONTHLY;INTERVAL=0"}, "INTERVAL"),
        ({"zone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"payload": "a string"}, "wrong type"),
        ({"key": ""}, "key is empty"),
        ({"attempts": 0}, "attempts"),
        ({"catch_up": "some"}, "catch_up"),
        ({"overlap": "no"}, "overlap must be True or False"),
    ],
)
def test_bad_input_is_refused_with_its_cause(app, task, options, cause):
    with pytest.raises(ValueError, match=cause):
        app.rules.create(task, **{"payload": Template(title="x"), "schedule": "@daily"} | options)
    assert app.rules.list() == []


def test_an_unknown_rule_or_job_is_not_found(app, task):
    assert app.rules.get("nope\0") is None
    for call in (app.rules.pause, app.rules.resume, app.rules.update, app.rules.run_now):
        with pytest.raises(NotFound, match="no rule"):
            call("nope")
    with pytest.raises(NotFound, match="did you mean 'task'"):
        app.rules.create("tusk", None, "@daily")


def test_a_replica_that_does_not_schedule_makes_no_occurrence(make_app):
    app = make_app(crons=False)
    app.rules.create(app.job(lambda payload: None, name="task"), None, "@daily")
    run_until(app, "2026-10-25T00:00Z")
    assert app.jobs.list() == []


def test_a_rule_fires_on_the_real_clock_through_the_async_twins():
    app = App(":memory:", zone="UTC")

    async def main():
        late = asyncio.Queue()

        @app.job
        async def task(payload: None, run: Run) -> None:
            late.put_nowait(time.time() - run.tick.timestamp())

        async with app:
            rule = await app.rules.acreate(task, None, "@every 1s")
            assert await late.get() >= 0
            assert await app.rules.adelete(rule)

    asyncio.run(main())


def test_a_clock_that_ran_ahead_and_came_back_stalls_no_rule(app, task, made, virtual):
    app.rules.create(task, Template(title="x"), "0 9 * * *")
    with app:
        virtual.set("2027-10-18T12:00Z")
        wait(app)
        virtual.set("2026-10-18T12:00Z")
        run_until(app, "2026-10-21T00:00Z")
    assert [(tick.year, tick.day) for tick in ticks(made)] == [(2027, 18), (2026, 19), (2026, 20)]


def test_a_replica_that_died_with_its_clock_ahead_stalls_no_rule(app, task, made, virtual, database):
    app.rules.create(task, Template(title="x"), "0 9 * * *")
    with app:
        wait(app)
        sql(database, "UPDATE onceper_rules SET cursor = cursor + 3e7, next_at = next_at + 3e7")
        virtual.advance("10m")
        run_until(app, "2026-10-21T00:00Z")
    assert [tick.day for tick in ticks(made)] == [19, 20]


def test_an_occurrence_that_a_pause_overtakes_is_recorded(app, task, virtual):
    rule = weekly_report(app, task)
    virtual.set(MONDAY)
    app.rules.pause(rule)
    assert [(job.state, job.error_class, job.tick) for job in app.jobs.list()] == [("skipped", "paused", at(MONDAY))]


def test_a_rule_whose_payload_no_worker_can_read_says_so(make_app, app, task):
    rule, newer = weekly_report(app, task), make_app()
    newer.job(lambda payload: None, name="task", version=2)
    with newer:
        assert "upgrade=" in newer.rules.get(rule).last_error
        assert newer.rules.update(rule, payload={}).last_error is None


def test_the_leader_never_counts_a_rules_runs_again(app, task, made, monkeypatch):
    app.rules.create(task, Template(title="x"), "DTSTART:20261019T090000\nRRULE:FREQ=DAILY;COUNT=3")
    schedule_of.cache_clear()
    recurrence._built.cache_clear()
    monkeypatch.delattr(recurrence.Recurrence, "_end")
    run_until(app, "2026-11-01T00:00Z")
    assert len(made) == 3


@pytest.mark.parametrize(
    ("of_job", "of_rule", "tries"), [({}, {}, 1), ({"attempts": 4}, {}, 4), ({"attempts": 4}, {"attempts": 1}, 1)]
)
def test_an_occurrence_gets_the_attempts_that_its_job_states_unless_its_rule_has_its_own(app, of_job, of_rule, tries):
    with Receiver(script=lambda request: 429) as receiver:
        hook = app.delivery(lambda _: Request(receiver.url), name="hook", allow_private=["127.0.0.1/32"], **of_job)
        rule = app.rules.create(hook, None, "0 9 * * MON", **of_rule)
        run_until(app, "2026-10-20T00:00Z")
        assert (len(receiver.requests), rule.attempts) == (tries, of_rule.get("attempts"))


@pytest.mark.parametrize(("catch_up", "runs"), [("none", 0), ("latest", 1), ("all", 24)])
@pytest.mark.parametrize("activity", ["working", "scheduling"])
def test_a_pause_counts_as_downtime(app, task, made, activity, catch_up, runs):
    app.rules.create(task, Template(title="x"), "@hourly", catch_up=catch_up)
    app.pause(task, **{activity: True})
    run_until(app, "2026-10-19T12:30+02:00")
    app.resume(task)
    wait(app)
    assert len(made) == runs


def test_a_new_schedule_during_a_pause_leaves_a_record_of_what_the_old_one_owed(app, task, made, virtual):
    rule = weekly_report(app, task)
    app.pause(scheduling=True)
    virtual.set("2026-10-20T00:00Z")
    app.rules.update(rule, schedule="0 9 1 * *")
    app.resume()
    wait(app)
    assert (made, [(job.error_class, job.tick) for job in app.jobs.list()]) == ([], [("paused", at(MONDAY))])


class Slow:
    """A job whose runs last until they are released, and that notes how many were under way at once."""

    def __init__(self, *apps):
        self.release, self.going, self.ticks, self.most = threading.Event(), set(), [], 0

        def slow(payload: None, run: Run):
            self.going.add(run.key)
            self.ticks.append(run.tick)
            self.most = max(self.most, len(self.going))
            self.release.wait()
            self.going.remove(run.key)

        for app in apps:
            app.job(slow)


@pytest.mark.parametrize("catch_up", ["none", "latest", "all"])
def test_a_rule_that_may_not_overlap_skips_as_a_cron_does(app, virtual, catch_up):
    slow = Slow(app)
    rule = app.rules.create("slow", None, "* * * * *", overlap=False, catch_up=catch_up)
    with app:
        for _ in range(6):
            virtual.advance("1m")
        until(lambda: slow.going)
        with pytest.raises(Refused, match="may not overlap"):
            app.rules.run_now(rule)
        slow.release.set()
        wait(app)
        run_until(app, "2026-10-18T12:07+02:00")
    assert ([tick.minute for tick in slow.ticks], slow.most) == ([1, 7], 1)
    assert [job.error_class for job in app.jobs.list(state="skipped")] == ["overlap"] * 5


def test_overlap_is_allowed_until_it_is_switched_off(app, virtual):
    slow = Slow(app)
    rule = app.rules.create("slow", None, "* * * * *")
    with app:
        for _ in range(2):
            virtual.advance("1m")
        until(lambda: len(slow.going) == 2)
        assert (rule.overlap, app.rules.update(rule, overlap=False).overlap) == (True, False)
        virtual.advance("1m")
        slow.release.set()
        wait(app)
    assert len(slow.ticks) == 2


def test_a_rule_that_may_not_overlap_catches_up_one_occurrence_at_a_time(app, virtual):
    unfinished = []

    @app.job
    def task(payload: None, run: Run):
        counts = app.jobs.counts("task")
        unfinished.append((run.tick.day, counts["queued"] + counts["running"]))

    rule = app.rules.create(task, None, "0 9 * * *", overlap=False, catch_up="all")
    virtual.set("2026-10-23T12:00Z")
    app.rules.update(rule, attempts=2)
    app.rules.update(rule, attempts=3)
    wait(app)
    assert unfinished == [(day, 1) for day in range(19, 24)]


def test_leaders_and_people_who_race_make_one_job_for_a_rule_that_may_not_overlap(app, task, virtual):
    rules = [app.rules.create(task, Template(title="x"), "* * * * *", overlap=False) for _ in range(20)]

    def run_each():
        for rule in rules:
            with suppress(Refused):
                app.rules.run_now(rule)

    for _ in range(5):
        virtual.advance("1m")
        threads = [threading.Thread(target=run_each) for _ in range(2)]
        threads += [threading.Thread(target=make_due, args=[app.registry.runtime, ()]) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(job.rule_id for job in app.jobs.list(state="queued")) == [rule.id for rule in rules]
        app.jobs.cancel(name="task")


def test_a_run_that_is_asked_for_after_the_leader_has_looked_takes_the_occurrences_place(
    app, task, virtual, monkeypatch
):
    rule = weekly_report(app, task, overlap=False)
    virtual.set(MONDAY)
    rules = app.registry.runtime.store.rules
    advance = rules.advance
    with monkeypatch.context() as patch:
        patch.setattr(rules, "advance", lambda *given: (app.rules.run_now(rule, key="once"), advance(*given))[1])
        make_due(app.registry.runtime, ())
    make_due(app.registry.runtime, ())
    assert app.jobs.counts() == {"queued": 1, "skipped": 1}
    assert not app.rules.run_now(rule, key="once").created


def test_a_retry_does_not_make_a_rule_overlap(app, task):
    weekly_report(app, task, "bad", overlap=False)
    run_until(app, "2026-11-03T00:00Z")
    assert (app.jobs.retry(name="task"), app.jobs.counts()) == (1, {"failed": 2, "queued": 1})


@pytest.mark.parametrize("large_by", ["payload", "occurrences"])
def test_the_rows_that_are_read_follow_the_number_of_due_rules(app, virtual, monkeypatch, large_by):
    monkeypatch.setattr("onceper.engine.scheduling.rules.BATCH_BYTES", 4000)
    monkeypatch.setattr("onceper.engine.scheduling.rules.BATCH", 96)
    job, runtime, read = app.job(lambda payload: None, name="task"), app.registry.runtime, []
    for _ in range(100):
        if large_by == "payload":
            app.rules.create(job, "x" * 1000, "@daily")
        else:
            app.rules.create(job, None, "@hourly", catch_up="all")
    virtual.advance("1d")
    due = runtime.store.rules.due
    monkeypatch.setattr(runtime.store.rules, "due", lambda *given: read.append(due(*given)) or read[-1])
    while make_due(runtime, ()):
        pass
    assert app.jobs.counts().total() == (100 if large_by == "payload" else 2400)
    assert sum(map(len, read)) <= 200
