"""One run: rounds of overlapping faults under load, a calm after each, then an operator's repairs and the verdict."""

import math
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from onceper.errors import DatabaseError
from onceper.testing import Clock
from tests.chaos import judge
from tests.chaos.app import KINDS, TIMEOUT, build, subjects
from tests.chaos.cluster import Cluster
from tests.chaos.network import Receiver
from tests.support import sql, until

PER_ROUND = 4000  # deliveries
ROUND_SECONDS = 20  # about; it only spreads the fan-outs over the run
RULE_SECONDS = 2
PATIENCE = 90  # seconds without a fault, after which a worker or a job is stuck


@dataclass
class Report:
    faults: Counter = field(default_factory=Counter)
    deliveries: Counter = field(default_factory=Counter)  # by what made them
    ticks: Counter = field(default_factory=Counter)  # by state
    resolved: Counter = field(default_factory=Counter)  # by whether it had happened
    requests: int = 0
    slowest_return: float = 0  # from the end of a round's faults until every worker had delivered again
    frozen_window: list = field(default_factory=list)
    broken: dict = field(default_factory=dict)


def run(kind, folder, *, seed, deliveries, lengths=(0.3, 1, 3, 6, 12), careless=False, say=lambda line: None):
    """The seed fixes the order, length and spacing of the faults. `lengths` are in seconds; with none, none strikes."""
    with Receiver(seed) as receiver, Cluster(kind, folder) as cluster:
        cluster.open()
        chaos = Chaos(cluster, receiver, seed, deliveries, careless)
        for number in range(chaos.rounds):
            chaos.storm(lengths)
            took = chaos.calm()
            say(f"round {number + 1} of {chaos.rounds}: {len(receiver.ledger):,} received, all back in {took:.1f} s")
        return chaos.conclude()


