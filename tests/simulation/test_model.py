"""Random histories of faults, on the real engine and stores. CONTRIBUTING.md says how to search for longer."""

import logging

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from onceper.model import transitions
from onceper.store import Store, schema
from tests.simulation.outside import MOODS
from tests.simulation.replica import Wire
from tests.simulation.searching import FAULTS, RUNS, STAGES, TRIPS, WHO, WorldMachine, one_of, run_machine
from tests.simulation.world import KINDS, OnlyClock, World

NAMES, MOOD = one_of([0, 0, 0, 0, 1, 2]), one_of(list(MOODS))
SECONDS = one_of([8, 2, 24, 48, 90, 3 * 86400])
REPAIRS = one_of(["not happened", "retry", "cancel", "happened", "ask"])


class Machine(WorldMachine):
    def __init__(self, database, clock, kinds):
        super().__init__()
        self.parts, self.kinds, self.world = (database, clock), kinds, None

    @initialize(data=st.data(), mood=MOOD, stages=STAGES)
    def begin(self, data, mood, stages):
        self.world = world = World(*self.parts, data.draw(one_of(self.kinds)))
        self.names = data.draw(st.permutations(["a", "ann", "b"]))  # most steps concern the first, so that they meet
        world.mood = mood
        world.enqueue(self.names[0])
        world.work(world.replicas[0], stages - 1)

    def woken(self, who):
        self.world.replicas[who].frozen = False
        return self.world.replicas[who]

    @rule(name=NAMES)
    def enqueue_or_replay(self, name):
        self.world.enqueue(self.names[name])

    @rule(who=WHO, stages=STAGES, mood=MOOD)
    def work(self, who, stages, mood):
        self.world.mood = mood
        self.world.work(self.woken(who), stages)

    @rule(who=WHO, finish=one_of([0, 1]))
    def make_a_round(self, who, finish):
        self.woken(who).finish(finish)
        self.world.round(self.woken(who))

    @rule(who=WHO, how=FAULTS, trip=TRIPS, frozen=st.booleans(), seconds=SECONDS, stages=STAGES)
    def make_a_round_with_a_fault(self, who, how, trip, frozen, seconds, stages):
        world, replica = self.world, self.woken(who)

        def meanwhile():
            replica.frozen = frozen  # or else only its worker's thread waits, and its lease is renewed
            other = self.woken(1 - who)
            world.wait(seconds)
            world.work(other, stages - 1)
            replica.frozen = False

        replica.finish()
        with world.fault(replica.wire, how, meanwhile, only=trip[0], skip=trip[1]):
            world.round(replica)

    @rule()
    def arrive_late(self):
        self.world.arrive_late()

    @rule(seconds=SECONDS)
    def wait(self, seconds):
        self.world.wait(seconds)

    @rule(who=WHO, seconds=SECONDS, stages=STAGES)
    def freeze(self, who, seconds, stages):
        self.world.replicas[who].frozen = True
        other = self.woken(1 - who)
        self.world.wait(seconds)
        self.world.work(other, stages - 1)

    @rule(who=WHO, seconds=SECONDS)
    def crash(self, who, seconds):
        self.world.restart(who)
        self.world.wait(seconds)

    @rule(who=WHO)
    def stop_runs(self, who):
        self.world.stop_runs(self.woken(who))

    @rule(how=REPAIRS, name=NAMES, who=WHO, raced=st.booleans())
    def repair(self, how, name, who, raced):
        world = self.world
        meanwhile = lambda: world.work(self.woken(who), 2 * raced)  # noqa: E731
        with world.fault(world.runtime.store.database, "is slow to arrive", meanwhile):
            world.repair(how, self.names[name])

    @rule(paused=one_of([False, False, True]), lookups_work=one_of([True, True, False]))
    def switch(self, paused, lookups_work):
        (self.world.app.pause if paused else self.world.app.resume)()
        self.world.lookups_work = lookups_work

    @rule(seconds=one_of([90, 3 * 86400]), name=NAMES, dismiss=st.booleans())
    def prune_and_enqueue(self, seconds, name, dismiss):
        if dismiss:
            self.world.repair("happened", self.names[name])
            self.world.repair("cancel", self.names[name])
        self.world.wait(seconds)
        self.world.prune()
        self.world.enqueue(self.names[name])

    @invariant()
    def promises_hold(self):
        self.world.check()


@pytest.fixture
def search(monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL, "onceper")
    clock, opened = OnlyClock(), []

    def search(address, runs, kinds=KINDS):
        opened.append(database := Store(address).database)
        run_machine(lambda: Machine(database, clock, kinds), runs)

    yield search
    for database in opened:
        database.close()


@pytest.mark.timeout(0 if RUNS else 180)
def test_the_promises_hold_through_any_history(search, database):
    on_postgres = database.startswith("postgresql:")
    search(database if on_postgres else ":memory:", RUNS or (20 if on_postgres else 60))


def without(text, part, instead=""):
    assert part in text, f"the product no longer has {part!r}, so this test must remove it in another way"
    return text.replace(part, instead)


def rewrite(monkeypatch, part):
    """Make a condition always true, in each statement on its way to the database."""
    batch = Wire.batch

    def rewritten(self, statements, **options):
        return batch(self, [(sql.replace(part, "TRUE"), params) for sql, params in statements], **options)

    monkeypatch.setattr(Wire, "batch", rewritten)


def test_it_catches_the_removal_of_the_fence(search, monkeypatch):
    rewrite(monkeypatch, "j.revision = r.revision")
    with pytest.raises(AssertionError, match=r"done is final|no second send|no two live holders|doubt is visible"):
        search(":memory:", 1000)


def test_it_catches_the_removal_of_the_unique_key(search, monkeypatch):
    first, second, *later = schema.migrations("sqlite")
    second = without(second, "key TEXT NOT NULL UNIQUE", "key TEXT NOT NULL")
    monkeypatch.setattr(schema, "migrations", lambda dialect: [first, second, *later])
    with pytest.raises(AssertionError, match="one job per key"):
        search(":memory:", 1000)


@pytest.mark.parametrize("kind", ["plain", "bare"])
def test_it_catches_the_removal_of_the_doubt_rule(search, monkeypatch, kind):
    counted = transitions._counted
    monkeypatch.setattr(transitions, "_counted", lambda *given: counted(*given)._replace(doubt_since=None))
    with pytest.raises(AssertionError, match="no second send"):
        search(":memory:", 1000, [kind])


def test_it_catches_a_dedupe_window_that_never_closes(search, monkeypatch):
    monkeypatch.setattr(transitions, "hold_reason", lambda *given: None)
    with pytest.raises(AssertionError, match="no second send"):
        search(":memory:", 1000, ["window"])
