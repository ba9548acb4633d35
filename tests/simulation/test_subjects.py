"""Random histories of many jobs for a few subjects, under rests, pauses, limits and faults. None may be stranded."""

import logging
from contextlib import closing, suppress

import pytest
from hypothesis.stateful import initialize, invariant, rule

from onceper.engine.worker.departures import Departures
from onceper.engine.worker.releaser import Releaser
from onceper.errors import DatabaseError
from onceper.model.limits import Limit
from onceper.store import Store
from tests.simulation.searching import FAULTS, RUNS, TRIPS, WHO, WorldMachine, one_of, run_machine
from tests.simulation.world import OnlyClock, World

SUBJECTS = ["ada", "bo", "cy"]
SUBJECT = one_of(["ada", *SUBJECTS])
MOOD = one_of(["crashes", "crashes", "drops it", "accepts", "is busy", "acts, then crashes"])
SECONDS = one_of([2, 8, 24, 700, 2 * 86400])
OPTIONS = {
    "free": {},
    "ordered": {"ordered": True},
    "one at a time": {"subject_concurrency": 1},
    "slow": {"subject_rate": "1/s", "concurrency": 2},
}


class Customers(World):
    def __init__(self, database, clock, kind, options):
        self.options, self.subject_of, self.newest_sent = OPTIONS[options], {}, {}
        super().__init__(database, clock, kind)

    def _register(self):
        return super()._register(**self.options)

    def send(self, subject, count):
        for _ in range(count):
            payload = str(next(self.numbers))
            self.subject_of[self.job.enqueue(payload, key=payload, subject=subject).key] = subject

    async def _arrive(self, deadline):
        key, _ = self._job()
        subject, number = self.subject_of[key], int(key.partition(":")[2])
        if self.options.get("ordered"):
            self.ledger.require(number >= self.newest_sent.get(subject, 0), "in order", key)
        self.newest_sent[subject] = number
        return await super()._arrive(deadline)

    def round(self, replica):
        if not replica.waiting:
            with suppress(DatabaseError):
                replica.engine.releaser.hurry()
                replica.engine.releaser._pass()
        super().round(replica)

    def check(self):
        super().check()
        running = [self.subject_of[key] for key, (_, state, _) in self.rows.items() if state == "running"]
        if self.options.get("ordered") or self.options.get("subject_concurrency"):
            assert len(running) == len(set(running)), f"within its limit: {running}"

    def heal(self):
        """Jobs would also leave a rest after a day, so first see that a probe gets them out."""
        self.mood = "accepts"
        self.lift_pauses()
        resting = "SELECT key FROM onceper_jobs WHERE state = 'queued' AND lane LIKE '%resting'"
        for _ in range(4):
            self.wait(600)
            for replica in self.replicas:
                self.work(replica, 8)
        assert not self.database.read(resting), "a rest ends within a probe of its receiver's recovery"
        super().heal()

    def lift_pauses(self):
        """Not by `resume`, which would also end the rests."""
        for subject in SUBJECTS:
            self.runtime.store.subject_pauses.remove(self.kind, subject)


class Machine(WorldMachine):
    def __init__(self, database, clock):
        super().__init__()
        self.parts, self.world = (database, clock), None

    @initialize(kind=one_of(["bare", "window", "asks"]), options=one_of(list(OPTIONS)), subject=SUBJECT)
    def begin(self, kind, options, subject):
        self.world = Customers(*self.parts, kind, options)
        self.world.send(subject, 7)

    @rule(subject=SUBJECT, count=one_of([1, 3]))
    def enqueue(self, subject, count):
        self.world.send(subject, count)

    @rule(who=WHO, stages=one_of([12, 1, 2, 4]), mood=MOOD)
    def work(self, who, stages, mood):
        self.world.mood = mood
        self.world.work(self.world.replicas[who], stages)

    @rule(who=WHO, how=FAULTS, trip=TRIPS)
    def make_a_round_with_a_fault(self, who, how, trip):
        world, replica = self.world, self.world.replicas[who]
        replica.finish()
        with world.fault(replica.wire, how, lambda: world.work(world.replicas[1 - who], 3), only=trip[0], skip=trip[1]):
            world.round(replica)

    @rule()
    def arrive_late(self):
        self.world.arrive_late()

    @rule(seconds=SECONDS)
    def wait(self, seconds):
        self.world.wait(seconds)

    @rule(who=WHO, seconds=SECONDS)
    def crash(self, who, seconds):
        self.world.restart(who)
        self.world.wait(seconds)

    @rule(subject=SUBJECT, action=one_of(["pause", "resume"]))
    def switch(self, subject, action):
        getattr(self.world.app, action)(self.world.kind, subject=subject)

    @invariant()
    def promises_hold(self):
        self.world.check()


@pytest.fixture
def search(caplog):
    caplog.set_level(logging.CRITICAL, "onceper")
    clock, opened = OnlyClock(), []

    def search(address, runs):
        opened.append(database := Store(address).database)
        run_machine(lambda: Machine(database, clock), runs)

    yield search
    for database in opened:
        database.close()


@pytest.mark.timeout(0 if RUNS else 180)
def test_no_job_is_stranded_through_any_history(search, database):
    on_postgres = database.startswith("postgresql:")
    search(database if on_postgres else ":memory:", RUNS or (4 if on_postgres else 25))


@pytest.mark.parametrize(
    ("owner", "name", "instead", "broken"),
    [
        (Releaser, "_free_subjects", lambda *given: [], "every job ends"),
        (Releaser, "_under_rests", lambda *given: ([], [], []), "every job ends|within a probe"),
        (Departures, "release", lambda *given: [], "every job ends"),
        (Limit, "room", lambda limit, wanted, *given: wanted, "within its limit|in order"),
    ],
    ids=["pauses", "rests", "busy origins", "limits"],
)
def test_it_catches_the_removal_of(monkeypatch, caplog, owner, name, instead, broken):
    def history():
        with (
            closing(Store(":memory:").database) as database,
            closing(Customers(database, OnlyClock(), "bare", "one at a time" if owner is Limit else "free")) as world,
        ):
            world.app.pause("bare", subject="bo")
            world.send("bo", 1)
            world.send("ada", 12)
            world.mood = "crashes"
            for _ in range(12):
                world.round(world.replicas[0])
                world.replicas[0].finish(1)
            world.work(world.replicas[0], 12)
            world.heal()

    caplog.set_level(logging.CRITICAL, "onceper")
    history()
    monkeypatch.setattr(owner, name, instead)
    with pytest.raises(AssertionError, match=broken):
        history()
