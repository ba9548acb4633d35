import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import nullcontext

import pytest
import redis
from redis.asyncio import Redis as AsyncRedis

from onceper import App, CronLock, MemoryCronLock, Run
from onceper.engine.phase import Phase
from onceper.engine.scheduling import cron_lock
from onceper.redis import RedisCronLock
from onceper.testing import run_until, wait
from tests.servers import Redis, free_port
from tests.support import until


@pytest.fixture(scope="module")
def redis_url():
    with Redis() as server:
        yield server.url()


def replica(clock, make_lock, ticks, database=":memory:", url=None):
    app = App(database, clock=clock)

    @app.service
    async def lock(client: AsyncRedis) -> CronLock:
        return make_lock(client) if url else make_lock()

    @app.service
    async def client() -> AsyncIterator[AsyncRedis]:
        async with AsyncRedis.from_url(url) if url else nullcontext() as client:
            yield client

    @app.cron("@every 10m")
    def purge(run: Run):
        ticks.append(run.tick.minute)

    return app


@pytest.mark.parametrize("kind", ["memory", "redis", "async redis", "memory on one database"])
def test_a_lock_gives_each_tick_to_one_replica(virtual, request, tmp_path, kind):
    memory, ticks = MemoryCronLock(), []
    url = "redis" in kind and request.getfixturevalue("redis_url")
    make_lock = {
        "redis": lambda _: RedisCronLock(url, prefix=kind),
        "async redis": lambda client: RedisCronLock(client, prefix=kind),
    }.get(kind, lambda: memory)
    database = tmp_path / "jobs.db" if "database" in kind else ":memory:"
    apps = [replica(virtual, make_lock, ticks, database, url) for _ in range(3)]
    with apps[0], apps[1], apps[2]:
        for _ in range(5):
            virtual.advance("10m")
            for app in apps:
                wait(app)
    assert ticks == [10, 20, 30, 40, 50]
    if url:
        assert 0 < redis.from_url(url).ttl(f"{kind}purge:2026-10-18T10:10:00Z") <= 86400


class Hangs:
    release = threading.Event()

    def claim(self, name, tick):
        return self.release.wait(30)


class HangsOnTheLoop:
    async def claim(self, name, tick):
        await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("make_lock", "why"),
    [
        (lambda: RedisCronLock(redis.Redis(host="127.0.0.1", port=free_port(), retry=None)), "raised ConnectionError"),
        (Hangs, "did not answer"),
        (HangsOnTheLoop, "did not answer"),
    ],
)
def test_a_lock_that_raises_or_hangs_skips_the_tick_and_says_why(virtual, caplog, monkeypatch, make_lock, why):
    monkeypatch.setattr(cron_lock, "LOCK_SECONDS", 0.2 if "answer" in why else 30)
    ticks = []
    app = replica(virtual, make_lock, ticks)
    run_until(app, "2026-10-18T10:25Z")
    assert (ticks, caplog.text.count(f"cron skipped: its lock {why}"), app.jobs.counts()) == ([], 2, {"skipped": 2})
    app.run_cron("purge")  # which does not ask the lock
    assert ticks == [25]


def test_a_lock_is_found_by_its_own_class_too(virtual):
    app, asked = App(":memory:", clock=virtual), []

    @app.service
    class Refuses:
        def claim(self, name, tick):
            asked.append((name, tick.minute))
            return False

    app.cron("@every 10m", lambda: 1 / 0, name="purge")
    run_until(app, "2026-10-18T10:10Z")
    assert (asked, app.jobs.counts()) == ([("purge", 10)], {})


class Held:
    """Answers at once, but for the cron `slow`."""

    def __init__(self):
        self.asked, self.release = threading.Event(), threading.Event()

    def claim(self, name, tick):
        if name == "slow":
            self.asked.set()
            self.release.wait()
        return True


def test_a_lock_that_hangs_for_one_cron_holds_up_no_other_and_a_stop_runs_the_tick_that_it_won(monkeypatch):
    monkeypatch.setattr(cron_lock, "LOCK_SECONDS", 60)
    app, runs = App(":memory:"), []
    app.service(Held)
    for name in ("slow", "quick"):
        app.cron("@every 1s", lambda name=name: runs.append(name), name=name)
    app.start()
    lock, engine = app.resolve(Held), app.engine
    until(lambda: runs == ["quick", "quick"])
    stopping = threading.Thread(target=app.stop)
    stopping.start()
    until(lambda: engine.stage.phase > Phase.RUNNING)
    lock.release.set()
    stopping.join()
    assert "slow" in runs
