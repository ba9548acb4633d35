"""One replica's life: starts its threads, and stops them in order."""

import dataclasses
import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from onceper.engine import enrolment, log, outcome
from onceper.engine.gate import Claim
from onceper.engine.handler import Handler
from onceper.engine.identity import Code
from onceper.engine.intake import Intake
from onceper.engine.leader import Leader
from onceper.engine.lease import Lease
from onceper.engine.loop import Loop
from onceper.engine.observer import Observer
from onceper.engine.prune import record_keeps
from onceper.engine.rules import RuleRunner
from onceper.engine.runtime import Runtime
from onceper.engine.scheduler import Scheduler
from onceper.engine.ticks import Timer, signatures_of
from onceper.engine.upkeep import Upkeep
from onceper.engine.worker import Worker
from onceper.errors import DatabaseError
from onceper.redact import describe
from onceper.services import Services
from onceper.threads import Loops, running_loop

STALL_SECONDS = 10
FAILED_PASSES = 3  # in a row, before `status` is told of a loop's trouble
UNWIND_SECONDS = 1.0  # after a stop's timeout: for cancelled runs to end and be recorded


@dataclass(frozen=True)
class Plan:
    """What one replica does."""

    code: Code
    handlers: Mapping[str, Handler]  # all that its code has
    works: Sequence[str]  # the names that it claims
    timers: Sequence[Timer]
    schedules: bool
    concurrency: int
    lease: float
    tell: Sequence[str] = ()  # the names of its trouble hooks
    observers: Sequence[Observer] = ()
    drains: bool = False  # then a `Drain` says which ticks are due, and makes the rules' jobs
    app: str = ""  # its id in the database
    stored_names: Mapping[str, str] = dataclasses.field(default_factory=dict)  # those that differ from the code's

    def identified(self, runtime: Runtime, *, record: bool = False) -> "Plan":
        """The plan as the database knows it, where another app may have taken the name of one of our schedules."""
        found = enrolment.recognise(runtime, self.code, record=record)
        names = {name: found.names.get(name, name) for name in self.handlers}
        return dataclasses.replace(
            self,
            app=found.app.id,
            stored_names=found.names,
            code=dataclasses.replace(self.code, timers=enrolment.under_own_names(self.code.timers, found)),
            handlers={names[h.name]: dataclasses.replace(h, name=names[h.name]) for h in self.handlers.values()},
            works=[names[name] for name in self.works],
            timers=enrolment.under_own_names(self.timers, found),
        )


