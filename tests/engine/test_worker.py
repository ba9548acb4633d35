import asyncio
import itertools
import logging
import multiprocessing
import sys
import threading
import time
from contextlib import closing

import pytest

from onceper import JobLost, Permanent, Refused, Retry, Run, Unknown
from onceper.testing import arun_until, await_, run_until, wait
from tests.support import connect, sql, until

NEXT_WEEK = "2026-10-25T12:00Z"


def state(app, key):
    return app.jobs.get(key).state


def raising(app, error, **options):
    """A job that always raises, and the times at which it ran."""
    times = []

    @app.job(**options)
    def work(_: int):
        times.append(app.clock.time())
        raise error

    work.enqueue(1, key="1")
    return work, times


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def test_transient_errors_back_off_for_about_a_day_and_end_as_a_dead_letter(app):
    _, times = raising(app, OSError("disk"))
    run_until(app, NEXT_WEEK)
    assert gaps(times) == pytest.approx([min(15 * 2**n, 4 * 3600) for n in range(14)], rel=0.1)
    record = app.jobs.get("work:1")
    assert (record.state, record.attempt, record.error_class, record.error) == ("failed", 15, "error", "OSError: disk")
    assert [attempt.attempt for attempt in record.attempts] == list(range(1, 16))


def test_jobs_that_fail_together_retry_apart(app):
    work, _ = raising(app, OSError())
    work.enqueue_many(range(20))
    wait(app)
    assert len({record.run_at for record in app.jobs.list(state="queued")}) > 15


