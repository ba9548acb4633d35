"""A worker that does what is due and then ends, for hosts that start it on a schedule of their own."""

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from onceper.engine import log
from onceper.engine.cluster.upkeep import rescue
from onceper.engine.engine import STALL_SECONDS, Engine
from onceper.engine.middleware import Observed
from onceper.engine.plan import Plan
from onceper.engine.routine import Routine
from onceper.engine.scheduling.rules import make_due
from onceper.model.job import State
from onceper.model.outcome import SUCCESSES, Cause
from onceper.model.ticks import CatchUp, Timer
from onceper.store.search import Filter

LOOK_BACK = 3600  # how old the last tick of a new schedule may be, and still be what this drain was started for
LOOK_SECONDS = 0.05
COUNTED = 1000  # failures of one name that the summary counts


class Drain:
    def __init__(self) -> None:
        self.routine = Routine("drain", self._pass)
        self._troubles: Counter[str] | None = None  # None until it has finished
        self._gave_up: str | None = None  # why it cannot finish
        self._erred: set[str] = set()  # the keys of our runs that ended in an error
        self._stays_until = 0.0  # on the monotonic clock
        # The renewals of each other worker that had runs going, when we began to watch them.
        self._first_beats: dict[str, int] | None = None

    def plan(self, plan: Plan) -> Plan:
        """A drain is always late, so no tick is too old for it and none is put off by jitter."""
        late = {timer.name: _always_late(timer) for timer in plan.code.timers}
        timers = [late[timer.name] for timer in plan.timers]
        code = dataclasses.replace(plan.code, timers=list(late.values()))
        handlers = {name: dataclasses.replace(handler, is_stale=None) for name, handler in plan.handlers.items()}
        middleware = [*plan.middleware, self._observe]
        return dataclasses.replace(
            plan, code=code, timers=timers, handlers=handlers, middleware=middleware, drains=True
        )

    def start(self, engine: Engine) -> None:
        self._engine = engine
        self._began = engine.lease.started_at
        self.routine.start()

    def over(self) -> bool:
        if self._troubles is None:
            self._gave_up = self._engine.stalled() or self._stuck()
        return self._troubles is not None or bool(self._gave_up)

    def report(self) -> int:
        """Log how it went, and return the exit status."""
        if self._troubles is None:
            log.drain_unfinished(self._gave_up or "it was told to stop")
            return 2 if self._gave_up else 1
        log.drained(self._troubles)
        return 1 if self._troubles else 0

    def _pass(self) -> float:
        engine = self._engine
        has_fired = engine.scheduler.horizon > -math.inf
        if not has_fired:
            # A killed drain's cron would still pass for running, and its next tick would be skipped as an overlap.
            if not self._dead_workers_are_cleared():
                return LOOK_SECONDS
            if engine.plan.schedules:
                engine.scheduler.tidy()
            # Later ticks are left to the next drain, since otherwise this one might never end.
            engine.scheduler.fire_until(engine.runtime.now())
        if not self._idle():
            self._first_beats = None
        elif self._dead_workers_are_cleared() and self._idle() and not self.routine.stopping.is_set():
            self._troubles = self._count_troubles()
            self.routine.stop()
        return LOOK_SECONDS

    def _dead_workers_are_cleared(self) -> bool:
        """Whether each other worker with runs going has either renewed its lease, or lost both it and its runs."""
        engine = self._engine
        busy = engine.runtime.store.workers.busy()
        beats = {worker.id: worker.beats for worker in busy if worker.id != engine.lease.id}
        if self._first_beats is None:
            self._first_beats = beats
        still_silent = beats.items() & self._first_beats.items()
        if still_silent or rescue(engine.runtime):
            return False
        self._first_beats = None
        return True

    def _idle(self) -> bool:
        """Make the jobs of the rules that are due, and tell whether nothing is left to do."""
        engine = self._engine
        runtime, plan, horizon = engine.runtime, engine.plan, engine.scheduler.horizon
        while plan.schedules and runtime.store.rules.due(horizon, 1):
            if not make_due(runtime, plan.trouble_hooks, runtime.now() - horizon, grace=math.inf):
                return False
        # A fan-out that another worker is listing will make jobs that are ours too.
        fan_outs = {timer.name for timer in plan.timers if timer.unit}
        if any(run.name in fan_outs for run in runtime.store.jobs.running()):
            return False
        return engine.idle(patient=True) and time.monotonic() >= self._stays_until

    @contextmanager
    def _observe(self, run: Observed) -> Iterator[None]:
        yield
        result = run.result
        if result.cause is Cause.TOO_EARLY:
            # A worker believes a lookup's "no" only once it has run for a while. No later drain would be any older.
            self._stays_until = max(self._stays_until, time.monotonic() + (result.after or 0) + 0.5)
        elif result.parking or result.cause not in (*SUCCESSES, Cause.UNSTARTED, Cause.ASKED_TO_RETRY, Cause.SNOOZED):
            self._erred.add(run.row.key)

    def _stuck(self) -> str | None:
        """A thread cannot be killed, so waiting for one that ignores its timeout might never end."""
        stuck = self._engine.watchdog.stuck(STALL_SECONDS)
        if stuck and len(stuck) == len(self._engine.worker.runs):
            return f"{stuck[0].row.key} is long past its timeout"
        return None

    def _count_troubles(self) -> Counter[str]:
        """What has gone wrong with our names since we began, on any worker, and which of our runs await a retry."""
        store, names = self._engine.runtime.store, self._engine.plan.works
        filters = set()
        for total in store.search.totals():
            if total.name not in names:
                continue
            if total.state in (State.FAILED, State.UNKNOWN):
                filters.add(Filter(total.name, (total.state,)))
            if total.error_class == "lock_error":
                filters.add(Filter(total.name, (total.state,), error_class=total.error_class))
        ended = [row for where in filters for row in store.search.rows(where, COUNTED)]
        troubles = Counter(str(row.state) for row in ended if (row.finished_at or 0) >= self._began)

        erred = list(self._erred)
        for start in range(0, len(erred), COUNTED):
            rows = store.jobs.get(erred[start : start + COUNTED]).values()
            troubles.update("to be retried" for row in rows if row.state == State.QUEUED)
        return troubles


def _always_late(timer: Timer) -> Timer:
    catch_up: CatchUp = "all" if timer.catch_up == "all" else "latest"
    return dataclasses.replace(timer, catch_up=catch_up, offset=0, look_back=LOOK_BACK)