class Engine:
    def __init__(self, plan: Plan, runtime: Runtime, services: Services, loops: Loops, claim: Claim | None) -> None:
        self.plan = plan
        self.runtime = runtime
        working = {name: plan.handlers[name] for name in plan.works}
        signatures = signatures_of(plan.code.timers, scheduled=plan.timers)
        names = [
            (name, version, signatures.get(name))
            for name, handler in plan.handlers.items()
            for version in (handler.versions if name in working else [0])
        ]
        self.lease = Lease(runtime, plan.lease, plan.concurrency, names)
        intake = Intake(runtime, working, plan.concurrency)
        self.worker = Worker(runtime, services, loops, self.lease, plan.handlers, intake, plan.observers)
        self.scheduler = Scheduler(
            runtime, plan.app, plan.timers, plan.code.timers, plan.handlers, self.worker, self.lease, claim
        )
        self.scheduler.horizon = -math.inf if plan.drains else math.inf
        self.leader = Leader(runtime, self.lease, stands=plan.schedules and not plan.drains)
        self.rules = RuleRunner(runtime, self.leader, plan.tell)
        asking = [handler.name for handler in working.values() if handler.lookup]
        self.upkeep = Upkeep(runtime, self.leader, plan.handlers, asking, self.scheduler.tidy)
        self.lease.trouble = self._trouble
        self.leader.on_change = self._rank_changed
        self.lease.on_lapse, self.lease.on_lost = self.upkeep.hurry, self._lease_lost
        self._renewal = Loop("lease", self.lease.renew)
        self._watch = Loop("timeouts", self.worker.watch)
        self._listener = Loop("listener", self._listen)
        self._makers = [self.scheduler.loop, self.rules.loop, self.upkeep.loop]  # of jobs that are due
        self._seekers = [*self._makers, self.leader.loop, self._listener]  # these bring new work
        self._keepers = [self.worker.loop, self._renewal, self._watch]
        self._closer = threading.Thread(target=self._close, name="onceper-closer", daemon=True)
        self._closing = threading.Event()
        self.closed = threading.Event()

    @property
    def loops(self) -> list[Loop]:
        return self._keepers + self._seekers

    def start(self) -> None:
        self.scheduler.check_zones()
        record_keeps(self.runtime, self.plan.handlers.values())
        enrolment.link_renamed_jobs(self.runtime, self.plan.app, self.plan.code.timers)
        self.lease.take()
        self.scheduler.register()
        self.leader.elect()
        self.runtime.listeners.append(self.worker.hint)
        self.runtime.clock.sleepers.append(self)
        for loop in self.loops:
            loop.start()
        self._closer.start()  # now, since no thread can be started while the interpreter exits
        log.started(self.lease.id, self.runtime.store.database.label)

    def stop(self, timeout: float, hurry: threading.Event) -> None:
        """Take no more work, wait for the runs until `timeout` or `hurry`, then cut them off.

        What is left then, such as a thread or an outcome not yet written, goes on under the lease until `closed`.
        """
        deadline = time.monotonic() + timeout
        self.worker.claiming = False
        self.runtime.listeners.remove(self.worker.hint)
        self.runtime.clock.sleepers.remove(self)
        self.scheduler.finish()
        for loop in set(self._seekers) - {self.scheduler.loop}:
            loop.stop()
        log.stopping(self.lease.id, len(self.worker.attempts), timeout)
        self._closing.set()
        while (self.scheduler.loop.alive or self.worker.attempts) and time.monotonic() < deadline:
            if hurry.wait(0.002):
                break
        self.worker.starting = False
        self.scheduler.loop.stop()
        self.worker.cut_all(outcome.STOPPED)
        if not self.closed.wait(UNWIND_SECONDS):
            for attempt in list(self.worker.attempts):
                if attempt.result:
                    log.unrecorded(attempt.row, attempt.result)
                else:
                    log.still_running(attempt.row)

    def stalled(self) -> str | None:
        """Why this replica is making no progress, if it is not."""
        if not self.lease.good:
            return "its lease has not been renewed"
        for loop in (self.worker.loop, self._watch, self.scheduler.loop, *[self.rules.loop] * self.leader.stands):
            if time.monotonic() > loop.passed_at + max(self.plan.lease, STALL_SECONDS):
                return f"its {loop.name} thread has not finished a pass for {time.monotonic() - loop.passed_at:.0f}s"
        return self.worker.stalled(max(self.plan.lease, STALL_SECONDS))

    @property
    def in_user_code(self) -> bool:
        return any(not attempt.result for attempt in list(self.worker.attempts))

    def _close(self) -> None:
        self._closing.wait()
        self.leader.loop.join()
        self.leader.resign()
        self.scheduler.loop.join()
        self.worker.loop.sync()  # a claim may be under way
        while self.worker.attempts:
            time.sleep(0.005)
        self.worker.audit_now()
        self.worker.loop.sync()
        while self.worker.attempts:
            time.sleep(0.005)
        for loop in self._keepers:
            loop.stop()
        for loop in [*self._keepers, *self._makers]:
            loop.join()
        with suppress(DatabaseError):
            self.lease.release()
            self.worker.meter.flush(now=True)
        place = self.worker.place
        for resource in place.shared.values():
            with suppress(RuntimeError, TimeoutError):  # the caller's loop is gone
                place.loops.run(resource.close(), UNWIND_SECONDS)
        self.closed.set()

    def _listen(self) -> float:
        self.runtime.store.database.listen(self.worker.hint, self._listener.stopping)
        return 0

    def _trouble(self) -> str | None:
        for loop in self._makers:
            if (error := loop.error) and loop.failures >= FAILED_PASSES:
                return f"{loop.name}: {describe(error)}"
        return None

    def _rank_changed(self) -> None:
        self._renewal.wake()
        self.rules.loop.wake()

    def _lease_lost(self) -> None:
        self.worker.lease_lost()
        self.scheduler.registered = False
        self.upkeep.hurry()

    # What a virtual clock needs:

    def ticks(self) -> list[float]:
        return self.scheduler.ticks()

    def clock_moved(self) -> None:
        self._watch.sync()
        if running_loop():  # which the scheduler may need, to ask an async lock
            self.scheduler.loop.wake()
        else:
            self.scheduler.loop.sync()
            while self.scheduler.asking and self.scheduler.loop.alive:
                time.sleep(0.001)
            self.scheduler.loop.sync()
        self.rules.loop.sync()
        self.upkeep.loop.wake()
        self.worker.intake.look_now()
        self.worker.loop.wake()

    def at_rest(self) -> bool:
        """Have each loop make a pass, and tell whether there was and is nothing to do."""
        before = self.worker.activity
        if self.worker.attempts or self.scheduler.asking:
            return False
        self.upkeep.hurry()
        for loop in self._makers:
            loop.sync()
        asked = self.scheduler.asking
        self.scheduler.loop.sync()  # which may just have taken the last answer
        self.worker.audit_now()
        self.worker.loop.sync()
        if error := next((loop.error for loop in (*self._makers, self.worker.loop) if loop.error), None):
            raise error
        now = self.runtime.clock.time()
        lapsing = any(w.expired(now) and w.id != self.lease.id for w in self.runtime.store.workers.busy())
        idle = not self.worker.attempts and self.worker.activity == before and self.worker.rested
        return idle and self.rules.rested and not (lapsing or asked)

    def next_event(self) -> float:
        """The next instant at which there is something to do."""
        now = self.runtime.clock.time()
        lapses = [w.seen_at + w.lease for w in self.runtime.store.workers.busy() if w.id != self.lease.id]
        due = [self.worker.intake.next_due(now), self.rules.next_event()]
        return min(*self.ticks(), *due, *(at for at in lapses if at > now))
