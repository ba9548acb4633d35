"""Everything that an app registered, and the build that checks it all together."""

import inspect
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from onceper.crons import lock_type
from onceper.definition import TROUBLE_HOOK, Definition, Setting, check_defaults
from onceper.engine import capture, enrolment
from onceper.engine.carry import Carry
from onceper.engine.handler import Handler
from onceper.engine.middleware import Middleware
from onceper.engine.run import Run
from onceper.engine.runtime import Runtime
from onceper.engine.subjects import Calendar
from onceper.errors import NotFound, Refused
from onceper.fanouts import FanOut
from onceper.inject import providers as providing
from onceper.inject.injected import Injected
from onceper.inject.providers import Factory, Provider
from onceper.inject.services import Services
from onceper.jobs import Job
from onceper.model.identity import Code, Origin
from onceper.model.job import Row
from onceper.model.records import JobRecord, record
from onceper.model.ticks import Timer
from onceper.schedule import get_zone, parse
from onceper.support.functions import Function, Mistakes
from onceper.support.suggest import nearest
from onceper.support.threads import EventLoop

if TYPE_CHECKING:
    from onceper.engine.capture.records import Records


@dataclass(frozen=True)
class Build:
    zone: ZoneInfo | None
    providers: Mapping[Any, Provider]
    handlers: Mapping[str, Handler]
    timers: Mapping[str, Timer]
    lock: Any  # the type of the service that is the cron lock, if any
    trouble_hooks: tuple[str, ...]
    arounds: tuple[Injected, ...]


