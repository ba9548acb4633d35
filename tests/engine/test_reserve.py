"""Claiming ahead of free slots. These use the real clock, since under a virtual one no run takes any time."""

import threading
from collections import Counter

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

        @app.job(**options)
        def work(number: int):
            self.ran.append(number)
            if number == FIRST_SLOW:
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


def test_a_stop_hands_back_what_has_not_started(app):
    backlog = Backlog(app, if_unknown="retry")
    with app:
        assert backlog.is_held.wait(30)
        app.engine.wind_down()
        backlog.go.set()
    waiting = app.jobs.list(state="queued")
    assert backlog.ran == list(range(FIRST_SLOW + 1))
    assert [(job.attempt, len(job.history)) for job in waiting] == [(0, 0)] * (JOBS - FIRST_SLOW - 1)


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


def test_subjects_take_turns_and_priority_holds(app):
    ran = []
    work = app.job(lambda pair: ran.append(pair), name="work", if_unknown="retry")
    for subject in "abc":
        for priority in range(10):
            work.enqueue([subject, priority], subject=subject, priority=priority)
    with app:
        until(lambda: len(ran) == 30)
    for subject in "abc":
        assert [priority for one, priority in ran if one == subject] == list(reversed(range(10)))
    for started in range(3, 30):
        counts = Counter(subject for subject, _ in ran[:started])
        assert max(counts.values()) - min(counts[subject] for subject in "abc") <= 2


def test_a_kill_loses_none(project, database):
    project.write(f"""
        import os, pathlib, signal
        from onceper import App
        from onceper.engine.worker import reserve

        reserve.SPAN_SECONDS = reserve.STALE_SECONDS = 3600
        app, ledger = App({database!r}, lease=2), open("ledger", "a", buffering=1)

        @app.job(if_unknown="retry")
        async def work(number: int):
            if number == 200 and not (killed := pathlib.Path("killed")).exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            print(number, file=ledger)
    """)
    caller = App(database)
    caller.job(lambda number: None, name="work").enqueue_many(range(1000))
    project.python("-m", "onceper", "--app", "jobs:app", "run").wait(60)
    assert caller.jobs.counts()["running"] > 100
    project.worker()
    until(lambda: caller.jobs.counts()["done"] == 1000, 60)
    caller.stop(0)
    assert set(map(int, (project.folder / "ledger").read_text().split())) == set(range(1000))
