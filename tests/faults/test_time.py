"""Clocks that change, jump and wobble under a running app."""

import random
import time
from datetime import timedelta

import pytest

from onceper.schedule import parse
from onceper.testing import run_until, wait
from tests.crons.test_ticks import ticking
from tests.support import at, sql

MINUTE = timedelta(minutes=1)
ON_SQLITE = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def ruling(app, spec, **options):
    """The times at which a rule's job ran."""
    runs = []
    app.rules.create(app.job(lambda _: runs.append(app.clock.now()), name="task"), None, spec, **options)
    return runs


def test_a_step_in_the_day_of_the_month_starts_again_at_the_first():
    assert parse("0 0 */10 * *", "UTC").next(at("2021-02-21T00:00Z")) == at("2021-03-01T00:00Z")


@ON_SQLITE
def test_an_afternoon_tick_keeps_its_hour_on_the_day_the_clocks_go_forward(app, virtual):
    virtual.set("2025-03-08T16:05-05:00")
    runs = []
    app.cron("CRON_TZ=America/New_York 4 16 * * *", lambda: runs.append(virtual.now()), name="report")
    run_until(app, "2025-03-10T00:00-04:00")
    assert runs == [at("2025-03-09T16:04-04:00")]


def test_restarts_inside_the_repeated_hour_go_on_from_the_last_tick(make_app, virtual):
    virtual.set("2022-11-06T01:00-07:00")
    ticks = []
    for end in ("01:35-07:00", "01:35-08:00", "02:00-08:00"):
        ticking(app := make_app(zone="America/Los_Angeles"), "@every 30m", ticks)
        run_until(app, f"2022-11-06T{end}")
    assert ticks == [at("2022-11-06T01:30-07:00") + 30 * MINUTE * n for n in range(4)]


def test_a_clock_set_days_ahead_misses_the_old_ticks_and_runs_none_early(app, virtual):
    virtual.set("2023-11-02T09:00+01:00")
    ticks = ticking(app, "30 10 * * *")
    with app:
        virtual.set("2023-11-05T06:00+01:00")
        run_until(app, "2023-11-05T10:29+01:00")
        assert (ticks, app.jobs.counts()) == ([], {"skipped": 3})
        run_until(app, "2023-11-05T12:00+01:00")
    assert ticks == [at("2023-11-05T10:30+01:00")]


@ON_SQLITE
def test_a_cron_of_every_minute_runs_through_both_passings_of_the_repeated_hour(app, virtual):
    first = at("2020-10-25T02:00+02:00")
    virtual.set(first - MINUTE / 2)
    ticks = ticking(app, "* * * * *")
    run_until(app, "2020-10-25T02:59:30+01:00")
    assert ticks == [first + MINUTE * n for n in range(120)]


@pytest.mark.parametrize("database", [":memory:"])
def test_timers_that_wake_a_little_early_or_late_lose_no_tick(app, virtual):
    chance, start, ticks = random.Random(3), virtual.now(), ticking(app, "* * * * *")
    due = [start + MINUTE * n for n in range(1, 1001)]
    with app:
        for tick in due:
            for milliseconds in (-chance.uniform(0, 5), chance.uniform(0, 5)):
                virtual.set(tick + timedelta(milliseconds=milliseconds))
            wait(app)
    assert (ticks, app.jobs.counts()) == (due, {"done": 1000})


def test_a_rule_due_in_nine_hours_fires_with_nothing_touched(app, virtual):
    with_rule = ruling(app, "0 21 * * *")
    run_until(app, "2026-10-18T23:00+02:00")
    assert with_rule == [at("2026-10-18T21:00+02:00")]


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="this Python was built without time.tzset")
def test_an_occurrence_runs_once_whatever_the_zones_of_app_rule_process_and_session(make_app, database, monkeypatch):
    if database.startswith("postgresql:"):
        sql(database, f"ALTER DATABASE {database.rpartition('/')[2]} SET timezone = 'Pacific/Chatham'")
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "America/St_Johns")
            time.tzset()
            runs = ruling(app := make_app(zone="Asia/Almaty"), "0 12 * * *", zone="UTC")
            run_until(app, "2026-10-20T00:00Z")
    finally:
        time.tzset()
    assert runs == [at("2026-10-18T12:00Z"), at("2026-10-19T12:00Z")]


def test_a_pause_and_resume_inside_the_ticks_minute_repeat_nothing(app, virtual):
    ticks, runs = ticking(app, "19 * * * *"), ruling(app, "19 * * * *")
    with app:
        run_until(app, "2026-10-18T12:19+02:00")
        [rule] = app.rules.list()
        for _ in range(2):
            app.pause(), app.rules.pause(rule), app.resume(), app.rules.resume(rule)
            wait(app)
            virtual.advance("10s")
        wait(app)
    assert ticks == runs == [at("2026-10-18T12:19+02:00")]


def test_a_job_for_later_stays_in_the_database_until_it_is_due(app):
    runs = []
    key = app.job(lambda _: runs.append(app.clock.now()), name="later").enqueue(None, delay="2h").key
    with app:
        run_until(app, "2026-10-18T13:59:59+02:00")
        assert (app.jobs.get(key).state, app.jobs.get(key).attempt, app.engine.worker.runs) == (
            "queued",
            0,
            [],
        )
        run_until(app, "2026-10-19T12:00+02:00")
    assert runs == [at("2026-10-18T14:00+02:00")]
