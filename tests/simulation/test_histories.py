"""Histories that are too rare to leave to a short search. The world checks its promises at each step."""

from contextlib import closing

import pytest

from onceper.store import Store
from tests.simulation.world import OnlyClock, World


@pytest.fixture
def world(database, monkeypatch, kind):
    store = Store(database)
    with closing(store.database), closing(World(store.database, OnlyClock(), kind)) as world:
        yield world


@pytest.mark.parametrize("kind", ["plain"])
@pytest.mark.parametrize("mood", ["accepts", "is busy"])
@pytest.mark.parametrize("stages", [0, 1])
def test_a_late_worker_leaves_alone_a_new_job_that_was_given_its_pruned_key(world, mood, stages):
    sleeper, other = world.replicas
    world.mood = mood
    world.enqueue("a")
    world.work(sleeper, 1)
    sleeper.frozen = True
    world.wait(8)
    world.repair("happened", "a")
    world.wait(90)
    world.prune()
    world.enqueue("a")
    world.mood = "accepts"
    world.work(other, stages)
    world.work(sleeper, 3)
    assert world.rows["plain:a"][1] == ("running" if stages else "queued")
    world.heal()
    assert len(world.ledger.sends["plain:a", '"1"']) == 1


@pytest.mark.parametrize("kind", ["asks"])
def test_a_slow_read_before_the_mark_does_not_bring_the_lookup_forward(world):
    replica = world.replicas[0]
    world.mood = "acts at the last moment"
    world.enqueue("a")
    world.work(replica, 1)
    replica.finish()
    with world.fault(replica.wire, "is slow to answer", lambda: world.wait(24), only="read"):
        world.round(replica)
    world.work(replica, 6)
    world.heal()
    assert len(world.ledger.sends["asks:a", '"0"']) == 1


@pytest.mark.parametrize("kind", ["window"])
def test_a_slow_read_before_the_mark_does_not_stretch_the_dedupe_window(world):
    replica = world.replicas[0]
    world.mood = "acts, then crashes"
    world.enqueue("a")
    world.work(replica, 3)
    world.wait(2)
    world.work(replica, 1)
    replica.finish()
    with world.fault(replica.wire, "is slow to answer", lambda: world.wait(90), only="read"):
        world.round(replica)
    world.heal()
    assert world.rows["window:a"][1] == "unknown"


@pytest.mark.parametrize("kind", ["plain"])
def test_a_success_that_arrives_after_its_job_was_pruned_does_not_finish_the_next(world):
    replica = world.replicas[0]
    world.enqueue("a")
    world.work(replica, 1)
    replica.finish()
    with world.fault(replica.wire, "arrives late", None):
        world.round(replica)
    world.work(replica, 1)
    world.wait(90)
    world.prune()
    world.mood = "refuses"
    world.enqueue("a")
    world.work(replica, 1)
    world.heal()
    assert world.rows["plain:a"][1] == "failed"


@pytest.mark.parametrize("kind", ["asks"])
def test_a_request_that_is_cancelled_and_asked_about_at_once_is_given_until_its_deadline(world):
    worker = world.replicas[0]
    world.mood = "acts at the last moment"
    world.enqueue("a")
    world.work(worker, 3)
    world.repair("cancel", "a")
    while world.rows["asks:a"][1] == "running":
        world.round(worker)
    world.repair("ask", "a")
    world.heal()
    assert (world.rows["asks:a"][1], len(world.ledger.sends["asks:a", '"0"'])) == ("done", 1)