class Registry:
    """It also holds the runtime and the services, which jobs and `ops` use whether or not the app has started.

    `ready` are the services that need no factory, by their types.
    """

    def __init__(
        self,
        runtime: Runtime,
        *,
        origin: Origin,
        zone: str | ZoneInfo | None,
        defaults: Mapping[str, Any],
        carry: Carry,
        ready: Mapping[Any, Any],
        has_started: Callable[[], bool],
    ) -> None:
        self.zone = zone
        self.defaults = defaults
        self.definitions: list[Definition] = []
        self.carry = carry
        self.middleware: list[Middleware] = [carry.middleware] if carry else []
        self.records: Records | None = None  # only in development
        self.sandboxed = False
        self.event_loop = EventLoop()
        self._runtime = runtime
        self._origin = origin
        self._ready = ready
        self._has_started = has_started
        self._factories: list[Factory] = []
        self._arounds: list[Function] = []
        self._build: Build | None = None
        self._services: Services | None = None

    # Registering

    def begin_change(self) -> None:
        """Call this before changing anything that the build reads."""
        if self._has_started():
            raise Refused("the app has started, so this would never run: register everything before start")
        self._build = None

    def add(self, definition: Definition) -> None:
        self.begin_change()
        self.definitions.append(definition)

    def add_after_period(self, job: Job[Any], function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        from onceper.hooks import AfterPeriod

        self.add(AfterPeriod(job, function, options))

    def add_factory(self, factory: Factory) -> None:
        self.begin_change()
        self._factories.append(factory)

    def add_around(self, function: Function) -> None:
        self.begin_change()
        self._arounds.append(function)

    def add_middleware(self, middleware: Middleware) -> None:
        """It wraps the runs of the app's next start."""
        self.middleware.append(middleware)

    def record_runs(self) -> None:
        """Have each run's statements, log lines and error recorded, for development."""
        from onceper.engine.capture.records import Records

        capture.install()
        if self.records is None:
            self.records = Records(lambda: self.runtime.shared_name)
            self.add_middleware(self.records)

    # Finding what was registered

    def job(self, job: "str | Job[Any]") -> Job[Any]:
        jobs = {one.name: one for one in self.definitions if isinstance(one, Job)}
        name = job.name if isinstance(job, Job) else job
        if name not in jobs:
            raise NotFound(f"the app has no job named {name!r}{nearest(name, jobs)}")
        return jobs[name]

    def record(self, row: Row) -> JobRecord:
        """A job as users see it, with its result in the type that the code here declares."""
        if row.result:
            for definition in self.definitions:
                if definition.name == row.name:
                    return record(row, definition.result_codec.read)
        return record(row)

    def keeps_result(self, name: str) -> bool | None:
        return next((one.options.get("result") is True for one in self.definitions if one.name == name), None)

    @property
    def fan_outs(self) -> list[FanOut]:
        return [one for one in self.definitions if isinstance(one, FanOut)]

    def fan_outs_of(self, job: "str | Job[Any]") -> list[FanOut]:
        """The fan-outs of a job, or the one with this name."""
        name = job.name if isinstance(job, Job) else job
        if found := [fan_out for fan_out in self.fan_outs if name in (fan_out.job.name, fan_out.name)]:
            return found
        known = [fan_out.job.name for fan_out in self.fan_outs]
        raise NotFound(f"the app has no fan-out for {name!r}{nearest(name, known)}")

    def calendars(self, job: str) -> dict[str, Calendar]:
        """The periods of a job's fan-outs, by their names. It needs no build, which a mistake elsewhere would stop."""
        found = {}
        for fan_out in self.fan_outs:
            if fan_out.job.name == job:
                with suppress(ValueError):
                    found[fan_out.name] = Calendar(parse(fan_out.spec, self.zone), fan_out.unit)
        return found

    @property
    def trouble_hooks(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(one.name for one in self.definitions if one.kind is TROUBLE_HOOK)

    def code(self) -> Code:
        """What the database recognises this app by."""
        build = self.build()
        jobs = [name for name in build.handlers if name not in build.timers]
        return Code(self._origin, socket.gethostname(), jobs, list(build.timers.values()))

    def stored_timers(self) -> tuple[str, dict[str, Timer]]:
        """The app's id, and for each schedule's name in the code its timer under the name that the database has."""
        code = self.code()
        identity = enrolment.recognise(self.runtime, code)
        stored = enrolment.under_own_names(code.timers, identity)
        return identity.app.id, {timer.name: own for timer, own in zip(code.timers, stored, strict=True)}

    # Building

    def build(self) -> Build:
        self._build = self._build or self._checked()
        return self._build

    def _checked(self) -> Build:
        mistakes, zone, lock = Mistakes(), None, None
        about_app = mistakes.about(self._origin.where)
        if self.zone is not None:
            zone = ZoneInfo("UTC")  # stands in for a bad zone, so that each fan-out does not report it again
            with about_app.caught():
                zone = get_zone(self.zone)
        check_defaults(self.defaults, mistakes.about(f"defaults of {self._origin.where}"))
        providers = providing.plan(self._factories, self._ready, [Run], mistakes)
        provided = list(dict.fromkeys([*providers, *self._ready]))
        with about_app.caught():
            lock = lock_type(provided)
        setting = Setting(
            provided, zone, self.trouble_hooks, self.sandboxed, fanned_out={one.job.name for one in self.fan_outs}
        )
        by_name: dict[str, Definition] = {}
        handlers, timers = {}, {}
        for definition in self.definitions:
            about = mistakes.about(definition.where)
            with about.caught():
                definition.check_name()
                first = by_name.setdefault(definition.name, definition)
                if first is not definition:
                    about.add(f"the name {definition.name!r} is taken by {first.function.where}: pass another name=")
            if built := definition.build(setting, about):
                handlers[definition.name] = built.handler
                if built.timer:
                    timers[definition.name] = built.timer
        arounds = tuple(_around(one, provided, mistakes.about(f"around {one.where}")) for one in self._arounds)
        mistakes.raise_any()
        return Build(zone, providers, handlers, timers, lock, setting.trouble_hooks, arounds)

    # What the registered code runs against

    @property
    def runtime(self) -> Runtime:
        return self._runtime

    def use(self, runtime: Runtime) -> None:
        """Switch to another database or clock, as `--database` does. A running engine keeps the one that it has."""
        self._runtime = runtime

    @contextmanager
    def using(self, runtime: Runtime) -> Iterator[None]:
        before, self._runtime = self._runtime, runtime
        try:
            yield
        finally:
            self._runtime = before

    @contextmanager
    def sandbox(self, runtime: Runtime, fakes: Mapping[Any, Any]) -> Iterator[None]:
        """During the block, `fakes` take the place of the services of their types."""
        self.begin_change()
        before = self._ready, self.sandboxed
        self._ready, self.sandboxed = {**self._ready, **fakes}, True
        try:
            with self.using(runtime):
                yield
        finally:
            self._ready, self.sandboxed = before
            self._build = None

    @property
    def services(self) -> Services:
        self._services = self._services or Services(self._ready, self.event_loop)
        self._services.providers = self.build().providers
        return self._services

    def detach_services(self) -> tuple[Services | None, EventLoop]:
        """Hand over the instances and their loop for closing. The next use makes new ones."""
        old = self._services, self.event_loop
        self._services, self.event_loop = None, EventLoop()
        return old


def _around(function: Function, provided: list[Any], mistakes: Mistakes) -> Injected:
    body = inspect.unwrap(function.call)
    if not (inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)):
        mistakes.add("it must be a generator, with one `yield` where the handler is to run")
    return Injected(function, provided, mistakes, [Run])
