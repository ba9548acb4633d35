"""One run: an upgrade under load, rounds of overlapping faults with a calm after each, repairs, and the verdict."""

import math
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from onceper.errors import DatabaseError
from tests.chaos import judge
from tests.chaos.app import (
    ENQUEUED,
    FANNED_OUT,
    KINDS,
    OUTLASTING_RUN,
    REQUESTS,
    Settings,
    build,
    lasting,
    local_ticks,
    subjects,
)
from tests.chaos.cluster import Cluster
from tests.chaos.network import MailServer, Receiver
from tests.chaos.operator import Operator
from tests.support import sql, until

ROUND_SECONDS, PER_SECOND = 15, 2000  # about; these only spread the fan-outs over the run
MOST_WAVES = 24
RULE_SECONDS = 2
PATIENCE = 120  # seconds without a fault or a delivery, after which a worker or a job is stuck
EARLY = 100  # jobs of each kind that the last release enqueues
OUTLASTING_JOBS = 6
TURNS = (*REQUESTS * 4, *ENQUEUED)  # the kind of each order


@dataclass
class Report:
    faults: Counter = field(default_factory=Counter)
    deliveries: Counter = field(default_factory=Counter)  # by kind
    ticks: Counter = field(default_factory=Counter)  # by state
    resolved: Counter = field(default_factory=Counter)  # by whether it had happened
    dismissed: int = 0
    suspects: int = 0
    pruned: int = 0
    requests: int = 0
    slowest_return: float = 0  # from the end of a round's faults until every worker had delivered again
    frozen_window: list = field(default_factory=list)
    stalled_receiver: list = field(default_factory=list)
    broken: dict = field(default_factory=dict)


def run(kind, folder, *, seed, deliveries, rounds=1, lengths=(0.3, 1, 3, 6, 12), careless=False, say=lambda line: None):
    """The seed fixes the order, length and spacing of the faults. `lengths` are in seconds; with none, none strikes."""
    with Receiver(seed) as receiver, MailServer(receiver) as mail, Cluster(kind, folder) as cluster:
        cluster.open()
        chaos = Chaos(cluster, receiver, seed, deliveries, rounds)
        chaos.begin(mail.port, careless, keep=10 * max(lengths, default=60))
        for number in range(chaos.rounds):
            chaos.storm(lengths, deploys=number % 2 == 0)
            took = chaos.calm()
            if kind != "sqlite" and number % 4 == 1:
                chaos.partition_during_long_runs(number)
            received = list(receiver.ledger.values())
            counts = f"{len(received):,} received, {sum(len(effects) > 1 for effects in received)} of them twice"
            say(f"round {number + 1} of {chaos.rounds}: {counts}, all back in {took:.1f} s")
        return chaos.conclude()


