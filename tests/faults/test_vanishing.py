"""The stored data goes away, or is swapped, under live workers."""

import os
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

from onceper import App, DatabaseError
from tests.processes.stage import logged, stop
from tests.support import connect, sql, until

ON_SQLITE = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def drop_tables(database):
    """The tables alone, so that whatever else the schema has is left behind."""
    if not database.startswith("postgresql:"):
        tables = sql(database, "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'onceper%'")
        with closing(connect(database)) as connection:
            connection.executescript(f"BEGIN IMMEDIATE; {''.join(f'DROP TABLE {t};' for (t,) in tables)} COMMIT")
        return
    tables = ", ".join(t for (t,) in sql(database, "SELECT tablename FROM pg_tables WHERE tablename ^@ 'onceper'"))

    def dropped():
        with suppress(psycopg.errors.DeadlockDetected):
            return not sql(database, f"DROP TABLE {tables} CASCADE")

    until(dropped)


def remove(database, *suffixes):
    for suffix in suffixes:
        os.remove(database + suffix)


def busy_workers(stage):
    """Two workers with some history, and a run that is still going."""
    workers, answer = stage.workers(2), stage.hold("plain:going")
    stage.enqueue("plain:before", "plain:going")
    stage.reach("done", "plain:before")
    stage.arrived("plain:going")
    return workers, answer


def assert_they_work_on(stage, workers, answer, *others):
    for worker in workers:
        logged(worker, "lost its lease")
    answer.set()
    stage.enqueue("plain:after")
    stage.reach("done", "plain:after", *others)
    stop(*workers)
    assert stage.requests() == Counter(["plain:before", "plain:going", "plain:after", *others])
    assert {job.key for job in stage.jobs.list()} == {"plain:after", *others}
    assert not stage.on_sqlite or sql(stage.database, "PRAGMA integrity_check") == [("ok",)]


def test_workers_make_their_dropped_tables_again_and_say_so(stage):
    workers, answer = busy_workers(stage)
    drop_tables(stage.database)
    assert_they_work_on(stage, workers, answer)


@ON_SQLITE
def test_workers_leave_a_deleted_file_for_a_new_one(stage):
    workers, answer = busy_workers(stage)
    remove(stage.database, "", "-wal", "-shm", "-leader")
    assert_they_work_on(stage, workers, answer)


@ON_SQLITE
def test_workers_do_not_open_a_replaced_file_until_the_old_ones_log_is_gone(stage):
    other = App(spare := Path(stage.database).with_name("spare.db"))
    other.job(lambda payload: None, name="plain").enqueue("x", key="spare")
    other.stop()
    workers, answer = busy_workers(stage)
    spare.replace(stage.database)
    for worker in workers:
        logged(worker, "was deleted or replaced while in use")
    with pytest.raises(DatabaseError, match="-wal and -shm"):
        stage.enqueue("plain:refused")
    remove(stage.database, "-wal", "-shm")
    assert_they_work_on(stage, workers, answer, "plain:spare")


@ON_SQLITE
def test_a_file_that_was_moved_away_and_put_back_has_lost_nothing(make_app, database):
    app, runs = make_app(lease="0.4s"), []
    job = app.job(lambda n: runs.append(n), name="work")
    job.enqueue(1, delay="1h")
    with app:
        os.rename(database, f"{database}.away")
        until(app.engine.stalled)
        assert not os.path.exists(database)
        os.rename(f"{database}.away", database)
        app.clock.advance("1h")
        until(lambda: runs == [1] and not app.engine.stalled())


def test_ticks_and_rules_go_on_in_the_new_tables(make_app, database, virtual):
    app, runs = make_app(lease="0.4s"), []
    app.cron("@every 10m", lambda: runs.append("tick"), name="purge")
    task = app.job(lambda title: runs.append(title), name="task")
    with app:
        first = app.engine.lease.id
        drop_tables(database)
        until(lambda: app.engine.lease.id != first)
        until(lambda: app.registry.runtime.store.schedules.get())
        app.rules.create(task, "rule", "@every 10m")
        virtual.advance("10m")
        until(lambda: sorted(runs) == ["rule", "tick"])


def test_a_worker_that_may_not_migrate_looks_ill_until_the_tables_are_back(make_app, database, caplog):
    make_app().jobs.counts()
    app, runs = make_app(migrate=False, lease="0.4s"), []
    job = app.job(lambda n: runs.append(n), name="work")
    with app:
        drop_tables(database)
        until(lambda: app.engine.stalled() and "run `onceper migrate`" in caplog.text)
        with pytest.raises(DatabaseError):
            app.status()
        make_app().jobs.counts()
        job.enqueue(1)
        until(lambda: runs and not app.engine.stalled())


@ON_SQLITE
def test_the_first_enqueue_after_the_file_was_deleted_lands_in_the_new_one(app, database):
    job = app.job(lambda n: None, name="work")
    job.enqueue(1, key="old")
    remove(database, "", "-wal", "-shm")
    job.enqueue(1, key="new")
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT key FROM onceper_jobs").fetchall() == [("work:new",)]
