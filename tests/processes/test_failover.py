"""A real primary dies under load, and its synchronous standby is promoted."""

import itertools
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from onceper import DatabaseError
from tests.processes.stage import Stage, stop
from tests.servers import Postgres, Standby
from tests.support import sql, until

KINDS = ("delivery", "looked_up", "plain", "repeatable")


def keep_enqueueing(stage, accepted, enough):
    """A key is asked for again only while that raises. If an accepted job were forgotten, it would stay lost."""

    def is_accepted(key):
        with suppress(DatabaseError):
            stage.enqueue(key)
            return True

    for number, kind in enumerate(itertools.cycle(KINDS)):
        if enough.is_set():
            return
        key = f"{kind}:{number}"
        until(lambda key=key: is_accepted(key))
        accepted.append(key)


def die_with_commits_unsent(primary):
    """The worst moment: the primary has commits of a worker's on its disk that the standby will never get."""
    [(sender,)] = sql(primary.url(), "SELECT pid FROM pg_stat_replication")
    os.kill(sender, signal.SIGSTOP)
    try:
        waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name = 'worker'"
        until(lambda: sql(primary.url(), waiting))
        primary.process.send_signal(signal.SIGQUIT)
    finally:
        os.kill(sender, signal.SIGKILL)
    primary.process.wait()


def test_a_failover_under_load_doubles_nothing_and_loses_nothing(project):
    with Postgres(fsync="off", synchronous_standby_names="*") as primary, Standby(primary) as standby:
        until(lambda: sql(primary.url(), "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        both = f"postgresql://onceper@127.0.0.1:{primary.port},127.0.0.1:{standby.port}/postgres"
        with closing(Stage(project, both)) as stage, ThreadPoolExecutor() as threads:
            in_flight = [f"{kind}:held" for kind in KINDS]
            answers = stage.hold(*in_flight)
            stage.enqueue(*in_flight)
            # The workers must wait for the standby even where their sessions are told not to.
            careless = f"{both}?application_name=worker&options=-c%20synchronous_commit%3Dlocal"
            workers = stage.workers(2, LEASE="30", ONCEPER_DATABASE_URL=careless)
            stage.arrived(*in_flight)

            accepted, enough = [], threading.Event()
            producer = threads.submit(keep_enqueueing, stage, accepted, enough)
            try:
                until(lambda: len(stage.receiver.requests) > 200)
                die_with_commits_unsent(primary)
                answers.set()
                assert sql(standby.url(), "SELECT pg_promote()") == [(True,)]
                before = len(accepted)
                until(lambda: len(accepted) > before + 200)
            finally:
                enough.set()
            producer.result()

            owed = in_flight + accepted
            until(lambda: stage.jobs.counts() == {"done": len(owed)})
            beats = "SELECT id, beats FROM onceper_workers"
            assert len(sql(standby.url(), beats)) == 2
            stop(*workers)
            assert sql(standby.url(), beats) == []  # Each worker has reached the new primary, to give up its lease.
            assert stage.requests() == Counter(owed)
