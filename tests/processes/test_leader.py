"""Real replicas make a rule's occurrences, which a receiver counts."""

import os
import signal
from datetime import datetime

import pytest

from onceper.store.workers import Rank
from tests.processes.stage import kill, logged, stop
from tests.support import sql, until

pytestmark = pytest.mark.long

ALL_THREE = pytest.mark.parametrize("database", ["sqlite", "postgres", "pgbouncer"], indirect=True)


def leaders(stage, rank=Rank.STAND_IN):
    return [pid for (pid,) in sql(stage.database, f"SELECT pid FROM onceper_workers WHERE leader >= {rank:d}")]


def the_leader(stage, among):
    [leader] = until(lambda: len(found := [p for p in among if p.pid in leaders(stage)]) == 1 and found)
    return leader


def every_second(stage):
    return stage.app.rules.create("create_task", "x", "@every 1s", catch_up="all", attempts=5)


def booked(stage):
    """The second of each occurrence, once for each task that it made."""
    keys = [key for (key,) in sql(stage.database, "SELECT title FROM tasks")]
    return sorted(datetime.fromisoformat(key.split(":", 3)[3]).timestamp() for key in keys)


def more(stage, count=2):
    before = len(booked(stage))
    until(lambda: len(booked(stage)) >= before + count)


def assert_each_once(stage, rule):
    stage.app.rules.pause(rule)
    until(lambda: set(stage.jobs.counts()) == {"done"})
    first = rule.next_run_at.timestamp()
    assert booked(stage) == [first + n for n in range(len(booked(stage)))]


@ALL_THREE
def test_each_occurrence_makes_one_task_although_the_leader_is_killed_and_the_next_frozen(stage):
    sql(stage.database, "CREATE TABLE tasks (title TEXT)")
    replicas = stage.workers(3)
    rule = every_second(stage)
    more(stage)
    kill(first := the_leader(stage, replicas))
    replicas.remove(first)
    second = the_leader(stage, replicas)
    more(stage)
    stage.freeze(second)
    more(stage)
    second.send_signal(signal.SIGCONT)
    more(stage)
    assert_each_once(stage, rule)
    the_leader(stage, replicas)
    stop(*replicas)


def test_two_leaders_are_harmless(stage, project):
    sql(stage.database, "CREATE TABLE tasks (title TEXT)")
    project.write("""
        from onceper.store.drivers.locks import FileLock
        from onceper.store.drivers.postgres import _AdvisoryLock
        from tests.processes.apps.jobs import app

        FileLock.hold = _AdvisoryLock.hold = lambda self: True
    """)
    project.worker(), project.worker()
    until(lambda: len(leaders(stage, Rank.HOLDER)) == 2)
    rule = every_second(stage)
    more(stage, 3)
    assert_each_once(stage, rule)


def test_a_lone_process_leads_at_once_and_a_stopped_leader_hands_over_the_lock(stage):
    first = stage.worker()
    assert first.output().index(" leads") < first.output().index(" started on ")
    second = stage.worker()
    stop(first)
    logged(second, " leads")
    until(lambda: leaders(stage, Rank.HOLDER) == [second.pid])


@pytest.mark.parametrize("database", ["pgbouncer"], indirect=True)
def test_behind_a_pooler_no_session_lock_is_left_on_a_shared_connection(stage):
    the_leader(stage, [stage.worker()])
    ours = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    assert sql(stage.database, f"SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND {ours}") == []


def test_a_forked_child_does_not_keep_its_killed_parents_lock(stage, project):
    project.write("""
        import os, signal
        from tests.processes.apps.jobs import app

        app.start()
        if not os.fork():
            print("forked", flush=True)
        signal.pause()
    """)
    parent = project.python("jobs.py")
    logged(parent, "forked")
    other = stage.worker()
    try:
        kill(parent)
        until(lambda: other.pid in leaders(stage, Rank.HOLDER))
    finally:
        os.killpg(parent.pid, signal.SIGKILL)
