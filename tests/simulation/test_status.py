"""If work that is owed has not happened, status names it and its step clears it. If all has, it is healthy."""

import contextvars
import dataclasses
import logging
from contextlib import closing

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from onceper.engine import subjects
from onceper.engine.worker import executor
from onceper.ops.door import Ops
from onceper.store import Store
from tests.simulation.duty import MOODS, SUBJECTS, Duty, Options
from tests.simulation.on_call import follow_all
from tests.simulation.searching import FAULTS, RUNS, STAGES, TRIPS, WHO, WorldMachine, one_of, run_machine
from tests.simulation.world import OnlyClock
from tests.support import connect

pytestmark = pytest.mark.long

CATCH_UP = one_of(["none", "latest", "all"])
OPTIONS = st.builds(Options, CATCH_UP, CATCH_UP, CATCH_UP, st.booleans(), one_of([True, True, True, False]))
SECONDS = one_of([3700, 8, 400, 3700, 4 * 3600, 12 * 3600, 30 * 3600, 8 * 86400])
NAMES = one_of([None, "purge", "task", "digest", "send"])


class Machine(WorldMachine):
    def __init__(self, *parts):
        super().__init__()
        self.parts, self.world = parts, None

    @initialize(options=OPTIONS)
    def begin(self, options):
        self.world = Duty(*self.parts, options)

    def woken(self, who):
        self.world.replicas[who].frozen = False
        return self.world.replicas[who]

    @rule(name=one_of(["send", "book"]), who=WHO, stages=STAGES, mood=one_of(MOODS))
    def enqueue(self, name, who, stages, mood):
        self.world.enqueue(name)
        self.work(who, stages - 1, mood, listing_works=True)

    @rule(who=WHO, stages=STAGES, mood=one_of(MOODS), listing_works=one_of([True, True, False]))
    def work(self, who, stages, mood, listing_works):
        self.world.mood, self.world.listing_works = mood, listing_works
        self.world.work(self.woken(who), stages)

    @rule(who=WHO, stages=STAGES, mood=one_of(MOODS))
    def work_at_the_next_tick(self, who, stages, mood):
        self.world.wait(self.world.seconds_to_next_tick())
        self.work(who, stages, mood, listing_works=True)

    @rule(who=WHO, how=FAULTS, trip=TRIPS, seconds=SECONDS, in_scheduler=st.booleans())
    def meet_a_fault(self, who, how, trip, seconds, in_scheduler):
        world, replica = self.world, self.woken(who)

        def meanwhile():
            replica.frozen = True
            world.wait(seconds)
            world.work(self.woken(1 - who), 2)
            replica.frozen = False

        replica.finish()
        with world.fault(replica.wire, how, meanwhile, only=trip[0], skip=trip[1]):
            (world.schedule if in_scheduler else world.round)(replica)

    @rule()
    def arrive_late(self):
        self.world.arrive_late()
        self.world.check()

    @rule(seconds=SECONDS, prune=st.booleans())
    def wait(self, seconds, prune):
        self.world.wait(seconds)
        if prune:
            self.world.prune()

    @rule(who=WHO, seconds=SECONDS)
    def freeze(self, who, seconds):
        self.world.replicas[who].frozen = True
        self.world.wait(seconds)

    @rule(who=WHO, seconds=SECONDS, schedules=one_of([True, True, False]))
    def crash(self, who, seconds, schedules):
        self.world.schedules = schedules
        self.world.restart(who)
        self.world.wait(seconds)

    @rule(who=WHO)
    def stop_runs(self, who):
        self.world.stop_runs(self.woken(who))

    @rule(name=NAMES, activity=one_of(["scheduling", "working"]), resume=st.booleans())
    def pause(self, name, activity, resume):
        if resume:
            self.world.resume()
        else:
            self.world.app.pause(name, **{activity: True})
        self.world.check()

    @rule(subject=one_of(SUBJECTS))
    def replay_one_subject(self, subject):
        self.world.replay_one(subject)

    @rule(lets_go=st.booleans())
    def do_what_status_says(self, lets_go):
        follow_all(self.world, lets_go=lets_go)


@pytest.fixture
def search(database, monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL, "onceper")
    # A fan-out lists on a thread. Here it does so at once, so that a seed always gives the same history.
    monkeypatch.setattr(executor, "spawn", lambda work: contextvars.Context().run(work))
    ours, clock = Store(database).database, OnlyClock()
    with closing(ours), closing(connect(database)) as connection:
        connection.execute("CREATE TABLE bookings (key TEXT)")
        connection.commit()
        yield lambda runs: run_machine(lambda: Machine(ours, clock, connection), runs)


@pytest.mark.timeout(0 if RUNS else 180)
def test_status_tells_the_truth_through_any_history(search, database):
    search(RUNS or (5 if database.startswith("postgresql:") else 20))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("kind", ["stuck", "unscheduled", "missed_rule"])
def test_it_catches_the_removal_of_a_kind_of_problem(search, monkeypatch, kind):
    whole = Ops.status

    def blind(*given):
        found = whole(*given)
        return dataclasses.replace(found, problems=[problem for problem in found.problems if problem.kind != kind])

    monkeypatch.setattr(Ops, "status", blind)
    with pytest.raises(AssertionError, match="status names what has not happened"):
        search(1000)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_it_catches_a_step_that_clears_nothing(search, monkeypatch):
    monkeypatch.setattr(subjects.Filler, "replayed_whole", lambda *given: None)
    with pytest.raises(AssertionError, match="the steps clear each problem"):
        search(1000)
