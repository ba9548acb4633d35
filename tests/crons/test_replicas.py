"""Real processes, on the real clock."""

import itertools
import signal
import threading

import pytest

from onceper import App
from onceper.testing import Receiver
from tests.servers import Redis
from tests.support import at, until

SOURCE = """
    import asyncio, json, os, urllib.request
    from onceper import App, CronLock, Run
    from onceper.redis import RedisCronLock

    app = App(lease="2s")

    if "REDIS" in os.environ:
        @app.service
        def lock() -> CronLock:
            return RedisCronLock(os.environ["REDIS"])

    @app.cron(os.environ.get("SPEC", "@every 1s"))
    async def beat(run: Run):
        body = json.dumps({"tick": run.tick.isoformat(), "pid": os.getpid()}).encode()
        with urllib.request.urlopen(os.environ["RECEIVER"], body) as reply:
            hang = reply.status == 202
        if hang:
            await asyncio.Event().wait()
"""


def seconds(requests):
    return [at(request.json["tick"]).timestamp() for request in requests]


def kill(workers, request):
    next(worker for worker in workers if worker.pid == request.json["pid"]).kill()


def survive_a_kill_between_ticks(project, **env):
    project.write(SOURCE)
    with Receiver() as receiver:
        workers = [project.worker("--log-level=debug", RECEIVER=receiver.url, **env) for _ in range(3)]
        first = len(receiver.requests)
        last = receiver.wait_for(first + 2)[-1]
        recorded = f"cron done: beat:{last.json['tick'][:19]}"
        until(lambda: any(recorded in worker.output() for worker in workers))
        kill(workers, last)
        ticks = seconds(receiver.wait_for(first + 6))
    assert len(set(ticks)) == len(ticks)
    assert {later - earlier for earlier, later in itertools.pairwise(ticks[first:])} == {1}


def test_every_tick_runs_once_on_three_replicas_although_one_is_killed(project, database):
    survive_a_kill_between_ticks(project, ONCEPER_DATABASE_URL=database)


def test_the_same_holds_with_no_database_and_a_redis_lock(project):
    with Redis() as redis:
        survive_a_kill_between_ticks(project, ONCEPER_DATABASE_URL=":memory:", REDIS=redis.url())


def test_a_replica_killed_in_mid_run_holds_its_cron_back_no_longer_than_its_lease(project, database):
    project.write(SOURCE)
    hung, armed = [], threading.Event()

    def script(request):
        if hung or not armed.is_set():
            return 200
        hung.append(request)
        return 202

    with Receiver(script=script) as receiver:
        workers = [project.worker(RECEIVER=receiver.url, ONCEPER_DATABASE_URL=database) for _ in range(3)]
        armed.set()
        kill(workers, until(lambda: hung)[0])
        count = receiver.requests.index(hung[0])
        cut, following = seconds(receiver.wait_for(count + 2))[count : count + 2]
    assert following - cut <= 3  # the first tick after the lease of 2 s
    [failed] = App(database).jobs.list(state="failed")
    assert (failed.tick.timestamp(), failed.error_class) == (cut, "worker_lost")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_ends_the_wait_for_a_run(project, number):
    project.write(SOURCE)
    with Receiver(202) as receiver:
        worker = project.worker("--timeout=1h", RECEIVER=receiver.url, ONCEPER_DATABASE_URL=":memory:")
        receiver.wait_for(1)
        worker.send_signal(number)
        until(lambda: "stopping" in worker.output())
        assert worker.poll() is None
        worker.send_signal(number)
        assert worker.wait(30) == 0
    assert "cron failed: beat" in worker.output()


def test_a_cron_with_no_zone_does_not_start_beside_a_replica_in_another_zone(project, database):
    project.write(SOURCE)
    env = {"ONCEPER_DATABASE_URL": database, "SPEC": "0 7 29 2 *"}
    project.worker(TZ="Europe/Paris", **env)
    project.worker(TZ="Europe/Paris", **env)
    refused = project.command("--app", "jobs:app", "run", TZ="Asia/Tokyo", **env)
    assert refused.returncode == 2
    assert "jobs.beat at jobs.py:" in refused.stderr
    assert "(Asia/Tokyo) while a live replica runs it in Europe/Paris" in refused.stderr