class Chaos:
    def __init__(self, cluster, receiver, seed, deliveries, careless):
        self.cluster, self.receiver, self.dice = cluster, receiver, random.Random(seed)
        self.report = Report()
        self.rounds = math.ceil(deliveries / PER_ROUND)
        self.began = int(time.time())
        self.enqueued = 0
        self.batch = math.ceil(deliveries / 2 / self.rounds / len(cluster.faults))  # before each fault

        waves = [self.began + 2 + number * ROUND_SECONDS // 5 for number in range(3 * self.rounds)]
        size = math.ceil(deliveries / 2 / len(waves))
        settings = {"port": receiver.port, "waves": waves, "wave_size": size, "careless": careless}
        self.owed = {
            f"{KINDS[wave % 3]}:{subject}:{instant(at)[:10]}"
            for wave, at in enumerate(waves)
            for subject in subjects(wave, size)
        }
        # A first deployment on a clock that stands still, so that what is owed does not depend on how fast we start.
        first, jobs = build(cluster.database, clock=Clock(instant(self.began)), **settings)
        with first:
            self.rules = [
                (
                    kind,
                    first.rules.create(jobs[kind], "rule", f"@every {RULE_SECONDS}s", catch_up="all", attempts=15).id,
                )
                for kind in KINDS * 10
            ]
        self.app, self.jobs = build(cluster.database, **settings)  # the operator's, never started
        cluster.callback(self.app.stop, 0)
        cluster.start(settings)

    def enqueue(self, count):
        """As a careful caller does: again after an error, under the same keys."""
        names = [f"order-{number}" for number in range(self.enqueued, self.enqueued + count)]
        self.enqueued += count
        self.owed |= {f"{kind}:{name}" for turn, kind in enumerate(KINDS) for name in names[turn::3]}

        def accepted():
            with suppress(DatabaseError):
                for turn, kind in enumerate(KINDS):
                    self.jobs[kind].enqueue_many(names[turn::3], key=str)
                return True
            time.sleep(0.1)
            return False

        until(accepted, PATIENCE)

    def storm(self, lengths):
        """Each fault strikes once, in a random order, whether or not the last has ended."""

        def strike(fault, dice):
            with fault(dice):
                self.report.faults[fault.__name__] += 1
                time.sleep(dice.choices(lengths, [1 / math.sqrt(1 + length) for length in lengths])[0])

        faults = self.dice.sample(self.cluster.faults, len(self.cluster.faults))
        with ThreadPoolExecutor(1) as caller, ThreadPoolExecutor(len(faults)) as strikers:
            started = []
            for fault in faults:
                started.append(caller.submit(self.enqueue, self.batch))
                if lengths:
                    time.sleep(self.dice.uniform(0.05, 0.3))
                    started.append(strikers.submit(strike, fault, random.Random(self.dice.random())))
                    time.sleep(self.dice.uniform(0, max(lengths) / 4))
        for future in started:
            future.result()

    def calm(self):
        """Every worker must deliver again, with no help but work to do."""
        began, heard = time.monotonic(), self.receiver.heard
        while silent := [worker.pid for worker in self.cluster.workers if heard.get(worker.pid, 0) < began]:
            assert time.monotonic() < began + PATIENCE, f"workers {silent} did not resume"
            self.cluster.supervise()
            self.enqueue(15)
            time.sleep(0.1)
        took = time.monotonic() - began
        self.report.slowest_return = max(self.report.slowest_return, took)
        return took

    def conclude(self):
        report, ledger, now = self.report, self.receiver.ledger, int(time.time())
        for at in range(self.began + 1, now + 1):
            self.owed.add(f"tick:{instant(at)}")
            if at % RULE_SECONDS == 0:
                self.owed |= {f"{kind}:rule:{rule}:{instant(at)}" for kind, rule in self.rules}
        self.wait(lambda states: self.owed <= states.keys())
        for _, rule in self.rules:
            self.app.rules.pause(rule)
        states = self.settled()
        # Resolving can end in a new doubt, since the receiver goes on misbehaving.
        while unknown := [key for key in states if states[key] == "unknown" and judge.name_of(key) == "neither"]:
            last = max(self.receiver.heard.values())
            time.sleep(max(0, last + TIMEOUT - time.monotonic()))  # the receiver may be at work until then
            for key in unknown:
                report.resolved[happened := key in ledger] += 1
                self.app.jobs.resolve(key, happened=happened)
            states = self.settled()
        self.cluster.supervise()
        for worker in self.cluster.workers:
            worker.terminate()
        assert [worker.wait(60) for worker in self.cluster.workers] == [0] * len(self.cluster.workers)

        states = self.states()
        report.frozen_window = sorted(judge.frozen_window(ledger, self.cluster.freezes))
        report.broken = judge.compare(self.owed, states, ledger, report.frozen_window)
        with (self.cluster.folder / "evidence.txt").open("w") as file:
            for key in (key for keys in report.broken.values() for key in keys[:100]):
                print(key, ledger.get(key), self.app.jobs.get(key), sep="\n  ", file=file)
            print(*self.cluster.freezes, sep="\n", file=file)
        report.requests = sum(count for key, count in self.receiver.requests.items() if judge.name_of(key) in KINDS)
        for key, state in states.items():
            if judge.name_of(key) in KINDS:
                report.deliveries["rules" if ":rule:" in key else "fan-outs" if ":wave" in key else "enqueue"] += 1
            elif judge.name_of(key) == "tick":
                report.ticks[state] += 1
        return report

    def states(self):
        """Less the occurrences that our own pause of the rules, at the end, recorded as skipped."""
        unpaused = "SELECT key, state FROM onceper_jobs WHERE coalesce(error_class, '') <> 'paused'"
        return dict(sql(self.cluster.database, unpaused))

    def settled(self):
        busy = ("queued", "running")
        return self.wait(lambda states: not any(s in busy and not k.startswith("tick:") for k, s in states.items()))

    def wait(self, condition):
        """Gives up without a word: the comparison then names what is missing."""
        give_up = time.monotonic() + PATIENCE
        while not condition(states := self.states()) and time.monotonic() < give_up:
            time.sleep(0.1 + len(states) / 50_000)
        return states


def instant(at):
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"
