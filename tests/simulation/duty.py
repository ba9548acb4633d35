"""A world with crons, rules and `complete_in`, what is owed in it, and what `status` must then say."""

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from onceper import Period, Permanent, Refused, Retry, Run, Unknown
from onceper.engine.scheduling.rules import make_due
from onceper.errors import DatabaseError
from onceper.schedule import parse
from tests.simulation.on_call import follow_all
from tests.simulation.world import START, World

MOODS = ["works", "works", "is busy", "refuses", "acts, then doubts", "hangs"]
CRON, RULE, FAN_OUT = "0 5,17 * * *", "0 1,13 * * *", "0 14 * * *"
SUBJECTS = ["ann", "bob"]
PATIENCE = 3600 + 60  # the longest of the thresholds, and a little
MOST_TURNS = 60


class Options(NamedTuple):
    cron_catch_up: str
    rule_catch_up: str
    fan_out_catch_up: str
    overlap: bool
    schedules: bool  # whether the first replicas do


class Owed(NamedTuple):
    name: str
    key: str
    due: float


class Seen(NamedTuple):
    """A job's row as it last was. It is remembered after it has been pruned."""

    name: str
    state: str
    error_class: str | None
    tick: float | None


class Duty(World):
    def __init__(self, database, clock, connection, options):
        self.connection, self.options = connection, options  # the first is the application's own
        self.schedules = options.schedules
        self.effects = Counter()  # by key
        self.enqueued, self.seen = [], {}
        self.noticed = {}  # when status last named each name
        self.begun = {}  # when a run of each key last began or ended
        self.since = dict.fromkeys([CRON, RULE, FAN_OUT], datetime.fromisoformat(START))
        self.listing_works, self.was_scheduled = True, False
        self._sql("DELETE FROM bookings")
        connection.commit()
        super().__init__(database, clock, "duty")
        self.mood = "works"

    def _sql(self, statement):
        return self.connection.execute(statement)

    def _register(self):
        app, options = self.app, self.options

        async def act(run: Run):
            mood, self.begun[run.key] = self.mood, self.clock.time()
            await (asyncio.Event().wait() if mood == "hangs" else self._hold())
            self.begun[run.key] = self.clock.time()
            if error := {"is busy": Retry, "refuses": Permanent}.get(mood):
                raise error
            self.effects[run.key] += 1
            if mood == "acts, then doubts":
                raise Unknown

        async def book(run: Run):
            self.begun[run.key] = self.clock.time()
            await self._hold()
            try:
                self._sql(f"INSERT INTO bookings VALUES ('{run.key}')")
                run.complete_in(self.connection)
                if self.mood != "works":
                    raise Retry
                self.connection.commit()
            finally:
                self.connection.rollback()
            await self._hold()

        def everyone(period: Period):
            yield SUBJECTS[0]
            if not self.listing_works:
                raise OSError
            yield from SUBJECTS[1:]

        retried = {"attempts": 4, "backoff": "10m"}
        app.job(act, name="send", **retried)
        app.job(book, if_unknown="retry", **retried)
        app.cron(CRON, act, name="purge", catch_up=options.cron_catch_up)
        digest = app.job(act, name="digest", **retried)
        app.fan_out(digest, FAN_OUT, period="day", catch_up=options.fan_out_catch_up)(everyone)
        task = app.job(act, name="task", attempts=2)
        self.rule = app.rules.create(task, None, RULE, catch_up=options.rule_catch_up, overlap=options.overlap)
        return digest

    def _replica(self):
        self.app._schedules = self.schedules  # all replicas are made from the one app
        replica = super()._replica()
        replica.engine.scheduler.register()
        if self.schedules and not self.was_scheduled:  # a schedule owes nothing from before that
            self.was_scheduled = True
            self.since |= dict.fromkeys([CRON, FAN_OUT], self.clock.now())
        return replica

    # What can happen:

    def schedule(self, replica):
        with suppress(DatabaseError):
            replica.engine.scheduler._pass()
            while replica.engine.plan.schedules and make_due(replica.runtime, ()):
                pass
        self.check()

    def work(self, replica, stages):
        self.schedule(replica)
        super().work(replica, stages)

    def enqueue(self, name):
        key = self.app.registry.job(name).enqueue(None).key
        self.enqueued.append(Owed(name, key, self.clock.time()))

    def resume(self):
        for pause in self.app.status().pauses:
            self.app.resume(pause.name)

    def replay_one(self, subject):
        if ticks := self.ticks_of(FAN_OUT):
            with suppress(Refused, OSError):
                self.app.replay("digest", _day(ticks[0]), subject)

    def start_workers(self):
        self.schedules = True
        for index, replica in enumerate(self.replicas):
            replica.frozen = False
            if not replica.engine.plan.schedules:
                self.restart(index)
        if all(len(replica.worker.runs) >= replica.engine.plan.concurrency for replica in self.replicas):
            self.replicas.append(self._replica())

    # What is true:

    def ticks_of(self, spec):
        """Those that have come."""
        schedule, tick, found = parse(spec, "UTC"), self.since[spec], []
        while (tick := schedule.next(tick)) <= self.clock.now():
            found.append(tick.timestamp())
        return found

    def seconds_to_next_tick(self):
        now = self.clock.now()
        return int((min(parse(spec, "UTC").next(now) for spec in (CRON, RULE, FAN_OUT)) - now).total_seconds()) + 1

    def has_happened(self, key):
        return bool(self.effects[key])

    def undone_jobs(self):
        """Each job that is owed, and that has neither happened nor been let go."""
        owed = list(self.enqueued)
        for tick in self.ticks_of(FAN_OUT) if self.was_scheduled else ():
            if self.state_of(f"everyone:{_day(tick)}") != "cancelled":
                owed += [Owed("digest", f"digest:{subject}:{_day(tick)}", tick) for subject in SUBJECTS]
        owed += [Owed("task", key, job.tick) for key, job in self.seen.items() if job.name == "task"]
        return [one for one in owed if not self.has_happened(one.key) and not self.is_excused(one.key)]

    def undone_ticks(self, status):
        """Of a cron or a rule, only the newest tick is owed, and any later run makes up for it."""
        paused = {pause.name for pause in status.pauses}
        specs = {"purge": CRON, "task": RULE} | ({} if self.was_scheduled else {"everyone": FAN_OUT})
        for name, spec in specs.items():
            for tick in self.ticks_of(spec)[-1:] if paused.isdisjoint([None, name]) else ():
                since = [key for key, job in self.seen.items() if job.name == name and job.tick >= tick]
                if not any(self.has_happened(key) or self.was_let_go(key) for key in since):
                    yield Owed(_owner(name), max(since, default=name), tick)

    def state_of(self, key):
        return self.seen[key].state if key in self.seen else None

    def was_let_go(self, key):
        return self.seen[key].state == "cancelled" or self.seen[key].error_class == "overlap"

    def is_excused(self, key):
        return self.state_of(key) in ("cancelled", "skipped")

    def has_loose_ends(self, name):
        """Whether the database cannot know yet that all of a name's work is over."""
        own = {key: job for key, job in self.seen.items() if job.name in _names_of(name)}
        states = {job.state for job in own.values()}
        if name == "purge":
            ended = [key for key, job in own.items() if job.state in ("done", "failed", "unknown", "cancelled")]
            last, newest = max(ended, default=None), max(own, default=None)
            is_bad = self.state_of(last) == "failed" or self.state_of(newest) == "skipped"
            return is_bad or bool(states & {"queued", "running", "unknown"})
        missed_period = any(job.name == "everyone" and job.state == "skipped" for job in own.values())
        missed_occurrence = name == "task" and self.state_of(max(own, default=None)) == "skipped"
        return missed_period or missed_occurrence or bool(states & {"queued", "running", "failed", "unknown"})

    # What must hold:

    def check(self):
        now, status = self.clock.time(), self.app.status()
        rows = self.database.read("SELECT key, name, state, error_class, tick FROM onceper_jobs")
        self.seen |= {key: Seen(*rest) for key, *rest in rows}
        bookings = Counter(key for (key,) in self._sql("SELECT key FROM bookings").fetchall())
        self.connection.rollback()
        self.effects |= bookings
        assert max(self.effects.values(), default=0) <= 1, f"nothing happens twice: {self.effects.most_common(1)}"
        for key, job in self.seen.items():
            assert job.name != "book" or (job.state == "done") == (key in bookings), f"a booking ends its job: {key}"

        named = {_owner(problem.name) for problem in status.problems}
        self.noticed |= dict.fromkeys(named, now)
        undone = [*self.undone_jobs(), *self.undone_ticks(status)]
        for name, key, due in undone:
            quiet_for = now - max(due, self.noticed.get(name, 0), self.begun.get(key, 0))
            assert quiet_for <= PATIENCE, f"status names what has not happened: {key}, due {_time(due)}"
        for problem in status.problems:
            name = _owner(problem.name)
            if problem.kind == "unscheduled":
                live = {worker.id for worker in status.workers}
                is_true = not any(one.engine.plan.schedules and one.lease.id in live for one in self.replicas)
            else:
                is_true = name in {one.name for one in undone} or self.has_loose_ends(name) or self.is_behind(name)
            assert is_true, f"status is healthy once all has happened: {problem}"

    def is_behind(self, name):
        """Whether a tick has come that no scheduler has looked at."""
        spec = {"purge": CRON, "task": RULE, "digest": FAN_OUT}.get(name)
        name = {"digest": "everyone"}.get(name, name)
        ticks = {job.tick for job in self.seen.values() if job.name == name}
        return bool(spec) and any(tick not in ticks for tick in self.ticks_of(spec)[-1:])

    def heal(self):
        """With the causes fixed, the steps that status gives must lead to all the work being done."""
        self.mood, self.listing_works = "works", True
        while self.delayed:
            self.arrive_late()
        for _ in range(MOST_TURNS):
            before = dict(self.seen)
            follow_all(self)
            self.wait(8)
            for replica in self.awake():
                self.work(replica, 3)
            status = self.app.status()
            if status.healthy and not self.undone_jobs() and not list(self.undone_ticks(status)):
                return
            if self.seen == before:  # a backoff or a threshold has to pass
                self.wait(900)
        raise AssertionError(f"the steps clear each problem: {self.app.status().problems}, {self.undone_jobs()}")


def _day(tick):
    return _time(tick)[:10]


def _time(instant):
    return datetime.fromtimestamp(instant, UTC).isoformat()


def _owner(name):
    """The name whose work a problem is about. That of a late rule has none."""
    return {"everyone": "digest", None: "task"}.get(name, name)


def _names_of(name):
    return {"digest", "everyone"} if name == "digest" else {name}
