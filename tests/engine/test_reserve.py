"""Claiming ahead of free slots. These use the real clock, since under a virtual one no run takes any time."""

import threading

import pytest

from onceper import App
from onceper.engine.worker import reserve
from tests.support import sql, until

JOBS = 60
FIRST_SLOW = 10


@pytest.fixture
def app(make_app, monkeypatch):
    """However busy the machine, each run counts as quick, and no reserve goes stale."""
    monkeypatch.setattr(reserve, "SPAN_SECONDS", 3600)
    monkeypatch.setattr(reserve, "STALE_SECONDS", 3600)
    return make_app(clock=None, concurrency=1)


class Backlog:
    """Quick jobs, of which one waits for `go`."""

    def __init__(self, app, **options):
        self.ran, self.is_held, self.go = [], threading.Event(), threading.Event()
        self.holds_the_rest = False

        @app.job(**options)
        def work(number: int):
            self.ran.append(number)
            if number == FIRST_SLOW or self.holds_the_rest:
                self.is_held.set()
                self.go.wait(30)

        self.job = work
        for number in range(JOBS):
            work.enqueue(number, key=str(number))


def claimed_but_unstarted(database):
    last_started = f"(SELECT id FROM onceper_jobs WHERE key = 'work:{FIRST_SLOW}')"
    return sql(database, f"SELECT count(*) FROM onceper_jobs WHERE id > {last_started} AND state = 'running'")[0][0]


@pytest.mark.parametrize(
    ("options", "has_lookup", "is_claimed_ahead"),
    [
        ({"if_unknown": "retry"}, False, True),
        ({}, False, False),
        ({"if_unknown": "retry"}, True, False),
        ({"if_unknown": "retry", "dedupes_for": "24h"}, False, False),
        ({"if_unknown": "retry", "concurrency": 100}, False, False),
        ({"if_unknown": "retry", "expires": "1h"}, False, False),
        ({"if_unknown": "retry", "subject": lambda number: "acme"}, False, False),
    ],
)
def test_only_what_a_kill_cannot_put_in_doubt_is_claimed_ahead(app, database, options, has_lookup, is_claimed_ahead):
    backlog = Backlog(app, **options)
    if has_lookup:
        backlog.job.lookup(lambda: False)
    with app:
        assert backlog.is_held.wait(30)
        assert claimed_but_unstarted(database) == (JOBS - FIRST_SLOW - 1 if is_claimed_ahead else 0)
        assert backlog.ran == list(range(FIRST_SLOW + 1))
        backlog.go.set()
        until(lambda: app.jobs.counts()["done"] == JOBS)
    assert backlog.ran == list(range(JOBS))


@pytest.mark.parametrize("own", [{"expires": "1h"}, {"debounce": "label", "delay": 0}], ids=["expires", "debounce"])
def test_a_job_with_an_expiry_or_a_label_waits_for_a_free_slot(app, database, own):
    backlog = Backlog(app, if_unknown="retry")
    special = backlog.job.enqueue(JOBS, **own)
    with app:
        assert backlog.is_held.wait(30)
        assert claimed_but_unstarted(database)
        assert app.jobs.get(special.key).state == "queued"
        backlog.go.set()
        until(lambda: app.jobs.counts()["done"] == JOBS + 1)


def test_another_names_outcome_is_written_at_once(make_app, app, database):
    app, may_end = make_app(clock=None, concurrency=2), threading.Event()
    charge = app.job(lambda _: may_end.wait(30), name="charge")
    backlog = Backlog(app, if_unknown="retry")
    app.pause("work")
    charge.enqueue(1, key="1")
    with app:
        until(lambda: app.jobs.get("charge:1").state == "running")
        app.resume("work")
        assert backlog.is_held.wait(30)
        assert claimed_but_unstarted(database)
        backlog.holds_the_rest = True
        may_end.set()
        until(lambda: app.jobs.get("charge:1").state == "done", 20)
        backlog.go.set()


def test_a_stop_hands_back_what_has_not_started(app, database):
    backlog = Backlog(app, if_unknown="retry")
    with app:
        assert backlog.is_held.wait(30)
        assert claimed_but_unstarted(database)
        app.engine.wind_down()
        app.engine.worker.routine.wake()
        until(lambda: not claimed_but_unstarted(database), 20)
        backlog.go.set()
    waiting = app.jobs.list(state="queued")
    assert backlog.ran == list(range(FIRST_SLOW + 1))
    assert [(job.attempt, job.started_at, len(job.history)) for job in waiting] == [(0, None, 0)] * (
        JOBS - FIRST_SLOW - 1
    )


def test_when_runs_turn_slow_another_worker_gets_the_rest(make_app, database, monkeypatch):
    monkeypatch.setattr(reserve, "SPAN_SECONDS", 3600)
    slow, other, ran_elsewhere = make_app(clock=None, concurrency=1), make_app(clock=None), []
    backlog = Backlog(slow, if_unknown="retry")
    other.job(lambda number: ran_elsewhere.append(number), name="work", if_unknown="retry")
    with slow:
        assert backlog.is_held.wait(30)
        with other:
            until(lambda: len(ran_elsewhere) == JOBS - FIRST_SLOW - 1)
        backlog.go.set()
    assert sorted(backlog.ran + ran_elsewhere) == list(range(JOBS))
    assert {job.attempt for job in slow.jobs.list()} == {1}
    assert sql(database, f"SELECT revision FROM onceper_jobs WHERE key = 'work:{JOBS - 1}'")[0][0] > 2


def test_two_kills_lose_none_and_make_a_suspect_of_none_that_had_not_started(project, database):
    project.write(f"""
        import os, signal
        from onceper import App, Run
        from onceper.engine.worker import reserve

        reserve.SPAN_SECONDS = reserve.STALE_SECONDS = 3600
        app, ledger = App({database!r}, lease=2, concurrency=1), open("ledger", "a", buffering=1)

        @app.job(if_unknown="retry")
        async def work(number: int, run: Run):
            if number == 50 and run.attempt <= 2:
                os.kill(os.getpid(), signal.SIGKILL)
            print(number, file=ledger)
    """)
    caller = App(database)
    caller.job(lambda number: None, name="work").enqueue_many(range(200), key=str)
    project.python("-m", "onceper", "--app", "jobs:app", "run").wait(60)
    assert caller.jobs.counts()["running"] > 150
    project.python("-m", "onceper", "--app", "jobs:app", "run").wait(60)
    project.worker()
    until(lambda: caller.jobs.counts()["done"] == 200, 60)
    caller.stop(0)
    assert set(map(int, (project.folder / "ledger").read_text().split())) == set(range(200))
    assert sql(database, "SELECT key FROM onceper_jobs WHERE lost > 1") == [("work:50",)]