class Chaos:
    def __init__(self, cluster, receiver, seed, deliveries, rounds):
        self.cluster, self.receiver, self.dice = cluster, receiver, random.Random(seed)
        self.operator = Operator(cluster, receiver.ledger)
        self.faults = [*cluster.faults, *self.operator.faults]
        self.report = Report()
        self.deliveries = deliveries
        self.rounds = rounds
        self.began = int(time.time())
        self.enqueued = 0

    def begin(self, mail_port, careless, keep):
        """Half the deliveries are enqueued, a tenth are the local fan-out's, and the rest are the other fan-outs'."""
        count = min(len(FANNED_OUT) * self.rounds, MOST_WAVES)
        spacing = max(ROUND_SECONDS * (self.rounds - 1), self.deliveries // PER_SECOND) // count + 1
        waves = [self.began + 2 + number * spacing for number in range(count)]
        sizes = math.ceil(0.4 * self.deliveries / count), math.ceil(0.1 * self.deliveries)
        sign_ups = self.cluster.folder / "sign-ups"
        settings = Settings(self.receiver.port, mail_port, waves, *sizes, str(sign_ups), keep, careless)
        self.owed = {f"{kind}:early-{number}" for kind in REQUESTS for number in range(EARLY)}
        for wave, at in enumerate(waves):
            kind, day = FANNED_OUT[wave % len(FANNED_OUT)], instant(at)[:10]
            self.owed |= {f"{kind}:{subject}:{day}" for subject in subjects(wave, settings.wave_size)}

        self.cluster.start_released(settings, instant(self.began), str(RULE_SECONDS), str(EARLY))
        until(lambda: len(self.receiver.heard) > 1)
        self.cluster.upgrade()
        self.report.faults["upgrade"] += 1
        # The local fan-out is new in this code, and owes no tick from before it was deployed.
        (draft := sign_ups.with_suffix(".draft")).write_text(str(int(time.time())))
        draft.rename(sign_ups)
        self.owed |= {f"local:{subject}:{at:%Y-%m-%d}" for subject, at in local_ticks(settings).items()}
        self.app, self.jobs = build(self.cluster.database, settings)  # the caller's, never started
        self.cluster.callback(self.app.stop, 0)
        self.rules = self.app.rules.list()

    def enqueue(self, count):
        """As a careful caller does: again after an error, under the same keys."""
        orders = {kind: [] for kind in TURNS}
        for number in range(self.enqueued, self.enqueued + count):
            orders[self.dice.choice(TURNS)].append(f"order-{number}")
        self.enqueued += count
        self.owed |= {f"{kind}:{name}" for kind in orders for name in orders[kind]}
        for kind in orders:
            until(lambda kind=kind: self.accepted(kind, orders[kind]), PATIENCE)

    def accepted(self, kind, names, priority=None):
        with suppress(DatabaseError):
            self.jobs[kind].enqueue_many(names, key=str, priority=priority)
            return True
        time.sleep(0.1)
        return False

    def storm(self, lengths, *, deploys):
        """Each fault strikes once, in a random order, whether or not the last has ended."""

        def strike(fault, dice):
            with fault(dice):
                self.report.faults[fault.__name__] += 1
                time.sleep(dice.choices(lengths, [1 / math.sqrt(1 + length) for length in lengths])[0])

        faults = [fault for fault in self.faults if deploys or fault != self.cluster.deploy]
        self.dice.shuffle(faults)
        dice = random.Random(self.dice.random())  # of this thread, while the caller's throws the other
        batch = math.ceil(self.deliveries / 2 / self.rounds / len(faults))
        with ThreadPoolExecutor(1) as caller, ThreadPoolExecutor(len(faults)) as strikers:
            started = []
            for fault in faults:
                started.append(caller.submit(self.enqueue, batch))
                if lengths:
                    time.sleep(dice.uniform(0.05, 0.3))
                    started.append(strikers.submit(strike, fault, random.Random(dice.random())))
                    time.sleep(dice.uniform(0, max(lengths) / 8))
        for future in started:
            future.result()

    def partition_during_long_runs(self, number):
        """In a storm, other faults would end those runs, or hold up their takeover until they had ended."""
        names = [f"outlasting-{number}-{one}" for one in range(OUTLASTING_JOBS)]
        self.owed |= {f"plain:{name}" for name in names}
        until(lambda: self.accepted("plain", names, priority=1), PATIENCE)  # ahead of any backlog
        seats = until(lambda: self.cluster.seats_running(f"plain:outlasting-{number}-"), PATIENCE)
        with self.cluster.partition_worker(random.Random(number), among=seats):
            self.report.faults["partition_during_long_runs"] += 1
            time.sleep(OUTLASTING_RUN + 1)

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
        report, ledger, operator = self.report, self.receiver.ledger, self.operator
        now = int(time.time())
        for at in range(self.began + 1, now + 1):
            self.owed.add(f"tick:{instant(at)}")
            if at % RULE_SECONDS == 0:
                self.owed |= {f"{rule.job}:rule:{rule.id}:{instant(at)}" for rule in self.rules}
        self.wait(lambda states: not self.owed - states.keys() - ledger.keys() - operator.dismissed)
        for rule in self.rules:
            self.app.rules.pause(rule.id)
        # Resolving can end in a new doubt, since the receiver goes on misbehaving.
        while self.settle() and ((answers := operator.look_up_doubts(self.app)) or operator.retry_suspects(self.app)):
            operator.resolve(self.app, answers)
        self.cluster.supervise()
        for worker in self.cluster.workers:
            worker.terminate()
        assert [worker.wait(60) for worker in self.cluster.workers] == [0] * len(self.cluster.workers)

        states = self.states()
        report.frozen_window = sorted(judge.frozen_window(ledger, self.cluster.freezes))
        report.stalled_receiver = sorted(judge.stalled_receiver(ledger, self.receiver.stalls))
        excused = report.frozen_window + report.stalled_receiver
        report.broken = judge.compare(self.owed, states, ledger, excused, operator.dismissed)
        with (self.cluster.folder / "evidence.txt").open("w") as file:
            for promise, keys in report.broken.items():
                for key in keys[:100]:
                    print(promise, key, ledger.get(key), self.app.jobs.get(key), sep="\n  ", file=file)
            print(*self.cluster.freezes, sep="\n", file=file)
        report.requests = sum(count for key, count in self.receiver.requests.items() if judge.name_of(key) in KINDS)
        report.deliveries.update(name for key in ledger if (name := judge.name_of(key)) in KINDS)
        report.ticks.update(state for key, state in states.items() if judge.name_of(key) == "tick")
        report.resolved, report.dismissed = operator.resolved, len(operator.dismissed)
        report.suspects = operator.suspects
        report.pruned = len(ledger.keys() - states.keys())
        return report

    def states(self, among="TRUE"):
        """Less the occurrences that our own pause of the rules recorded as skipped, and the listings still to come."""
        query = f"""SELECT key, state FROM onceper_jobs WHERE {among} AND coalesce(error_class, '') <> 'paused'
            AND NOT (name = 'everywhere' AND state = 'queued') ORDER BY state = 'done'"""
        found = {lasting(key): state for key, state in sql(self.cluster.database, query)}
        return dict.fromkeys(self.ticks_of_long_gaps(among), "skipped") | found

    def ticks_of_long_gaps(self, among):
        """Only the newest ticks of a gap get a record each. The oldest record says where the gap began."""
        query = f"SELECT tick, error FROM onceper_jobs WHERE {among} AND kind = 'cron' AND error LIKE '%tick since%'"
        for tick, why in sql(self.cluster.database, query):
            since = datetime.fromisoformat(why.partition("tick since ")[2].split()[0])
            yield from (f"tick:{instant(at)}" for at in range(int(since.timestamp()), int(tick)))

    def settle(self):
        """Returns whether all but the cron's jobs have ended."""
        going = "state IN ('queued', 'running') AND kind <> 'cron'"
        return self.wait(lambda states: not states, going)

    def wait(self, condition, among="TRUE"):
        """Gives up without a word once nothing arrives any more: the comparison then names what is missing."""
        received, give_up = None, 0
        while not (is_met := condition(states := self.states(among))):
            if received != (received := len(self.owed & self.receiver.ledger.keys())):
                give_up = time.monotonic() + PATIENCE
            elif time.monotonic() > give_up:
                break
            time.sleep(0.1 + (len(states) + received) / 20_000)
        return is_met


def instant(at):
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"
