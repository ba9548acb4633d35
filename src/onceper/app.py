"""The app: where work is registered, and what starts and stops it."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Protocol, Self, TypeVar, Unpack, cast, overload
from zoneinfo import ZoneInfo

from onceper import keys
from onceper.crons import Cron, CronOptions
from onceper.definition import whole
from onceper.delivery.job import Delivery, DeliveryOptions
from onceper.delivery.request import Request
from onceper.engine.clock import Clock
from onceper.engine.identity import Origin
from onceper.engine.runtime import Runtime
from onceper.errors import InvalidInput
from onceper.fanouts import FanOut, FanOutOptions
from onceper.functions import Function
from onceper.inject.providers import Factory, Scope
from onceper.jobs import Job, JobOptions
from onceper.lazy import asyncio
from onceper.life import STOP_SECONDS, Life
from onceper.redact import storable
from onceper.registry import Registry
from onceper.schedule import Duration, Period, Schedule, Unit, seconds
from onceper.threads import twin

if TYPE_CHECKING:  # these are imported at their first use, which a process that only enqueues never comes to
    from onceper.events import Events
    from onceper.ops.dry_run import DryRun
    from onceper.ops.jobs import Jobs
    from onceper.ops.records import JobRecord
    from onceper.ops.rules import Rules
    from onceper.ops.status import Status

    Hook = Callable[Concatenate[JobRecord, ...], object]

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Sends = Request | Awaitable[Request | None] | None


class JobDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[T, ...], object], /) -> Job[T]: ...
    @overload
    def __call__(self, function: Callable[[], object], /) -> Job[None]: ...


class DeliveryDecorator(Protocol):
    def __call__(self, function: Callable[Concatenate[T, ...], Sends], /) -> Job[T]: ...


class App:
    """`database` is a PostgreSQL or SQLite URL, a path or ":memory:"; without it, $ONCEPER_DATABASE_URL is read.

    `name` tells the app from others on its database. `defaults` are job options, which each job may override.

    Making an app opens nothing. With `crons=False` this replica works on jobs but schedules nothing.
    With `dev=True` each run's SQL, log lines and error are recorded, for the toolbar and the dashboard.
    """

    def __init__(
        self,
        database: str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        defaults: DeliveryOptions | None = None,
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
        caller = sys._getframe(1)
        file = Path(caller.f_code.co_filename)
        runtime = Runtime(None if database is None else os.fspath(database), clock, migrate=migrate)
        self.dev = dev
        origin = Origin(
            name=None if name is None else keys.checked_name(name),
            module=f"{file.parent.name}/{file.stem}" if caller.f_globals.get("__package__") else file.stem,
            path=storable(os.path.abspath(file)),
            where=f"App at {file.name}:{caller.f_lineno}",
        )
        self.registry = Registry(runtime, zone, origin, dict(defaults or {}))
        self.registry.ready[App] = self
        self.life = Life(
            self.registry,
            schedules=crons,
            concurrency=whole(concurrency, "concurrency"),
            lease=seconds(lease),
        )
        if dev:
            from onceper.dev import enable

            enable(self)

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
            self.registry.changed()
            self.registry.factories.append(Factory(Function(function), scope))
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
    def delivery(self, fn: Callable[Concatenate[T, ...], Sends], /, **options: Unpack[DeliveryOptions]) -> Job[T]: ...
    @overload
    def delivery(self, /, **options: Unpack[DeliveryOptions]) -> DeliveryDecorator: ...
    def delivery(self, fn: Any = None, /, **options: Any) -> Any:
        """Register a job whose handler returns the `Request` to send, or None if there is nothing to send."""
        return self._register(Delivery, fn, options)

    def _register(self, kind: type[Job[Any]], fn: Any, options: dict[str, Any]) -> Any:
        def register(function: Callable[..., Any]) -> Job[Any]:
            job = kind(self.registry, function, options)
            self.registry.add(job)
            return job

        return register if fn is None else register(fn)

    @overload
    def on_trouble(self, fn: Hook, /, **options: Unpack[JobOptions]) -> Job[str]: ...
    @overload
    def on_trouble(self, /, **options: Unpack[JobOptions]) -> Callable[[Hook], Job[str]]: ...
    def on_trouble(self, fn: Any = None, /, **options: Any) -> Any:
        """Register a function that gets the `JobRecord` of each job that ends failed or unknown. It runs as a job."""
        from onceper.trouble import TroubleHook

        return self._register(TroubleHook, fn, options)

    def fan_out(
        self, job: Job[Any], spec: str | Schedule, *, period: Unit, **options: Unpack[FanOutOptions]
    ) -> Callable[[F], F]:
        """Register a function that lists subjects. At each tick, `job` runs once for each subject and period."""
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

    def start(self) -> None:
        """Start scheduling and working, on background threads."""
        self.life.start()

    def stop(self, timeout: Duration = STOP_SECONDS) -> None:
        """Take no more work, wait for the runs until `timeout`, cancel what is left, and close the services."""
        self.life.stop(seconds(timeout, "timeout"))

    def run(self, timeout: Duration = STOP_SECONDS) -> None:
        """Start, and block until SIGTERM or SIGINT; then stop with this timeout."""
        self.life.run(seconds(timeout, "timeout"))

    def run_cron(self, name: str, *, key: str | None = None) -> None:
        """Run a cron now and wait for it; with a `key`, once for that key. Raises its own error, or `CronRunning`."""
        self.life.run_cron(name, key=key)

    def replay(
        self, job: str | Job[Any], period: str | Period, subject: object = None, *, again: str | None = None
    ) -> int:
        """Queue a period's jobs that are missing or failed, and return how many.

        `again` is a deliberate second send, which happens once for each label.
        """
        from onceper.ops.replay import replay

        report = replay(self.registry, job, period, subject, again=again)
        if report.rejects.count:
            raise InvalidInput(f"queued {report.queued}, but {report.rejects}")
        return report.queued

    def dry_run(
        self,
        job: str | Job[Any],
        period: str | Period,
        *,
        expect: Iterable[object] | None = None,
        show: int = 0,
        reveal: bool = False,
    ) -> DryRun:
        """List a period's subjects, compare them with `expect` and build `show` requests. Nothing is queued or sent."""
        from onceper.ops.dry_run import dry_run

        return dry_run(self.registry, job, period, expect=expect, show=show, reveal=reveal)

    def pause(
        self,
        name: str | Job[Any] | None = None,
        *,
        scheduling: bool | None = None,
        working: bool | None = None,
        by: str | None = None,
    ) -> None:
        """On every replica, stop making jobs, starting them, or by default both. Without a name, for all names."""
        from onceper.ops.pauses import pause

        pause(self.registry, name, scheduling, working, by)

    def resume(
        self, name: str | Job[Any] | None = None, *, scheduling: bool | None = None, working: bool | None = None
    ) -> None:
        """Undo a `pause` that was given the same name, or none."""
        from onceper.ops.pauses import resume

        resume(self.registry, name, scheduling, working)

    def status(self, /, **thresholds: Any) -> Status:
        """Whether the work is being done. It takes the fields of `Thresholds`."""
        from onceper.ops.status import Thresholds, status

        return status(self.registry, Thresholds(**thresholds))

    adry_run = twin(dry_run)
    apause = twin(pause)
    aresume = twin(resume)
    astatus = twin(status)
    astop = twin(stop)
    arun_cron = twin(run_cron)
    areplay = twin(replay)

    async def astart(self) -> None:
        """Start, with async handlers and services on the caller's loop."""
        self._lend_loop()
        await twin(App.start)(self)

    async def aresolve(self, kind: Callable[..., T]) -> T:
        self._lend_loop()
        return await twin(App.resolve)(self, kind)

    @asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """Work for as long as an ASGI app is served: `FastAPI(lifespan=app.lifespan)`."""
        try:
            async with self:
                yield
        finally:  # a server may end its process by a signal, which skips what would be done at exit
            await twin(Life.abandon)(self.life)

    def _lend_loop(self) -> None:
        if not self.life.engine:
            self.registry.loops.lend(asyncio.get_running_loop())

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
