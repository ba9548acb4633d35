"""An app, its replicas and its operator on one database, and the promises that must hold after every step."""

import asyncio
import itertools
from collections import Counter
from contextlib import contextmanager, suppress

from onceper import App, NotFound, Permanent, Refused, Request, Retry, Unknown
from onceper.engine import effects
from onceper.engine.cluster import upkeep
from onceper.engine.cluster.prune import prune, record_names
from onceper.errors import DatabaseError
from onceper.store.clearing import clear
from onceper.testing import Clock
from tests.simulation.outside import TIMEOUT, WINDOW, Ledger
from tests.simulation.replica import Replica, wired

LEASE, KEEP, PERIOD = 6, 60, "2026-10-18"
START = "2026-10-18T12:00Z"
PLAIN = {"plain": {}, "plain_asks": {}, "repeatable": {"if_unknown": "retry"}}
DELIVERIES = {"bare": {}, "asks": {}, "window": {"dedupes_for": WINDOW}}
KINDS = [*DELIVERIES, *PLAIN]


class OnlyClock(Clock):
    """A virtual clock that leases and deadlines follow too, where they would follow the monotonic one."""

    def __init__(self):
        super().__init__(START)

    def monotonic(self):
        return self.time()

    elapsed = monotonic


class World:
    def __init__(self, database, clock, kind):
        clear(database)
        clock.set(START)
        self.database, self.clock, self.kind = database, clock, kind
        self.ledger = Ledger()
        self.mood, self.lookups_work = "accepts", True
        self.numbers = itertools.count()
        self.rows = {}  # as last seen: the payload, state and end of each key
        self.gone = set()
        self.holders = []  # the attempts that are in user's code or waiting for a reply
        self.delayed = []  # round trips that their senders gave up on, and that may yet arrive
        self.app = App(zone="UTC", clock=clock, lease=LEASE, concurrency=2)
        self.runtime = wired(database, clock)
        self.app.registry.use(self.runtime)
        self.job = self._register()
        record_names(self.runtime, self.app.plan().handlers.values())
        self.replicas = [self._replica(), self._replica()]

    def _register(self, **more):
        async def handle(payload: str):
            status = await self._arrive(self.clock.time())
            if status != 200:
                raise {429: Retry, 400: Permanent}.get(status, Unknown)()

        async def build(payload: str):
            await self._hold()
            return Request("https://receiver.invalid/")

        async def lookup():
            answer = self.ledger.look_up(self._job(), self.clock.time()) if self.lookups_work else None
            await self._hold()
            return answer

        options = {"name": self.kind, "timeout": TIMEOUT, "attempts": 3, "backoff": 1, "keep": KEEP, **more}
        if self.kind in PLAIN:
            job = self.app.job(handle, **options, **PLAIN[self.kind])
        else:
            job = self.app.delivery(build, **options, **DELIVERIES[self.kind])
        if self.kind.endswith("asks"):
            job.lookup(lookup)
        self.app.fan_out(job, "0 8 * * *", period="day", name="subjects")(lambda period: ["ann"])
        return job

    def _replica(self):
        return Replica(self.app, self.database, self._arrive)

    def _job(self):
        row = effects.current.get().claimed
        return row.key, row.payload

    async def _arrive(self, deadline):
        status = self.ledger.receive(self.kind, self._job(), self.mood, self.clock.time(), deadline)
        await self._hold()
        return status

    async def _hold(self):
        mine, loop = effects.current.get().claimed, asyncio.get_running_loop()
        [replica] = [replica for replica in self.replicas if replica.loop is loop]
        replica.gates.append(gate := loop.create_future())
        self.holders.append(holder := (mine, replica))
        try:
            await gate
        finally:
            self.holders.remove(holder)

    # What can happen:

    def awake(self):
        return [replica for replica in self.replicas if not replica.frozen]

    def wait(self, seconds):
        """Time passes. The replicas that are awake renew their leases, and take back what has lapsed."""
        watched = min(seconds, LEASE + 2)
        self.clock.advance(seconds - watched)
        for _ in range(watched // 2):
            self.clock.advance(2)
            for replica in self.awake():
                replica.renew()
        for replica in self.awake()[:1]:
            upkeep.rescue(replica.runtime)
        self.check()

    def round(self, replica):
        self.clock.advance(0.25)
        replica.round()
        self.check()

    def work(self, replica, stages):
        for _ in range(stages):
            replica.finish()
            self.round(replica)

    def restart(self, index):
        self.replicas[index].kill()
        self.replicas[index] = self._replica()

    def stop_runs(self, replica):
        replica.engine.watchdog.cut_all()
        replica.turn()

    @contextmanager
    def fault(self, wire, how, meanwhile, **which):
        """Spoil one of the round trips made in this block."""

        def spoil(make):
            if how == "is slow to arrive":
                meanwhile()
                return make()
            if how == "is slow to answer":
                answer = make()
                meanwhile()
                return answer
            if how == "loses its answer":
                make()
            else:
                self.delayed.append(make)
            raise DatabaseError("the connection was lost")

        wire.arm(spoil, **which)
        yield
        wire.arm(None)

    def arrive_late(self):
        if self.delayed:
            self.delayed.pop(0)()

    def key(self, name):
        return f"{self.kind}:ann:{PERIOD}" if name == "ann" else f"{self.kind}:{name}"

    def enqueue(self, name):
        """Ann's job is made by a replay of her period."""
        known = self.key(name) in self.rows
        if name == "ann":
            with suppress(Refused):
                self.app.replay(self.job, PERIOD)
                assert self.key(name) not in self.gone, "one job per key: a pruned period was replayed"
        else:
            created = self.job.enqueue(str(next(self.numbers)), key=name).created
            assert created != known, f"one job per key: {name} was there: {known}, created: {created}"
        self.check()
        assert self.key(name) in self.rows or (name == "ann" and self.key(name) in self.gone), "no job is lost"

    def repair(self, how, name):
        key = self.key(name)
        with suppress(Refused, NotFound):
            if how in ("retry", "cancel", "ask"):
                getattr(self.app.jobs, how)(key)
            else:
                self.app.jobs.resolve(key, happened=how == "happened")
                [(payload,)] = self.database.read("SELECT payload FROM onceper_jobs WHERE key = :key", {"key": key})
                self.ledger.resolve((key, payload), how == "happened")

    def prune(self):
        self.database.fold_totals()
        prune(self.runtime)
        self.check()

    # What must hold:

    def check(self):
        ledger, now = self.ledger, self.clock.time()
        stored = self.database.read("SELECT key, payload, state, finished_at FROM onceper_jobs")
        before, self.rows = self.rows, {key: rest for key, *rest in stored}
        assert len(stored) == len(self.rows), f"one job per key: {stored}"
        assert not ledger.broken, ledger.broken[0]
        for key, (_, state, finished_at) in before.items():
            if key not in self.rows:
                assert state in ("done", "cancelled") and finished_at + KEEP <= now, f"no job is lost: {key}, {state}"
                self.gone.add(key)
            elif state == "done":
                assert self.rows[key][1] == "done", f"done is final: {key} is {self.rows[key][1]}"
        for key, (payload, state, _) in self.rows.items():
            job = key, payload
            if state == "done":
                assert ledger.acted(job, now) or job in ledger.vouched, f"done is true: nothing happened for {key}"
            elif state in ("failed", "cancelled") and self.kind not in PLAIN:
                assert not ledger.open(job), f"doubt is visible: {key} is {state} after {ledger.open(job)}"
        live = Counter((row.key, row.payload) for row, replica in self.holders if replica.worker._holds(row))
        assert max(live.values(), default=0) <= 1, f"no two live holders: {live}"

    def heal(self):
        """With the faults over, every job must come to an end without anyone's help."""
        self.mood, self.lookups_work = "accepts", True
        self.lift_pauses()
        while self.delayed:
            self.arrive_late()
            self.check()
        for replica in self.replicas:
            replica.frozen = False
        for turn in range(40 + 3 * len(self.rows)):
            for replica in self.replicas:
                self.work(replica, 3)
            states = Counter(state for _, state, _ in self.rows.values())
            if not (states["queued"] or states["running"] or any(r.worker.busy for r in self.replicas)):
                break
            self.wait(8 if turn < 6 else 6 * 3600)
        else:
            raise AssertionError(f"every job ends: {self.rows}")
        totals = self.runtime.store.search.totals()
        assert sum((Counter({t.state: t.jobs}) for t in totals), Counter()) == states, "the totals are true"

    def lift_pauses(self):
        self.app.resume()

    def close(self):
        for replica in self.replicas:
            replica.kill()
