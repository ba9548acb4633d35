import asyncio
import logging
import sys
import threading
from datetime import timedelta

import pytest

from onceper import App, CronRunning, Run
from onceper.engine.phase import Phase, Stage
from onceper.ops.crons import queue_run
from onceper.testing import Clock, run_until, wait
from tests.support import at, sql, until

START = at("2026-10-18T12:00+02:00")


def ticking(app, spec="@every 10m", ticks=None, **options):
    ticks = [] if ticks is None else ticks

    def purge(run: Run):
        ticks.append(run.tick)

    app.cron(spec, purge, **options)
    return ticks


def minutes(ticks):
    return [(tick - START) // timedelta(minutes=1) for tick in ticks]


def skipped(app, why):
    return sorted(minutes(record.tick for record in app.jobs.list(state="skipped", error_class=why)))


def test_three_replicas_run_each_tick_once(make_app, virtual):
    apps, ticks = [make_app() for _ in range(3)], []
    for app in apps:
        ticking(app, ticks=ticks)
        app.start()
    virtual.wait_timers(3)
    for _ in range(20):
        virtual.set(virtual.next())
        for app in apps:
            wait(app)
    assert minutes(ticks) == list(range(10, 201, 10))
    assert apps[0].jobs.counts() == {"done": 20}


def test_nothing_fires_until_the_clock_moves_and_no_tick_is_early(app, virtual):
    ticks = ticking(app)
    with app:
        assert virtual.next() == START + timedelta(minutes=10)
        virtual.advance(599.999999)
        wait(app)
        assert ticks == []
        virtual.advance(0.000001)
        wait(app)
        assert minutes(ticks) == [10]


def blocking(app, **options):
    started, release = threading.Event(), threading.Event()
    app.cron("@every 10m", lambda: (started.set(), release.wait()), name="purge", **options)
    return started, release


def test_a_tick_that_finds_a_run_going_on_any_replica_is_skipped(make_app, virtual, caplog):
    first, second = make_app(crons=False), make_app()
    started, release = blocking(first)
    ticks = ticking(second)
    first.start(), second.start()
    threading.Thread(target=first.run_cron, args=["purge"]).start()
    assert started.wait(30)
    virtual.advance("10m")
    with pytest.raises(CronRunning):
        second.run_cron("purge")
    release.set()
    wait(first)
    run_until(second, START + timedelta(minutes=20))
    assert (minutes(ticks), skipped(second, "overlap")) == ([20], [10])
    assert caplog.text.count("cron skipped: the previous run is still running") == 1


@pytest.mark.parametrize(
    ("catch_up", "late", "ran"),
    [("none", "30s", [40]), ("none", "2m", []), ("latest", "2m", [40]), ("all", "2m", [10, 20, 30, 40])],
)
@pytest.mark.parametrize("gap", ["sleep", "stop"])
def test_after_a_gap_catch_up_says_what_runs_and_the_rest_is_visible(app, virtual, gap, catch_up, late, ran):
    ticks = ticking(app, catch_up=catch_up)
    app.start()
    if gap == "stop":
        app.stop()
    virtual.set(START + timedelta(minutes=40, seconds=30 if late == "30s" else 120))
    run_until(app, START + timedelta(minutes=50))
    assert (minutes(ticks), skipped(app, "missed")) == ([*ran, 50], sorted({10, 20, 30, 40} - set(ran)))


def test_a_long_sleep_causes_no_burst_and_its_record_says_where_it_began(app, virtual):
    ticks = ticking(app, "@every 5s")
    with app:
        virtual.advance("365d")
        wait(app)
    missed = sorted(app.jobs.list(state="skipped"), key=lambda record: record.tick)
    assert (len(ticks), len(missed)) == (1, 50)
    assert "since 2026-10-18T10:00:05Z" in missed[0].error


def test_a_clock_that_steps_back_repeats_no_tick(app, virtual):
    ticks = ticking(app)
    with app:
        run_until(app, START + timedelta(minutes=25))
        virtual.set(START)
        run_until(app, START + timedelta(minutes=30))
    assert minutes(ticks) == [10, 20, 30]


def test_a_clock_that_was_wrongly_ahead_does_not_stall_the_scheduler(app, virtual):
    ticks = ticking(app)
    with app:
        virtual.advance("65m")
        virtual.set(START)
        run_until(app, START + timedelta(minutes=30))
    assert minutes(ticks) == [10, 20, 30]


def test_a_replica_that_died_with_its_clock_ahead_silences_no_tick(app, virtual, database):
    ticks = ticking(app)
    tomorrow = (START + timedelta(days=1)).timestamp()
    with app:
        sql(database, f"UPDATE onceper_schedules SET cursor = {tomorrow}, next_at = {tomorrow + 600}")
        run_until(app, START + timedelta(minutes=30))
    assert minutes(ticks) == [10, 20, 30]
    assert sql(database, "SELECT next_at FROM onceper_schedules") == [(START.timestamp() + 2400,)]


def test_a_restart_inside_the_ticks_minute_runs_it_once(make_app, virtual):
    ticks = []
    for seconds in (590, 601, 602, 603):
        virtual.set(START + timedelta(seconds=seconds))
        ticking(app := make_app(), ticks=ticks)
        wait(app)
    assert minutes(ticks) == [10]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_any_exception_is_logged_with_its_stack_and_scheduling_goes_on(app, caplog, asynchronous):
    caplog.set_level(logging.DEBUG, "onceper")
    endings = [lambda: sys.exit(2), lambda: 1 / 0, lambda: next(iter([])), lambda: None]

    async def on_loop():
        endings.pop(0)()

    app.cron("@every 10m", on_loop if asynchronous else lambda: endings.pop(0)(), name="purge")
    run_until(app, START + timedelta(minutes=40))
    records = [record for record in caplog.records if getattr(record, "cron", None) == "purge"]
    assert [(r.levelname, r.getMessage().partition(":2026")[0], bool(r.exc_info)) for r in records] == [
        *[("ERROR", "cron failed: purge", True)] * 3,
        ("DEBUG", "cron done: purge", False),
    ]


@pytest.mark.parametrize("cause", ["timeout", "stopped"])
def test_a_run_that_is_cut_off_fails_and_the_next_tick_runs(app, virtual, cause):
    runs = []

    @app.cron("@every 10m", timeout="5m")
    async def purge():
        runs.append(1)
        if len(runs) == 1:
            await asyncio.Event().wait()

    app.start()
    virtual.advance("10m")
    until(lambda: runs)
    virtual.advance("5m") if cause == "timeout" else app.stop(0)
    run_until(app, START + timedelta(minutes=20))
    assert [(record.state, record.error_class) for record in app.jobs.list()] == [("done", None), ("failed", cause)]


def test_stop_waits_for_a_run(app, virtual):
    started, release = blocking(app)
    app.start()
    virtual.advance("10m")
    assert started.wait(30)
    stopping = threading.Thread(target=app.stop)
    stopping.start()
    until(lambda: not virtual.sleepers)
    release.set()
    stopping.join()
    assert app.jobs.counts() == {"done": 1}


def test_jitter_is_a_stable_offset_from_the_name_and_the_tick_stays_as_scheduled():
    def offsets():
        app, found = App(":memory:", zone="UTC", clock=Clock(START)), {}
        for name in "abcdef":

            def note(run: Run, name=name):
                found[name] = (run.tick, app.clock.now() - run.tick)

            app.cron("@hourly", note, name=name, jitter="10m")
        run_until(app, START + timedelta(minutes=70))
        return found

    first = offsets()
    assert first == offsets()
    assert {tick for tick, _ in first.values()} == {START + timedelta(hours=1)}
    assert len({late for _, late in first.values() if timedelta() <= late < timedelta(minutes=10)}) == 6


def test_old_and_new_code_side_by_side_each_run_their_own_crons(make_app, virtual):
    old, new = make_app(), make_app()
    kept = ticking(old, name="kept")
    ticking(new, ticks=kept, name="kept")
    removed, added = ticking(old, name="removed"), ticking(new, "*/10 * * * *", name="added")
    old.start(), new.start()
    virtual.advance("10m")
    wait(old), wait(new)
    old.stop()
    run_until(new, START + timedelta(minutes=30))
    assert (minutes(kept), minutes(removed), minutes(added)) == ([10, 20, 30], [10], [10, 20, 30])
    assert new.registry.runtime.store.schedules.get()["removed"].retired_at
    run_until(old, START + timedelta(minutes=40))  # a rollback
    wait(new)
    assert (minutes(removed), set(new.jobs.counts())) == ([10, 40], {"done"})


def test_an_edited_spec_owes_nothing_from_before_the_edit(make_app, virtual):
    ticking(old := make_app(), "@daily")
    run_until(old, START + timedelta(minutes=35))
    ticks = ticking(new := make_app(), catch_up="all")
    run_until(new, START + timedelta(minutes=40))
    assert minutes(ticks) == [40]


def test_a_replica_with_crons_off_schedules_nothing_but_runs_one_on_demand(make_app):
    app = make_app(crons=False)
    ticks = ticking(app)
    run_until(app, START + timedelta(minutes=35))
    app.run_cron("purge")
    app.run_cron("purge")
    assert (minutes(ticks), app.jobs.counts()) == ([35, 35], {"done": 2})


@pytest.mark.parametrize(
    ("spec", "night", "expected"),
    [
        ("30 2 * * *", "2026-03-29", ["03:00+02:00"]),
        ("30 2 * * *", "2026-10-25", ["02:30+02:00"]),
        ("30 * * * *", "2026-03-29", ["01:30+01:00", "03:30+02:00"]),
        ("30 * * * *", "2026-10-25", ["02:30+02:00", "02:30+01:00"]),
    ],
)
def test_the_two_nights_of_the_year_in_paris(app, virtual, spec, night, expected):
    virtual.set(f"{night}T00:00Z")
    ticks = ticking(app, spec)
    run_until(app, f"{night}T02:00Z")
    assert ticks == [at(f"{night}T{time}") for time in expected]


def test_a_cron_starts_at_its_tick_while_every_slot_is_full_and_100_000_jobs_wait(app, virtual):
    release = threading.Event()
    for name in "abcdefgh":
        app.job(lambda n: release.wait(), name=name).enqueue_many(range(12_500))
    ticks = ticking(app)
    app.start()
    until(lambda: app.jobs.counts()["running"] == 20)
    virtual.advance("10m")
    assert minutes(until(lambda: ticks)) == [10]
    assert app.jobs.counts()["queued"] == 99_980
    release.set()


def test_a_year_of_a_weekly_digest_with_retries_runs_under_the_virtual_clock():
    app, sent = App(":memory:", zone="Europe/Paris", clock=Clock("2026-01-01T00:00Z")), []

    @app.job
    def digest(customer: int, run: Run):
        if run.attempt <= customer:
            raise OSError
        sent.append((customer, str(run.period)))

    app.fan_out(digest, "0 8 * * MON", period="week", name="customers")(lambda period: range(3))
    run_until(app, "2027-01-01T00:00Z")
    assert sorted(sent) == [(customer, f"2026-W{week:02}") for customer in range(3) for week in range(2, 54)]


def test_a_tick_that_a_stop_handed_back_is_missed_after_its_grace(app, virtual):
    runs = []
    app.cron("0 13 * * *", lambda: runs.append(1), name="purge")
    with app:
        app.engine.worker._stage = Stage(Phase.CUTTING_OFF)
        virtual.advance("1h")
    assert app.jobs.counts() == {"queued": 1}
    virtual.advance("10h")
    wait(app)
    assert (runs, [job.error_class for job in app.jobs.list(state="skipped")]) == ([], ["missed"])


@pytest.mark.parametrize("kind", ["cron", "fan-out", "rule"])
@pytest.mark.parametrize(
    ("spec", "period", "tick", "grace"),
    [
        ("0 6 1 * *", "month", "2026-11-01T06:00+01:00", 3600),
        ("0 6 * * *", "day", "2026-10-19T06:00+02:00", 864),
        ("0 6 * * FRI,SAT", "day", "2026-10-23T06:00+02:00", 864),
        ("0 6 * * MON,SAT", "day", "2026-10-19T06:00+02:00", 3600),
    ],
)
@pytest.mark.parametrize("over", [0, 1])
def test_the_default_grace_is_a_hundredth_of_the_time_to_the_next_tick_and_an_hour_at_most(
    app, virtual, kind, spec, period, tick, grace, over
):
    runs = []
    work = app.job(lambda payload: runs.append(1), name="work")
    if kind == "cron":
        app.cron(spec, lambda: runs.append(1), name="purge")
    elif kind == "rule":
        app.rules.create(work, None, spec, catch_up="none")
    else:
        app.fan_out(work, spec, period=period, catch_up="none", name="everyone")(lambda period: ["ann"])
    wait(app)
    virtual.set(at(tick) + timedelta(seconds=grace + over))
    wait(app)
    assert (len(runs), len(app.jobs.list(error_class="missed"))) == (1 - over, over)


def test_a_given_grace_holds_whatever_the_spec(app, virtual):
    ticks = ticking(app, "0 6 1 * *", grace="1m")
    wait(app)
    virtual.set("2026-11-01T06:02+01:00")
    wait(app)
    assert ticks == []


def test_a_tick_that_a_stop_handed_back_runs_inside_its_grace(app, virtual):
    ticks = ticking(app, "0 13 * * *")
    with app:
        app.engine.worker.claiming = app.engine.worker.starting = False
        virtual.advance("1h")
    virtual.advance("14m")
    wait(app)
    assert minutes(ticks) == [60]


@pytest.mark.parametrize("asked_by", ["run now", "retry"])
def test_a_run_that_is_asked_for_during_a_pause_runs_on_resume(app, virtual, asked_by):
    outcomes = [1, 0]
    app.cron("0 13 * * *", lambda: 1 / outcomes.pop(), name="purge")
    with app:
        run_until(app, "2026-10-18T13:00+02:00")
        [failed] = app.jobs.list(state="failed")
        app.pause("purge")
        if asked_by == "retry":
            app.jobs.retry(failed.key)
        else:
            assert app.status().workers
            queue_run(app.registry, "purge")
        run_until(app, "2026-10-18T20:00+02:00")
        assert outcomes == [1]
        app.resume("purge")
        wait(app)
    assert outcomes == [] and app.status().healthy
