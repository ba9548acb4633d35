"""The app: where work is registered, and what starts and stops it."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, Concatenate, Protocol, Self, TypeVar, Unpack, cast, overload
from zoneinfo import ZoneInfo

from onceper.crons import Cron, CronOptions, asking
from onceper.definition import whole
from onceper.delivery.job import Delivery, DeliveryOptions
from onceper.engine import log, process, tracing
from onceper.engine.carry import Carry
from onceper.engine.clock import Clock
from onceper.engine.effects import Sendable
from onceper.engine.plan import Plan
from onceper.engine.runtime import Runtime
from onceper.errors import InvalidInput, NotFound, Refused
from onceper.fanouts import FanOut, FanOutOptions
from onceper.inject.providers import Factory, Scope
from onceper.inject.services import Services
from onceper.jobs import HookOptions, Job, JobOptions
from onceper.model import keys
from onceper.model.identity import Origin
from onceper.model.job import Kind
from onceper.registry import Registry
from onceper.schedule import Duration, Schedule, Unit, seconds
from onceper.store.address import Address, Given, as_text
from onceper.support.functions import Function
from onceper.support.redact import storable
from onceper.support.suggest import nearest
from onceper.support.threads import EventLoop, running_loop, spawn, twin

if TYPE_CHECKING:  # these are imported at their first use, which a process that only enqueues never comes to
    from onceper.engine.drain import Drain
    from onceper.engine.engine import Engine
    from onceper.events import Events
    from onceper.model.records import JobRecord
    from onceper.ops.door import Ops
    from onceper.ops.dry_run import DryRun
    from onceper.ops.jobs import Jobs
    from onceper.ops.period_names import PeriodName
    from onceper.ops.rules import Rules
    from onceper.ops.status import Status

    Hook = Callable[Concatenate[JobRecord, ...], object]

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Sends = Sendable | Awaitable[Sendable | None] | None

STOP_SECONDS = 25  # with what follows the wait, a stop then fits in the 30 seconds that Kubernetes gives


class JobDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[T, ...], object], /) -> Job[T]: ...
    @overload
    def __call__(self, function: Callable[[], object], /) -> Job[None]: ...


class DeliveryDecorator(Protocol):
    def __call__(self, function: Callable[Concatenate[T, ...], Sends], /) -> Delivery[T]: ...


class App:
    """`database` is a PostgreSQL or SQLite URL, a path or ":memory:"; without it, $ONCEPER_DATABASE_URL is read.
    It may also be a function that returns one, which is called for each connection to PostgreSQL.

    `name` tells the app from others on its database. `defaults` are job options, which each job may override.
    The values that the context variables in `carry` have at an `enqueue` are set in that job's runs.

    Making an app opens nothing. With `crons=False` this replica works on jobs but schedules nothing.
    With `dev=True` each run's SQL, log lines and error are recorded, for the toolbar and the dashboard.
    """

    def __init__(
        self,
        database: Given | Callable[[], Given] | None = None,
        *,
        name: str | None = None,
        defaults: DeliveryOptions | None = None,
        carry: Iterable[ContextVar[Any]] = (),
        zone: str | ZoneInfo | None = None,
        clock: Clock | None = None,
        crons: bool = True,
        concurrency: int = 20,
        lease: Duration = "30s",
        migrate: bool = True,
        dev: bool = False,
    ) -> None:
        if seconds(lease, "lease") < 0.1:
            raise InvalidInput("lease must be 0.1s or longer")
        self.registry = Registry(
            self._new_runtime(
                database if database is None or callable(database) else as_text(database), clock, migrate
            ),
            origin=self._origin(None if name is None else keys.checked_name(name), sys._getframe(1)),
            zone=zone,
            defaults=dict(defaults or {}),
            carry=Carry(carry),
            ready={App: self},
            has_started=lambda: self._engine is not None,
        )
        self._schedules = crons
        self._concurrency = whole(concurrency, "concurrency")
        self._lease = seconds(lease)
        self._engine: Engine | None = None
        self._lingering: list[Engine] = []  # stopped, with threads that are still in users' code
        self._lock = threading.RLock()  # held during a start or a stop
        process.watch(self, at_exit=App._at_exit, after_fork=App._after_fork)
        if dev:
            self.registry.record_runs()

    def _new_runtime(self, database: Address | None, clock: Clock | None, migrate: bool) -> Runtime:
        """A framework that has its own databases overrides this."""
        return Runtime(database, clock, migrate=migrate)

    def _origin(self, name: str | None, caller: FrameType) -> Origin:
        """Where the app was made. A subclass that makes apps on the user's behalf overrides this."""
        file = Path(caller.f_code.co_filename)
        is_in_package = caller.f_globals.get("__package__")
        return Origin(
            name=name,
            module=f"{file.parent.name}/{file.stem}" if is_in_package else file.stem,
            path=storable(os.path.abspath(file)),
            where=f"App at {file.name}:{caller.f_lineno}",
        )

    @property
    def dev(self) -> bool:
        return self.registry.records is not None

    @property
    def clock(self) -> Clock:
        return self.registry.runtime.clock

    @cached_property
    def jobs(self) -> Jobs:
        from onceper.ops.jobs import Jobs

        return Jobs(self.registry)

    @cached_property
    def rules(self) -> Rules:
        from onceper.ops.rules import Rules

        return Rules(self.registry)

    @cached_property
    def events(self) -> Events:
        from onceper.events import Events

        return Events(self.registry)

    @cached_property
    def ops(self) -> Ops:
        """What else the command and the dashboard may ask of the app. It is internal."""
        from onceper.ops.door import Ops

        return Ops(self.registry)

    # Registering

    @overload
    def service(self, factory: F, *, scope: Scope | None = None) -> F: ...
    @overload
    def service(self, *, scope: Scope | None = None) -> Callable[[F], F]: ...
    def service(self, factory: F | None = None, *, scope: Scope | None = None) -> Any:
        """Register a class, or a function whose return annotation says what it provides.

        With `scope="run"` each run gets an instance of its own, and with `"app"` all share one. The default is "run"
        for database sessions and connections, and for services that need one of those.
        """

        def register(function: F) -> F:
            self.registry.add_factory(Factory(Function(function), scope))
            return function

        return register if factory is None else register(factory)

    @overload
    def cron(self, spec: str | Schedule, fn: None = None, **options: Unpack[CronOptions]) -> Callable[[F], F]: ...
    @overload
    def cron(self, spec: str | Schedule, fn: F, **options: Unpack[CronOptions]) -> F: ...
    def cron(self, spec: str | Schedule, fn: F | None = None, **options: Unpack[CronOptions]) -> Any:
        """Run a function once at each tick, on one of the replicas."""
        if not isinstance(spec, str | Schedule):
            raise TypeError('a cron needs its schedule first, as in @app.cron("@every 10m")')

        def register(function: F) -> F:
            self.registry.add(Cron(spec, function, options))
            return function

        return register if fn is None else register(fn)

    @overload
    def job(self, fn: Callable[Concatenate[T, ...], object], /, **options: Unpack[JobOptions]) -> Job[T]: ...
    @overload
    def job(self, fn: Callable[[], object], /, **options: Unpack[JobOptions]) -> Job[None]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> JobDecorator: ...
    def job(self, fn: Any = None, /, **options: Any) -> Any:
        """Register a handler. Its first parameter is the payload, and the others are injected."""
        return self._register(Job, fn, options)

    @overload
    def delivery(
        self, fn: Callable[Concatenate[T, ...], Sends], /, **options: Unpack[DeliveryOptions]
    ) -> Delivery[T]: ...
    @overload
    def delivery(self, /, **options: Unpack[DeliveryOptions]) -> DeliveryDecorator: ...
    def delivery(self, fn: Any = None, /, **options: Any) -> Any:
        """Register a job whose handler returns what to send: a `Request`, an `Email`, a `Call`, or None for nothing."""
        return self._register(Delivery, fn, options)

    def _register(self, kind: type[Job[Any]], fn: Any, options: dict[str, Any]) -> Any:
        def register(function: Callable[..., Any]) -> Job[Any]:
            job = kind(self.registry, function, options)
            self.registry.add(job)
            return job

        return register if fn is None else register(fn)

    @overload
    def on_trouble(self, fn: Hook, /, **options: Unpack[HookOptions]) -> Job[str]: ...
    @overload
    def on_trouble(self, /, **options: Unpack[HookOptions]) -> Callable[[Hook], Job[str]]: ...
    def on_trouble(self, fn: Any = None, /, **options: Any) -> Any:
        """Register a function that gets the `JobRecord` of each failure, doubt or miss. It runs as a job."""
        from onceper.hooks import TroubleHook

        return self._register(TroubleHook, fn, options)

    def around(self, function: F, /) -> F:
        """Register a generator that wraps each run. It may take `Run` and services, and yields once.

        The handler's error is raised at that `yield`. Nothing that the generator does after it changes the outcome.
        """
        self.registry.add_around(Function(function))
        return function

    def fan_out(
        self, job: Job[Any], spec: str | Schedule, *, period: Unit, **options: Unpack[FanOutOptions]
    ) -> Callable[[F], F]:
        """Register a function that lists subjects. At each tick, `job` runs once for each subject and period.

        With `local=True` it may list `Subject`s, and each job runs at its subject's own time.
        """
        if not isinstance(job, Job) or job not in self.registry.definitions:
            raise TypeError("fan_out takes a job or delivery of this app first")

        def register(function: F) -> F:
            self.registry.add(FanOut(job, spec, period, function, options))
            return function

        return register

    def build(self) -> None:
        """Raise one `BuildError` that lists every mistake. It opens no database and makes no service."""
        self.registry.build()

    def resolve(self, kind: Callable[..., T]) -> T:
        """The one instance of a service."""
        return cast(T, self.registry.services.get(kind))

    async def aresolve(self, kind: Callable[..., T]) -> T:
        self._lend_loop()
        return await twin(App.resolve)(self, kind)

    # Operating

    def run_cron(self, name: str, *, key: str | None = None, by: str | None = None) -> None:
        """Run a cron now and wait for it; with a `key`, once for that key. Raises its own error, or `CronRunning`."""
        from onceper.engine.by_hand import run_and_wait

        crons = [timer.name for timer in self.registry.build().timers.values() if timer.kind == Kind.CRON]
        if name not in crons:
            raise NotFound(f"the app has no cron named {name!r}{nearest(name, crons)}")
        if self.registry.event_loop.is_current():
            raise Refused("run_cron would block the loop that the app runs on: use `await app.arun_cron`")
        occasion = keys.asked_for(key)
        with self.any_engine() as engine:
            run_and_wait(engine, name, occasion, by)

    def replay(
        self, job: str | Job[Any], period: PeriodName, subject: object = None, *, again: str | None = None
    ) -> int:
        """Queue a period's jobs that are missing or failed, and return how many.

        `again` is a deliberate second send, which happens once for each label.
        """
        report = self.ops.replay(job, period, subject, again=again)
        if report.rejects.count:
            raise InvalidInput(f"queued {report.queued}, but {report.rejects}")
        return report.queued

    def dry_run(
        self,
        job: str | Job[Any],
        period: PeriodName,
        *,
        expect: Iterable[object] | None = None,
        show: int = 0,
        reveal: bool = False,
        eml: str | Path | None = None,
    ) -> DryRun:
        """List a period's subjects, compare them with `expect` and build `show` requests. Nothing is queued or sent.

        `eml` is a folder for the e-mails, unmasked: those that are shown or, without `show`, all.
        """
        return self.ops.dry_run(job, period, expect=expect, show=show, reveal=reveal, eml=eml)

    def pause(
        self,
        name: str | Job[Any] | None = None,
        *,
        subject: object = None,
        scheduling: bool | None = None,
        working: bool | None = None,
        by: str | None = None,
    ) -> None:
        """On every replica, stop making jobs, starting them, or by default both. Without a name, for all names.

        With `subject`, only that subject's jobs are held back.
        """
        self.ops.pause(name, scheduling, working, by, subject)

    def resume(
        self,
        name: str | Job[Any] | None = None,
        *,
        subject: object = None,
        origin: str | None = None,
        scheduling: bool | None = None,
        working: bool | None = None,
    ) -> None:
        """Undo a `pause` that was given the same name and subject, and end the rests under them.

        With `origin`, only end that origin's rest.
        """
        self.ops.resume(name, scheduling, working, subject, origin)

    def status(self, /, **thresholds: Any) -> Status:
        """Whether the work is being done. It takes the fields of `Thresholds`."""
        from onceper.ops.status import Thresholds

        return self.ops.status(Thresholds(**thresholds))

    arun_cron = twin(run_cron)
    areplay = twin(replay)
    adry_run = twin(dry_run)
    apause = twin(pause)
    aresume = twin(resume)
    astatus = twin(status)

    # Starting and stopping

    def start(self) -> None:
        """Start scheduling and working, on background threads."""
        self.start_worker()

    def stop(self, timeout: Duration = STOP_SECONDS) -> None:
        """Take no more work, wait for the runs until `timeout`, cancel what is left, and close the services."""
        self._stop(seconds(timeout, "timeout"))

    def run(self, timeout: Duration = STOP_SECONDS) -> None:
        """Start, and block until SIGTERM or SIGINT; then stop with this timeout."""
        self._run(seconds(timeout, "timeout"))

    async def astart(self) -> None:
        """Start, with async handlers and services on the caller's loop."""
        self._lend_loop()
        await twin(App.start)(self)

    astop = twin(stop)

    @asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """Work for as long as an ASGI app is served: `FastAPI(lifespan=app.lifespan)`."""
        try:
            async with self:
                yield
        finally:
            # A server may end its process by a signal, and then nothing is called at exit.
            await twin(App._abandon_runs)(self)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.astart()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.astop()

    # For onceper's own hosts of a worker: the command, the dashboard, gunicorn and the sandbox. These are internal.

    @property
    def engine(self) -> Engine | None:
        """The running engine, or None while the app is not started."""
        return self._engine

    @property
    def started(self) -> bool:
        return self._engine is not None

    def plan(self, only: Sequence[str] = ()) -> Plan:
        """What a worker would do. With `only`, it works on and schedules just these names, which must exist."""
        build = self.registry.build()
        for name in only:
            if name not in build.handlers:
                raise NotFound(f"the app has nothing named {name!r}{nearest(name, build.handlers)}")
        names = list(dict.fromkeys(only or build.handlers))
        schedules = self._schedules or self.registry.sandboxed
        return Plan(
            code=self.registry.code(),
            handlers=build.handlers,
            works=names,
            timers=[build.timers[name] for name in names if name in build.timers] if schedules else [],
            schedules=schedules,
            concurrency=self._concurrency,
            lease=self._lease,
            trouble_hooks=build.trouble_hooks,
            middleware=[*tracing.middleware(), *self.registry.middleware],
            arounds=build.arounds,
            enter_child=self._enter_child,
        )

    def start_worker(
        self, only: Sequence[str] = (), drain: Drain | None = None, on_ready: Callable[[], None] | None = None
    ) -> None:
        """As `start`, with what `--only`, `--drain` and `--processes` add."""
        with self._lock:
            if self._engine:
                if on_ready:
                    on_ready()
                return
            plan = self.plan(only)
            if drain:
                plan = drain.plan(plan)
            try:
                self._engine = engine = self._started_engine(plan, on_ready)
            except BaseException:
                self._stop(0)
                raise
            if drain:
                drain.start(engine)

    def run_worker(
        self,
        timeout: float,
        *,
        only: Sequence[str] = (),
        drain: bool = False,
        on_ready: Callable[[], None] | None = None,
        hurry: threading.Event | None = None,
    ) -> int:
        """As `run`, for a process that ends afterwards. With `drain` it does what is due. Returns the exit status.

        Setting `hurry` ends the stop's wait for the runs. Without one, a second signal does.
        """
        from onceper.engine.drain import Drain

        if drain and self._engine:
            raise Refused("the app was started when it was imported, so it cannot be drained: remove that start()")
        draining = Drain() if drain else None
        self._run(timeout, only, draining, on_ready, hurry)
        self._abandon_runs()
        return draining.report() if draining else 0

    def wind_down(self) -> None:
        """Take no more work, and let the runs go on until `stop`."""
        if engine := self._engine:
            engine.wind_down()

    def stalled(self) -> str | None:
        """Why this process's worker is making no progress, if it has one that is not. It never waits."""
        engine = self._engine
        return engine.stalled() if engine else None

    def _started_engine(self, plan: Plan, on_ready: Callable[[], None] | None = None) -> Engine:
        from onceper.engine.engine import Engine

        process.require_real_threads()
        registry = self.registry
        services, lock_type = registry.services, registry.build().lock
        for timer in plan.timers:
            services.prepare(plan.handlers[timer.name].work.function)
        ask_lock = asking(services.get(lock_type), registry.event_loop) if lock_type and plan.timers else None
        plan = plan.identified(registry.runtime, record=plan.schedules)
        engine = Engine(plan, registry.runtime, services, registry.event_loop, ask_lock)
        engine.start(on_ready)
        return engine

    def _enter_child(self) -> tuple[Services, EventLoop]:
        """In a new process for `isolate=True`. A framework that has connections of its own extends this."""
        return self.registry.services, self.registry.event_loop

    @contextmanager
    def any_engine(self) -> Iterator[Engine]:
        """The running engine, or one that lives for this call and seeks no work."""
        if running := self._engine:
            yield running
            return
        engine = self._started_engine(replace(self.plan(), works=(), timers=(), schedules=False))
        try:
            yield engine
        finally:
            engine.stop(0, threading.Event())

    def _run(
        self,
        timeout: float,
        only: Sequence[str] = (),
        drain: Drain | None = None,
        on_ready: Callable[[], None] | None = None,
        hurry: threading.Event | None = None,
    ) -> None:
        with process.stop_signals() as signals:
            self.start_worker(only, drain, on_ready)
            while self._engine and not signals.received and not (drain and drain.over()):
                time.sleep(0.1)
            if drain:
                drain.routine.stop()
            self._stop(timeout, hurry or signals.repeated)

    def _stop(self, timeout: float, hurry: threading.Event | None = None) -> None:
        with self._lock:
            engine, runtime = self._engine, self.registry.runtime
            if engine:
                engine.stop(timeout, hurry or threading.Event())
            self._engine = None
            services, event_loop = self.registry.detach_services()
            # A run whose services were closed under it would fail after its effect, and be repeated.
            if services and not (engine and engine.in_user_code):
                services.close(log.close_failed)

            def close_the_rest() -> None:
                if engine:
                    engine.closed.wait()
                if services:
                    services.close(log.close_failed)
                event_loop.close()
                runtime.close()

            if engine and not engine.closed.is_set():
                self._lingering = [older for older in self._lingering if not older.closed.is_set()] + [engine]
                with suppress(RuntimeError):  # no thread can be started while the interpreter exits
                    spawn(close_the_rest)
            else:
                close_the_rest()

    def _abandon_runs(self) -> None:
        """After a stop, when the process is about to end: its runs count as stopped, not as lost with their worker."""
        while self._lingering:
            self._lingering.pop().abandon()

    def _lend_loop(self) -> None:
        if not self._engine and (loop := running_loop()):
            self.registry.event_loop.lend(loop)

    def _at_exit(self) -> None:
        self._stop(STOP_SECONDS)
        self._abandon_runs()

    def _after_fork(self) -> None:
        """A forked child has none of the threads, so there the app is not started and has made no service."""
        self._engine, self._lingering, self._lock = None, [], threading.RLock()
        self.registry.runtime.listeners.clear()
        process.never_collect(self.registry.detach_services())
