"""Starting and stopping an app's engine, and running a cron on demand."""

import atexit
import dataclasses
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from onceper import crons, keys, otel
from onceper.engine import log
from onceper.engine.drain import Drain
from onceper.engine.engine import Engine
from onceper.engine.identity import Code
from onceper.engine.plan import Plan
from onceper.engine.result import Verdict
from onceper.errors import CronRunning, DatabaseError, NotFound, OnceperError, Refused
from onceper.registry import Registry
from onceper.store.rows import Kind
from onceper.store.sqlite import MEMORY, Sqlite
from onceper.suggest import nearest
from onceper.threads import spawn

STOP_SECONDS = 25  # with what follows the wait, a stop then fits in the 30 seconds that Kubernetes gives
LAPSE_SECONDS = 6  # enough to see that a worker whose lease has expired is really gone


class Life:
    def __init__(self, registry: Registry, *, schedules: bool, concurrency: int, lease: float) -> None:
        self.engine: Engine | None = None
        self.registry = registry
        self.base = Plan(Code(registry.origin, "", (), ()), {}, (), (), schedules, concurrency, lease)
        self.only: Collection[str] | None = None  # the names to work on and schedule, if not all
        self._lock = threading.RLock()
        self._lingering: list[Engine] = []  # stopped, with threads that are still in users' code
        self._displaced: dict[int, Any] = {}  # the signal handlers from before `run`
        _lives.add(self)

    def plan(self) -> Plan:
        build = self.registry.build()
        for name in self.only or ():
            if name not in build.handlers:
                raise NotFound(f"the app has nothing named {name!r}{nearest(name, build.handlers)}")
        names = list(self.only or build.handlers)
        timers = [build.timers[name] for name in names if name in build.timers and self.base.schedules]
        middleware = [*otel.middleware(), *self.registry.middleware]
        built: dict[str, Any] = {"handlers": build.handlers, "tell": build.tell, "middleware": middleware}
        return dataclasses.replace(self.base, code=self.registry.code(), works=names, timers=timers, **built)

    def check_shared(self, runner: str) -> None:
        """Raise unless a database is named that several processes can share. It opens nothing."""
        database = self.registry.runtime.store.database
        if isinstance(database, Sqlite) and not database.path:
            raise DatabaseError(
                f"under {runner} each process would have its own {MEMORY} database, and do the same work: "
                "name a file or PostgreSQL"
            )

    def start(self, drain: Drain | None = None) -> None:
        with self._lock:
            if self.engine:
                return
            registry, plan = self.registry, drain.plan(self.plan()) if drain else self.plan()
            try:
                services, lock = registry.services, registry.build().lock
                for timer in plan.timers:
                    services.prepare(plan.handlers[timer.name].work.function)
                claim = crons.claim_of(lock, services, registry.loops) if lock and plan.timers else None
                plan = plan.identified(registry.runtime, record=plan.schedules)
                engine = Engine(plan, registry.runtime, services, registry.loops, claim)
                engine.start()
            except BaseException:
                self.stop(0)
                raise
            self.engine, registry.running = engine, True
            if drain:
                drain.start(engine)

    def stop(self, timeout: float = STOP_SECONDS, hurry: threading.Event | None = None) -> None:
        with self._lock:
            engine, runtime = self.engine, self.registry.runtime
            if engine:
                engine.stop(timeout, hurry or threading.Event())
            self.engine, self.registry.running = None, False
            services, loops = self.registry.detach()
            # A run whose services were closed under it would fail after its effect, and be repeated.
            if services and not (engine and engine.in_user_code):
                services.close(log.close_failed)

            def close() -> None:
                if engine:
                    engine.closed.wait()
                if services:
                    services.close(log.close_failed)
                loops.close()
                runtime.close()

            if engine and not engine.closed.is_set():
                self._lingering = [*(one for one in self._lingering if not one.closed.is_set()), engine]
                with suppress(RuntimeError):  # the interpreter is exiting
                    spawn(close)
            else:
                close()

    def abandon(self) -> None:
        """After a stop, when the process is about to end: its runs count as stopped, not as lost with their worker."""
        while self._lingering:
            self._lingering.pop().abandon()

    def run(
        self,
        timeout: float,
        *,
        drain: Drain | None = None,
        started: Callable[[], None] | None = None,
        hurry: threading.Event | None = None,
    ) -> None:
        """Work until SIGTERM or SIGINT, or until the drain is over.

        `hurry` ends the wait for the runs. Without one, a second signal does.
        """
        if drain and self.engine:
            raise Refused("the app was started when it was imported, so it cannot be drained: remove that start()")
        received: list[int] = []
        twice = threading.Event()

        def on_signal(number: int, _: object) -> None:
            received.append(number)
            if len(received) == 2:
                twice.set()

        main = threading.current_thread() is threading.main_thread()
        if main:
            self._displaced = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            self.start(drain)
            if started:
                started()
            while self.engine and not received and not (drain and drain.over()):
                time.sleep(0.1)
            if drain:
                drain.loop.stop()
            self.stop(timeout, hurry or twice)
        finally:
            if main:
                self._restore_signals()

    def _restore_signals(self) -> None:
        while self._displaced:
            signal.signal(*self._displaced.popitem())

    def run_cron(self, name: str, by: str | None = None, key: str | None = None) -> None:
        timers = {name: timer for name, timer in self.registry.build().timers.items() if timer.kind == Kind.CRON}
        if name not in timers:
            raise NotFound(f"the app has no cron named {name!r}{nearest(name, timers)}")
        if self.registry.loops.is_current():
            raise Refused("run_cron would block the loop that the app runs on: use `await app.arun_cron`")
        occasion = keys.asked_for(key)
        with self._any_engine() as engine:
            give_up = time.monotonic() + LAPSE_SECONDS
            store, name = engine.runtime.store, engine.plan.stored_names.get(name, name)
            schedule = next((row.id for row in store.schedules.get([name]).values()), name)
            while not (run := engine.scheduler.run_now(name, schedule, occasion, by)):
                now, holder = engine.runtime.now(), store.jobs.running_crons().get(schedule)
                if not holder and occasion and (earlier := store.jobs.on_occasions([(schedule, occasion)])):
                    [first] = store.jobs.get(list(earlier.values())).values()
                    if first.error:
                        raise OnceperError(f"{name} has had its run with this key, which did not finish: {first.error}")
                    return
                if time.monotonic() > give_up or any(
                    w.id == holder and not w.expired(now) for w in store.workers.all()
                ):
                    raise CronRunning(f"{name} is still running, on worker {holder}")
                time.sleep(0.05)
            result = run.result()
        if result.verdict is not Verdict.OK:
            failure = TimeoutError if result.error_class == "timeout" else OnceperError
            raise result.error or failure(f"{name} did not finish: {result.detail or 'its worker lost its lease'}")

    @contextmanager
    def _any_engine(self) -> Iterator[Engine]:
        """The running engine, or one that lives for this call and seeks no work."""
        if self.engine:
            yield self.engine
            return
        registry = self.registry
        plan = dataclasses.replace(self.plan(), works=(), timers=(), schedules=False)
        plan = plan.identified(registry.runtime)
        engine = Engine(plan, registry.runtime, registry.services, registry.loops, None)
        engine.start()
        try:
            yield engine
        finally:
            engine.stop(0, threading.Event())

    def forget_parent(self) -> None:
        """A forked child has none of the threads, so there the app is not started and has made no service."""
        self.engine, self.registry.running, self._lock = None, False, threading.RLock()
        self._lingering = []
        self.registry.runtime.listeners.clear()
        _inherited.append(self.registry.detach())
        self._restore_signals()  # or SIGTERM would tell a loop that the child does not run, and end nothing


_lives: weakref.WeakSet[Life] = weakref.WeakSet()
_inherited: list[object] = []  # kept, since collecting a parent's services would run their clean-up


@atexit.register
def _stop_all() -> None:
    for life in list(_lives):
        life.stop()
        life.abandon()


def _forget_parents() -> None:
    for life in list(_lives):
        life.forget_parent()


os.register_at_fork(after_in_child=_forget_parents)