@pytest.mark.parametrize(
    ("error", "options", "waits", "ending"),
    [
        (Permanent("no such order"), {}, [], ("failed", "permanent")),
        (Retry(after="7m"), {"attempts": 3}, [420, 420], ("failed", "retry")),
        (Retry(after="junk"), {"attempts": 2, "backoff": lambda n: 5}, [5], ("failed", "error")),
        (Unknown("timed out"), {}, [], ("unknown", "unknown")),
        (Unknown(), {"attempts": 2, "if_unknown": "retry", "backoff": lambda n: 5}, [5], ("failed", "unknown")),
        (SystemExit(3), {"attempts": 3, "backoff": lambda n: f"{n}h"}, [3600, 7200], ("failed", "error")),
        (ValueError("\0\ud800"), {"attempts": 1}, [], ("failed", "error")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_handler_has_its_say_in_the_outcome(app, error, options, waits, ending):
    _, times = raising(app, error, **options)
    run_until(app, NEXT_WEEK)
    record = app.jobs.get("work:1")
    assert (gaps(times), (record.state, record.error_class)) == (waits, ending)


def test_a_broken_backoff_function_costs_only_its_own_delays(app):
    _, times = raising(app, OSError(), attempts=2, backoff=lambda n: 1 / 0)
    run_until(app, NEXT_WEEK)
    assert gaps(times) == pytest.approx([15], rel=0.1)


def test_an_async_handler_cannot_end_the_loop(app):
    @app.job(attempts=1)
    async def work(how: str):
        if how == "exit":
            sys.exit(1)
        if how == "cancelled":
            raise asyncio.CancelledError

    work.enqueue_many(["exit", "cancelled", "fine"], key=str)
    wait(app)
    assert [state(app, f"work:{how}") for how in ("exit", "cancelled", "fine")] == ["failed", "failed", "done"]


def test_replicas_share_a_backlog_and_run_each_job_once(make_app):
    seen, apps = [], [make_app() for _ in range(3)]
    jobs = [app.job(lambda n: seen.append(n), name="work") for app in apps]
    for app in apps:
        app.start()
    jobs[0].enqueue_many(range(3000))
    until(lambda: apps[0].jobs.counts() == {"done": 3000})
    assert sorted(seen) == list(range(3000))


def test_a_backlog_of_slow_jobs_fills_the_slots_but_holds_up_no_other_name(make_app):
    app, release, running = make_app(concurrency=3), threading.Event(), []
    slow = app.job(lambda n: (running.append(n), release.wait()), name="slow")
    reset = app.job(lambda n: None, name="reset")
    slow.enqueue_many(range(50))
    with app:
        until(lambda: len(running) == 3)
        reset.enqueue_many(range(10))
        until(lambda: app.jobs.counts("reset") == {"done": 10})
        assert app.jobs.counts("slow") == {"running": 3, "queued": 47}
        release.set()


def test_a_worker_leaves_alone_the_names_that_it_does_not_know(make_app):
    make_app().job(lambda n: None, name="theirs").enqueue(1)
    app = make_app()
    app.job(lambda n: None, name="ours").enqueue(1, key="1")
    run_until(app, NEXT_WEEK)
    assert (app.jobs.counts("ours"), app.jobs.counts("theirs")) == ({"done": 1}, {"queued": 1})


def hanging(app, **options):
    started = threading.Semaphore(0)

    @app.job(**options)
    async def work(_: int):
        started.release()
        await asyncio.Event().wait()

    work.enqueue(1, key="1")
    app.start()
    assert started.acquire(timeout=30)
    return work


@pytest.mark.parametrize(("if_unknown", "ending"), [("hold", "unknown"), ("retry", "queued")])
def test_a_timeout_cancels_an_async_handler(app, virtual, if_unknown, ending):
    hanging(app, timeout="2m", if_unknown=if_unknown)
    virtual.advance("119s")
    assert state(app, "work:1") == "running"
    virtual.advance("1s")
    wait(app)
    assert (state(app, "work:1"), app.jobs.get("work:1").error_class) == (ending, "timeout")


@pytest.mark.parametrize(("if_unknown", "ending"), [("hold", "unknown"), ("retry", "done")])
def test_a_stop_cuts_off_what_is_left_and_spends_no_attempt(make_app, if_unknown, ending):
    first = make_app()
    hanging(first, attempts=1, if_unknown=if_unknown)
    first.stop(0)
    assert state(first, "work:1") != "running"
    second = make_app()
    second.job(lambda n: None, name="work", attempts=1, if_unknown=if_unknown)
    wait(second)
    assert state(second, "work:1") == ending


@pytest.mark.parametrize(("looks", "ending"), [(True, "unknown"), (False, "done")])
def test_a_thread_past_its_timeout_keeps_its_job_even_after_stop(make_app, virtual, looks, ending):
    app, release, started = make_app(lease="0.4s"), threading.Event(), threading.Event()

    @app.job(timeout="1m")
    def work(_: int, run: Run):
        started.set()
        release.wait()
        if looks:
            assert run.cancelled.wait(0)

    work.enqueue(1, key="1")
    app.start()
    assert started.wait(30)
    virtual.advance("1h")
    app.stop(0)
    with make_app(lease="0.4s") as other:
        beats = lambda: min(worker.beats for worker in other.registry.runtime.store.workers.all())  # noqa: E731
        until(lambda: beats() > 8)
        assert state(other, "work:1") == "running"
        release.set()
        until(lambda: state(other, "work:1") == ending)


def test_a_job_in_doubt_is_settled_by_its_lookup(app):
    answers, ran = [None, RuntimeError(), "maybe", False, True], []

    @app.job
    def charge(_: int):
        ran.append(len(answers))
        raise Unknown

    @charge.lookup
    async def charged(run: Run):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    charge.enqueue(1, key="1")
    run_until(app, NEXT_WEEK)
    record = app.jobs.get("charge:1")
    assert (ran, record.state, record.attempt) == ([5, 1], "done", 2)
    assert [entry.outcome for entry in record.history] == [
        *["unknown", "cannot_tell", "cannot_tell", "cannot_tell", "not_happened"],
        *["unknown", "happened"],
    ]


def test_a_lookup_that_can_never_tell_leaves_the_job_unknown(app):
    work, times = raising(app, Unknown())
    work.lookup(lambda: None)
    run_until(app, NEXT_WEEK)
    assert (len(times), state(app, "work:1")) == (1, "unknown")


def test_retry_refuses_doubt_and_resolve_settles_it(app):
    work, times = raising(app, Unknown())
    work.enqueue(2, key="2")
    wait(app)
    assert "lookup" in app.jobs.get("work:1").error
    for repair in (app.jobs.retry, app.jobs.cancel):
        with pytest.raises(Refused, match="in doubt"):
            repair("work:1")
    assert app.jobs.retry(name="work", state="unknown") == 0
    app.jobs.resolve("work:1", happened=True)
    assert app.jobs.resolve(name="work", happened=False) == 1
    wait(app)
    assert (len(times), state(app, "work:1"), app.jobs.get("work:2").attempt) == (3, "done", 2)
    with pytest.raises(Refused, match="it is done"):
        app.jobs.retry("work:1")


def test_retry_gives_a_dead_letter_fresh_attempts_and_cancel_dismisses_it(app):
    _, times = raising(app, OSError(), attempts=2, backoff=0)
    wait(app)
    app.jobs.retry("work:1", by="on-call")
    wait(app)
    app.jobs.cancel("work:1")
    record = app.jobs.get("work:1")
    assert (len(times), record.state) == (4, "cancelled")
    assert [entry.what for entry in record.history] == ["attempt", "attempt", "retry", "attempt", "attempt", "cancel"]
    assert record.history[2].by == "on-call"


def test_cancelling_reaches_a_run_on_another_replica(app, make_app):
    hanging(app)
    make_app().jobs.cancel("work:1")
    until(lambda: state(app, "work:1") == "cancelled")


def test_complete_in_ties_the_job_to_the_handlers_transaction(app, database):
    sql(database, "CREATE TABLE effects (attempt integer)")

    @app.job(backoff=0)
    def work(_: int, run: Run):
        with closing(connect(database)) as connection:
            connection.execute(f"INSERT INTO effects VALUES ({run.attempt})")
            run.complete_in(connection)
            if run.attempt > 1:
                connection.commit()
                with pytest.raises(JobLost):
                    run.complete_in(connection)
        raise OSError("the first time before the commit, the second time after it")

    work.enqueue(1, key="1")
    run_until(app, NEXT_WEEK)
    assert (sql(database, "SELECT * FROM effects"), app.jobs.counts()) == ([(2,)], {"done": 1})


def test_each_attempt_logs_one_record_with_urls_cut_to_their_host(app, caplog):
    caplog.set_level(logging.INFO, "onceper")
    url = "https://me:hunter2@hooks.example.com/T0KEN?sig=S1G"

    @app.job(backoff=0)
    def work(_: int, run: Run):
        if run.attempt == 1:
            raise RuntimeError(f"cannot reach {url!r}") from OSError(url)

    work.enqueue(1, key="1")
    wait(app)
    records = [record for record in caplog.records if getattr(record, "key", None) == "work:1"]
    assert [(r.levelname, r.job, r.attempt, r.error_class, r.state) for r in records] == [
        ("ERROR", "work", 1, "error", "queued"),
        ("INFO", "work", 2, None, "done"),
    ]
    seen = caplog.text + repr(records[0].exc_info) + repr(app.jobs.get("work:1").history)
    assert "Traceback" in seen
    assert "cannot reach 'https://hooks.example.com'" in seen
    assert not any(secret in seen for secret in ("hunter2", "T0KEN", "S1G"))
    assert not logging.getLogger("onceper").handlers


def test_under_async_with_handlers_run_on_the_callers_loop(app):
    event_loop = []

    @app.job
    async def work(_: int):
        event_loop.append(asyncio.get_running_loop())

    async def main():
        async with app:
            await work.aenqueue(1, key="1")
            await work.aenqueue(2, key="2", delay="1h")
            await await_(app)
            await arun_until(app, NEXT_WEEK)
            assert await app.jobs.acounts() == {"done": 2}
        assert event_loop == [asyncio.get_running_loop()] * 2

    asyncio.run(main())


def test_jobs_are_listed_newest_first_by_any_filter(app, virtual):
    @app.job(backoff="1d")
    def work(n: int):
        if n % 3:
            raise Permanent if n % 3 == 1 else OSError

    for n in range(9):
        work.enqueue(n, key=str(n))
        wait(app)
        virtual.advance("1s")
    keys = lambda **where: [record.key[5:] for record in app.jobs.list(**where)]  # noqa: E731
    assert keys(state="done") == ["6", "3", "0"]
    assert keys(state=["done", "failed"], limit=3, offset=1) == ["6", "4", "3"]
    assert sorted(keys(name=work, error_class="error")) == ["2", "5", "8"]
    assert keys(name="other") == []
    assert app.jobs.get("work:nope") is None


@pytest.mark.parametrize("look", [bool, lambda cancelled: cancelled.wait(0)], ids=["is_set", "wait"])
def test_a_handler_that_wakes_first_from_a_freeze_sees_that_its_lease_is_gone(make_app, look):
    app, has_begun, thawed, seen = make_app(clock=None, lease=1), threading.Event(), threading.Event(), []

    @app.job
    def charge(_: int, run: Run):
        has_begun.set()
        thawed.wait(30)
        seen.append(look(run.cancelled))

    charge.lookup(lambda: False)
    with app:
        charge.enqueue(1)
        assert has_begun.wait(30)
        for still_frozen in (app.engine.watchdog.routine, app.engine.lease.routine):
            still_frozen.stop()
            still_frozen.join()
        until(lambda: not app.engine.lease.good)
        thawed.set()
        until(lambda: seen)
    assert seen == [True]


def test_a_child_that_a_handler_forks_does_not_take_its_copy_of_the_lease_for_lapsed(make_app, monkeypatch):
    app, exit_codes = make_app(clock=None), []

    @app.job
    def charge(_: int, run: Run):
        def an_hour_later():
            later = time.monotonic() + 3600
            monkeypatch.setattr(time, "monotonic", lambda: later)
            sys.exit(int(run.cancelled.is_set()))

        (child := multiprocessing.get_context("fork").Process(target=an_hour_later)).start()
        child.join()
        exit_codes.append(child.exitcode)

    charge.lookup(lambda: False)
    with app:
        charge.enqueue(1)
        assert until(lambda: exit_codes) == [0]
