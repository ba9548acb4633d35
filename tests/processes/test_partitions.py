"""A worker that loses the database while another has it, and a clock that steps while no worker is there to see."""

import signal
import threading
import time
from collections import Counter
from contextlib import closing

import pytest

from onceper import App, Request, Run
from onceper.store.drivers.postgres import Postgres
from onceper.testing import Receiver
from tests.servers import PgBouncer
from tests.support import connect, until


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_worker_that_is_cut_off_ends_its_crons_and_runs_with_a_lookup_before_another_takes_over(database, postgres):
    going, effects, overlaps, work_ends = Counter(), Counter(), [], threading.Event()

    def work(run: Run):
        name = run.key.partition(":")[0]
        overlaps.extend([run.key] * going[name])
        going[name] += 1
        try:
            until(lambda: work_ends.is_set() or run.cancelled.is_set())
            effects[name] += work_ends.is_set()
        finally:
            going[name] -= 1

    def replica(address):
        app = App(address, lease="2s", zone="UTC")
        app.cron("@every 1s", work, name="cron")
        for name in ("asks", "plain"):
            job = app.job(work, name=name, settle=0)
            if name == "asks":
                job.lookup(lambda: effects["asks"] > 0)
            job.enqueue(None, key="1")
        return app

    with PgBouncer(postgres) as line, replica(line.url(database.rpartition("/")[2])):
        until(lambda: going.total() == 3)
        with replica(database) as other:
            line.process.send_signal(signal.SIGSTOP)
            try:
                until(lambda: other.jobs.get("asks:1").attempt == 2 and other.jobs.counts("cron")["failed"])
                until(lambda: going == {"cron": 1, "asks": 1, "plain": 1})
            finally:
                work_ends.set()
                line.process.send_signal(signal.SIGCONT)
            until(lambda: other.jobs.get("asks:1").state == other.jobs.get("plain:1").state == "done")
    assert (overlaps, effects["asks"], effects["plain"]) == ([], 1, 1)


@pytest.mark.parametrize("drains", [False, True])
def test_a_worker_that_starts_after_a_step_of_the_clock_times_the_wait_for_a_no_itself(database, monkeypatch, drains):
    asked = []

    def replica():
        app = App(database)
        hook = app.delivery(lambda event: Request(receiver.url), name="hook", allow_private=True, timeout=1, backoff=0)
        hook.lookup(lambda: asked.append(1) or False)
        return app, hook

    arrivals = []
    with Receiver(
        script=lambda request: arrivals.append(time.monotonic()) or (504 if len(arrivals) == 1 else 200)
    ) as receiver:
        first, hook = replica()
        with first:
            hook.enqueue(1, key="1")
            until(lambda: first.jobs.get("hook:1").in_doubt_since)
        host, server = time.time, Postgres.server_time
        monkeypatch.setattr(time, "time", lambda: host() + 3600)
        monkeypatch.setattr(Postgres, "server_time", lambda self: server(self) + 3600)
        second, _ = replica()
        if drains:
            second.run_worker(1, drain=True)
        else:
            with second:
                until(lambda: second.jobs.get("hook:1").state == "done")
    assert arrivals[1] - arrivals[0] >= 2  # its timeout and its settle, in which the receiver may have been at work
    assert len(asked) > 1


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_cron_that_holds_sqlites_write_lock_past_its_lease_is_not_cut_off(database):
    app = App(database, lease="0.5s")

    @app.cron("@yearly")
    def rebuild(run: Run):
        with closing(connect(database)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            until(lambda: not app.engine.lease.good)
            app.engine.watchdog.look()
        until(lambda: app.engine.lease.good)
        assert not run.cancelled.is_set()

    with app:
        app.run_cron("rebuild")
