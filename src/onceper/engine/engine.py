"""One replica's life: builds its parts, starts their threads, and stops them in order."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from onceper.engine import drained, enrolment, log
from onceper.engine.cluster.leader import Leader
from onceper.engine.cluster.lease import Lease
from onceper.engine.cluster.period_ends import end_periods
from onceper.engine.cluster.prune import record_names
from onceper.engine.cluster.upkeep import Upkeep
from onceper.engine.isolation.children import Children
from onceper.engine.phase import Phase, Stage
from onceper.engine.plan import Plan
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.engine.scheduling.cron_lock import AskLock
from onceper.engine.scheduling.crons import Scheduler
from onceper.engine.scheduling.rules import RuleRunner
from onceper.engine.worker.claims import Claims
from onceper.engine.worker.departures import Departures
from onceper.engine.worker.releaser import Releaser
from onceper.engine.worker.watchdog import Watchdog
from onceper.engine.worker.worker import Worker
from onceper.errors import DatabaseError
from onceper.inject.services import Services
from onceper.support.redact import describe
from onceper.support.threads import EventLoop, running_loop

STALL_SECONDS = 10
FAILED_PASSES = 3  # in a row, before `status` is told of a routine's trouble
UNWIND_SECONDS = 1.0  # after a stop's timeout: for cancelled runs to end and be recorded


class Engine:
    def __init__(
        self, plan: Plan, runtime: Runtime, services: Services, event_loop: EventLoop, claim: AskLock | None
    ) -> None:
        self.plan = plan
        self.runtime = runtime
        self.stage = Stage()
        self.closed = threading.Event()
        working = {name: plan.handlers[name] for name in plan.works}
        claims = Claims(runtime, working, plan.concurrency)

        self.lease = Lease(runtime, plan, self._on_lease_lost, self._on_lapse, self._trouble)
        self.leader = Leader(runtime, self.lease, self._on_new_rank, is_candidate=plan.schedules and not plan.drains)
        self.releaser = Releaser(runtime, working)
        departures = Departures(runtime, working, plan.concurrency, self.releaser.routine.wake)
        self.children = Children(plan, runtime)
        self.worker = Worker(
            runtime,
            services,
            event_loop,
            self.lease,
            self.stage,
            self.children.handlers,
            claims,
            departures,
            plan.middleware,
            plan.arounds,
        )
        self.watchdog = Watchdog(runtime, self.worker, self.lease)
        self.scheduler = Scheduler(runtime, plan, self.stage, self.worker, self.lease, claim)
        self.rules = RuleRunner(runtime, self.leader, plan.trouble_hooks)
        chores: list[Callable[[], None]] = [partial(end_periods, runtime, plan), self.children.retire_idle]
        self.upkeep = Upkeep(runtime, self.leader, plan, self.scheduler.tidy, chores)
        self._listener = Routine("listener", self._listen)

        self._making_jobs = [self.scheduler.routine, self.rules.routine, self.upkeep.routine, self.releaser.routine]
        self._ending_first = [
            self.rules.routine,
            self.upkeep.routine,
            self.releaser.routine,
            self.leader.routine,
            self._listener,
        ]
        self._ending_last = [
            self.worker.routine,
            self.lease.routine,
            self.watchdog.routine,
        ]  # runs need these until they end
        self._closer = threading.Thread(target=self._close, name="onceper-closer", daemon=True)
        self._closing = threading.Event()

    @property
    def routines(self) -> list[Routine]:
        return [*self._ending_last, self.scheduler.routine, *self._ending_first]

    def start(self, on_ready: Callable[[], None] | None = None) -> None:
        """`on_ready` is called when all that may refuse a start has passed, and before any job can run."""
        self.scheduler.check_zones()
        record_names(self.runtime, self.plan.handlers.values())
        drained.record(self.runtime, self.plan, at_start=True)
        enrolment.link_renamed_jobs(self.runtime, self.plan.app, self.plan.code.timers)
        self.lease.take()
        self.scheduler.register()
        self.leader.elect()
        self.children.start()  # before any of our threads, whose locks a fork would copy
        if on_ready:
            on_ready()
        self.stage.advance(Phase.RUNNING)
        self.runtime.listeners.append(self.worker.announce)
        self.runtime.clock.sleepers.append(self)
        for routine in self.routines:
            routine.start()
        self._closer.start()  # now, since no thread can be started while the interpreter exits
        log.started(self.lease.id, self.runtime.store.database.label)

    def wind_down(self) -> None:
        """Take no more work, and let the runs go on."""
        self.stage.advance(Phase.WINDING_DOWN)
        self.scheduler.routine.wake()

    def stop(self, timeout: float, hurry: threading.Event) -> None:
        """Take no more work, wait for the runs until `timeout` or `hurry`, then cut them off.

        What is left then, such as a thread or an outcome not yet written, goes on under the lease until `closed`.
        """
        deadline = time.monotonic() + timeout
        self.wind_down()
        self.runtime.listeners.remove(self.worker.announce)
        self.runtime.clock.sleepers.remove(self)
        for routine in self._ending_first:
            routine.stop()
        log.stopping(self.lease.id, len(self.worker.runs), timeout)
        self._closing.set()
        while (self.scheduler.routine.alive or self.worker.busy) and time.monotonic() < deadline:
            if hurry.wait(0.002):
                break

        self.stage.advance(Phase.CUTTING_OFF)
        self.scheduler.routine.stop()
        self.watchdog.cut_all()
        if not self.closed.wait(UNWIND_SECONDS):
            for attempt in self.worker.runs:
                if attempt.result:
                    log.unrecorded(attempt.row, attempt.result)
                else:
                    log.still_running(attempt.row)
        log.thread.flush(UNWIND_SECONDS)

    def abandon(self) -> None:
        """After a stop, as the process ends: hand back the runs whose threads would otherwise just vanish."""
        if self.in_user_code:
            self.watchdog.abandon_all()
            self.closed.wait(2 * UNWIND_SECONDS)
            log.thread.flush(UNWIND_SECONDS / 2)

    @property
    def in_user_code(self) -> bool:
        return any(not attempt.result for attempt in self.worker.runs)

    def stalled(self) -> str | None:
        """Why this replica is making no progress, if it is not."""
        if not self.lease.good:
            return "its lease has not been renewed"
        patience = max(self.plan.lease, STALL_SECONDS)
        watched = [self.worker.routine, self.watchdog.routine, self.scheduler.routine]
        if self.leader.is_candidate:
            watched.append(self.rules.routine)
        for routine in watched:
            if (silence := time.monotonic() - routine.passed_at) > patience:
                return f"its {routine.name} thread has not finished a pass for {silence:.0f}s"
        return self.watchdog.stalled(patience)

    def idle(self, *, patient: bool = False) -> bool:
        """Have each routine make a pass, and tell whether there was and is nothing left to do. Raises a pass's error.

        With `patient`, due jobs count even while a rate or a limit holds them back.
        """
        worker, before = self.worker, self._activity
        if worker.runs or self.scheduler.asking:
            return False
        self.upkeep.hurry()
        self.releaser.hurry()
        for routine in self._making_jobs:
            routine.sync()
        asked = self.scheduler.asking
        self.scheduler.routine.sync()  # which may just have taken the last answer
        worker.look_again()
        worker.routine.sync()
        while not (worker.rested or worker.runs or worker.routine.error) and worker.routine.alive:
            worker.routine.sync()  # it takes several rounds to find that no subject may run
        if error := next((routine.error for routine in (*self._making_jobs, worker.routine) if routine.error), None):
            raise error
        now = self.runtime.clock.time()
        lapsing = any(w.expired(now) and w.id != self.lease.id for w in self.runtime.store.workers.busy())
        if asked or lapsing or not (self.rules.rested and self.scheduler.registered and worker.rested):
            return False
        if patient and (not self.lease.good or worker.claims.has_due_jobs(now)):
            return False
        return log.thread.flush(0.1) and not worker.busy and self._activity == before

    @property
    def _activity(self) -> int:
        return self.worker.activity + self.releaser.released

    def _close(self) -> None:
        self._closing.wait()
        self.leader.routine.join()
        self.leader.resign()
        self.scheduler.routine.join()
        # The first round ends a claim that may be under way. The second finds what a lost answer has left with us.
        for _ in range(2):
            self.worker.look_again()
            self.worker.routine.sync()
            while self.worker.busy:
                time.sleep(0.005)
        for routine in self._ending_last:
            routine.stop()
        for routine in [*self._ending_last, *self._making_jobs]:
            routine.join()
        with suppress(DatabaseError):
            self.lease.release()
            self.worker.meter.flush(now=True)
        self.worker.context.close(UNWIND_SECONDS)
        self.children.close()
        self.stage.advance(Phase.CLOSED)
        self.closed.set()

    def _listen(self) -> float:
        self.runtime.store.database.listen(self.worker.announce, self._listener.stopping)
        return 0

    def _trouble(self) -> str | None:
        for routine in self._making_jobs:
            if (error := routine.error) and routine.failures >= FAILED_PASSES:
                return f"{routine.name}: {describe(error)}"
        return None

    def _on_new_rank(self) -> None:
        self.lease.routine.wake()
        self.rules.routine.wake()

    def _on_lapse(self) -> None:
        self.upkeep.hurry()

    def _on_lease_lost(self) -> None:
        self.watchdog.cut_those_taken_over()
        self.worker.routine.wake()
        self.scheduler.register_again()
        self.upkeep.hurry()

    # What a virtual clock needs:

    def ticks(self) -> list[float]:
        return self.scheduler.ticks()

    def clock_moved(self) -> None:
        self.lease.routine.sync()  # or, by the new time, this worker would pass for dead until its next renewal
        self.watchdog.routine.sync()
        if running_loop():  # which the scheduler may need, to ask an async lock
            self.scheduler.routine.wake()
        else:
            self.scheduler.routine.sync()
            while self.scheduler.asking and self.scheduler.routine.alive:
                time.sleep(0.001)
            self.scheduler.routine.sync()
            self.worker.routine.sync()  # which starts the ticks that the scheduler has won
        self.rules.routine.sync()
        self.upkeep.routine.wake()
        self.releaser.hurry()
        self.worker.look_again()

    def next_event(self) -> float:
        """The next instant at which there is something to do."""
        now = self.runtime.clock.time()
        lapses = [w.seen_at + w.lease for w in self.runtime.store.workers.busy() if w.id != self.lease.id]
        due = [self.worker.claims.next_due(now), self.rules.next_event(), self.releaser.next_at]
        # From an announcement until its next look, the worker takes a lane for due now. So the store is asked too.
        queued = [at for lane, at in self.runtime.store.jobs.lanes().items() if self.worker.claims.own(lane)]
        return min(*self.ticks(), *due, *(at for at in (*lapses, *queued) if at > now))
