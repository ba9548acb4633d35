"""Slow runs, rival leaders, poolers and lost connections."""

import threading
from collections import Counter

import pytest

from onceper import DatabaseError, Request
from onceper.engine import routine
from onceper.engine.worker.windows import FIRST_FOR_AN_ORIGIN
from onceper.store.drivers.locks import FileLock
from onceper.store.drivers.postgres import _AdvisoryLock
from onceper.testing import Receiver, Reply, wait
from tests.crons.test_ticks import minutes, ticking
from tests.support import sql, until


def beats(database):
    return sql(database, "SELECT min(beats) FROM onceper_workers")[0][0]


def test_runs_that_take_three_leases_stay_with_their_worker_under_a_leader_that_lacks_them(make_app, database):
    leader, *owners = [make_app(lease="0.6s") for _ in range(3)]
    release, runs = threading.Event(), []
    with Receiver(Reply(200, hold=release)) as receiver:
        for app in owners:
            slow = app.job(lambda _: (runs.append(1), release.wait()), name="slow", if_unknown="retry")
            send = app.delivery(lambda _: Request(receiver.url), name="send", timeout="2m", allow_private=True)
        slow.enqueue(None), send.enqueue(None)
        for app in (leader, *owners):
            app.start()
        receiver.wait_for(1)
        until(lambda: beats(database) > 12)
        assert leader.engine.leader.leads and leader.jobs.counts() == {"running": 2}
        release.set()
        until(lambda: leader.jobs.counts() == {"done": 2})
        assert (len(runs), len(receiver.requests)) == (1, 1)


def test_a_receiver_that_never_answers_holds_up_no_other_name(app):
    with Receiver(script=lambda request: Reply(200, hold=never)) as receiver:
        never = threading.Event()
        app.delivery(lambda _: Request(receiver.url), name="stuck", allow_private=True).enqueue_many(range(2000))
        other = app.delivery(lambda _: None, name="other")
        app.start()
        receiver.wait_for(FIRST_FOR_AN_ORIGIN)
        other.enqueue_many(range(50))
        until(lambda: app.jobs.counts("other") == {"done": 50})
        assert len(receiver.requests) == FIRST_FOR_AN_ORIGIN
        assert app.jobs.counts("stuck").keys() == {"running", "queued"}
        app.stop(0)


@pytest.mark.parametrize("database", ["sqlite", "pgbouncer"], indirect=True)
def test_three_leaders_in_one_process_run_each_tick_and_occurrence_once(make_app, virtual, monkeypatch):
    for lock in (FileLock, _AdvisoryLock):
        monkeypatch.setattr(lock, "hold", lambda self: True)
    apps, ticks, runs = [make_app() for _ in range(3)], [], []
    for app in apps:
        ticking(app, ticks=ticks)
        task = app.job(lambda _: runs.append(virtual.now()), name="task")
        app.start()
    app.rules.create(task, None, "@every 10m")
    assert len({app.engine.lease.id for app in apps if app.engine.leader.leads}) == 3
    for _ in range(8):  # past the five runs after which psycopg would prepare a statement
        virtual.advance("10m")
        for app in apps:
            wait(app)
    assert minutes(ticks) == minutes(runs) == list(range(10, 81, 10))


@pytest.mark.parametrize("database", ["pgbouncer"], indirect=True)
def test_behind_a_pooler_a_backlog_leaves_no_error_and_no_prepared_statement(make_app, database, caplog):
    apps, runs = [make_app(concurrency=2) for _ in range(2)], Counter()
    for app in apps:
        job = app.job(lambda n: runs.update([n]), name="work")
        app.start()
    for number in range(100):
        job.enqueue(number)
    until(lambda: app.jobs.counts() == {"done": 100})
    assert (runs, caplog.text) == (Counter(range(100)), "")
    assert not any(sql(database, "SELECT name FROM pg_prepared_statements") for _ in range(8))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("error", [DatabaseError("it is away"), SystemExit()], ids=repr)
def test_a_scheduler_that_fails_2000_times_at_a_tick_shows_it_and_goes_on(make_app, virtual, monkeypatch, error):
    monkeypatch.setattr(routine, "RETRY_SECONDS", 0)
    monkeypatch.setattr("onceper.engine.engine.STALL_SECONDS", 0)
    app, failures = make_app(lease="0.4s"), []
    ticks = ticking(app)

    def fail(*_):
        failures.append(1)
        raise error.with_traceback(None)

    with app:
        with monkeypatch.context() as broken:
            broken.setattr(app.registry.runtime.store.schedules, "get", fail)
            virtual.advance("10m")
            until(lambda: len(failures) > 2000 and "scheduler thread" in (app.engine.stalled() or ""))
        until(lambda: minutes(ticks) == [10] and not app.engine.stalled())


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_worker_whose_connections_are_cut_listens_again(app, database):
    ours = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'onceper'"
    listeners = lambda: set(sql(database, f"SELECT pid {ours} AND query ^@ 'LISTEN'"))  # noqa: E731
    with app:
        before = until(listeners)
        sql(database, f"SELECT pg_terminate_backend(pid) {ours}")
        until(lambda: listeners() - before)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_many_connections_to_one_file_enqueue_and_work_with_no_error(make_app, caplog):
    apps, runs = [make_app() for _ in range(4)], []
    jobs = [app.job(lambda n: runs.append(n), name="work") for app in apps]
    writers = [threading.Thread(target=lambda j=job: [j.enqueue(n) for n in range(50)]) for job in jobs]
    for starter in (*apps, *writers):
        starter.start()
    until(lambda: apps[0].jobs.counts() == {"done": 200})
    assert (Counter(runs), caplog.text) == (dict.fromkeys(range(50), 4), "")
