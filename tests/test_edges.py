"""Runs at the edges: around a stop, a lost lease, a slow service, a process out of threads."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing

import pytest

from onceper import Period, Request
from onceper.support import threads
from onceper.support.redact import redact
from onceper.testing import Receiver, run_until, wait
from tests.support import connect, sql, until


class Mailer:
    closed = False


def test_services_stay_open_for_a_thread_that_outlives_the_stop(app):
    started, release, made = threading.Event(), threading.Event(), Mailer()

    @app.service
    def mailer() -> Iterator[Mailer]:
        yield made
        made.closed = True

    @app.job
    def work(_: int, mailer: Mailer):
        started.set()
        release.wait()
        assert not mailer.closed

    work.enqueue(1)
    app.start()
    assert started.wait(30)
    app.stop(0)
    release.set()
    until(lambda: made.closed)
    assert app.jobs.counts() == {"done": 1}


def test_a_late_success_counts_while_the_lookup_is_being_asked(make_app, database, virtual):
    effects, release, asked, answer = [], threading.Event(), threading.Event(), threading.Event()
    apps = [make_app(), make_app()]
    for app in apps:
        job = app.job(lambda n: (release.wait(), effects.append(n)), name="work", settle=0)
        job.lookup(lambda: (asked.set(), answer.wait(), False)[-1])
    job.enqueue(1, key="1")
    apps[0].start()
    until(lambda: apps[0].jobs.counts()["running"])
    sql(database, "DELETE FROM onceper_workers")  # as another worker does when the lease lapses
    apps[1].start()
    assert asked.wait(30)
    release.set()
    until(lambda: apps[1].jobs.counts()["done"])
    answer.set()
    run_until(apps[1], "2026-10-20T00:00Z")
    assert (effects, apps[1].jobs.counts()) == ([1], {"done": 1})


def test_a_claim_that_was_waiting_at_the_stop_starts_nothing(app, database, virtual):
    ran = []
    app.job(lambda n: ran.append(n), name="work").enqueue(1, delay="1m")
    app.start()
    wait(app)
    engine = app.engine
    with closing(connect(database)) as connection:
        connection.execute("BEGIN IMMEDIATE" if database.endswith(".db") else "LOCK onceper_jobs IN SHARE MODE")
        virtual._time += 60  # with no wait for the engine's threads, which the lock holds up
        until(lambda: engine.worker._round_is_unconfirmed and engine.worker.claims.ready(virtual.time()))
        app.stop(0)
    assert engine.closed.wait(30)
    assert (ran, app.jobs.counts()) == ([], {"queued": 1})


def test_a_log_filter_that_raises_does_not_stop_the_worker(app, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "onceper")
    monkeypatch.setattr(logging.getLogger("onceper"), "filters", [lambda record: 1 / 0])
    app.job(lambda n: None, name="work").enqueue_many(range(30))
    wait(app)
    assert app.jobs.counts() == {"done": 30}


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_timeout_before_the_handler_was_called_raises_no_doubt(app, virtual, asynchronous):
    making, release, calls = threading.Event(), threading.Event(), []

    @app.service
    def mailer() -> Mailer:
        making.set()
        release.wait()
        return Mailer()

    def plain(n: int, mailer: Mailer):
        calls.append(n)

    async def on_loop(n: int, mailer: Mailer):
        calls.append(n)

    app.job(on_loop if asynchronous else plain, name="work", timeout="1m").enqueue(1, key="1")
    app.start()
    assert making.wait(30)
    virtual.advance("1m")
    release.set()
    run_until(app, "2026-10-20T00:00Z")
    assert (calls, [attempt.outcome for attempt in app.jobs.get("work:1").attempts]) == ([1], ["timeout", "ok"])


def test_a_job_that_can_get_no_thread_is_retried(app, monkeypatch):
    def refuse(call):
        monkeypatch.undo()
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("onceper.engine.worker.executor.spawn", refuse)
    app.job(lambda n: None, name="work").enqueue(1, key="1")
    run_until(app, "2026-10-20T00:00Z")
    assert [attempt.outcome for attempt in app.jobs.get("work:1").attempts] == ["error", "ok"]


def test_a_request_whose_mark_was_slow_is_kept_back_and_spends_no_attempt(app):
    slow = [True]
    with Receiver() as receiver:

        @app.delivery(timeout="1s", attempts=1, allow_private=True)
        async def hook(n: int):
            jobs = app.registry.runtime.store.jobs

            def slow_to_answer(**writes):
                answer = exchange(**writes)
                if writes.get("marks") and slow and slow.pop():
                    time.sleep(0.6)  # the length of the delay
                return answer

            exchange, jobs.exchange = jobs.exchange, slow_to_answer
            return Request(receiver.url)

        hook.enqueue(1, key="1")
        run_until(app, "2026-10-20T00:00Z")
        assert [attempt.outcome for attempt in app.jobs.get("hook:1").attempts] == ["withheld", "ok"]
        assert len(receiver.requests) == 1


@pytest.mark.parametrize("ending", ["raises", "hangs"])
def test_a_listing_that_breaks_off_keeps_the_subjects_it_had_listed(app, virtual, ending):
    listed = threading.Event()

    @app.fan_out(app.job(lambda n: None, name="greet"), "0 8 * * MON", period="week", timeout="1m")
    async def everyone(period: Period):
        for number in range(100):
            yield number
        listed.set()
        await (asyncio.Event().wait() if ending == "hangs" else None)

    app.start()
    virtual.set("2026-10-19T08:00+02:00")
    assert listed.wait(30)
    if ending == "hangs":
        virtual.advance("1m")
    wait(app)
    assert (app.jobs.counts("greet"), app.jobs.counts("everyone")) == ({"done": 100}, {"queued": 1})


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_enqueues_that_wait_for_a_users_transaction_hold_up_nothing_else(app, database):
    job = app.job(lambda n: None, name="work")
    app.cron("@every 10m", lambda: None, name="purge")
    with closing(connect(database)) as connection:
        job.enqueue(0, key="held", connection=connection)
        waiting = [threads.in_thread(lambda: job.enqueue(1, key="held")) for _ in range(8)]
        until(lambda: sql(database, "SELECT count(*) FROM pg_locks WHERE NOT granted") >= [(8,)])
        assert job.enqueue(2).created
        run_until(app, "2026-10-18T10:10Z")
        assert app.jobs.counts() == {"done": 2}
        connection.commit()
    assert not any(future.result().created for future in waiting)


def test_aenqueue_many_reads_its_iterable_on_the_callers_thread(app):
    job = app.job(lambda n: None, name="work")
    with closing(connect(":memory:")) as connection:
        numbers = (number for (number,) in connection.execute("VALUES (1), (2)"))
        assert asyncio.run(job.aenqueue_many(numbers)) == 2


@pytest.mark.parametrize(
    "text",
    [
        "https://me:SECRET@example.com:8443/SECRET?SECRET#SECRET",
        "https://me:SE/CRET@example.com/",
        "404 for url: 'http://example.com/a b?token=SECRET'",
        "Max retries exceeded with url: /hooks/SECRET (Caused by ...)",
        "URL can't contain control characters. '/hook/SECRET?name=Ann Lee' (found at least ' ')",
        "host=db password=SECRET dbname=shop",
    ],
)
def test_secrets_in_urls_are_cut_from_error_text(text):
    assert "CRET" not in redact(text)


def test_a_url_at_the_end_of_a_shell_command_keeps_the_semicolon_after_it():
    assert redact("curl https://example.com/SECRET; exit 3") == "curl https://example.com; exit 3"
