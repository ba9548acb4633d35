"""Everything that an app registered, and the build that checks it all together."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

from onceper.crons import lock_type
from onceper.definition import Definition, Setting, check_options
from onceper.delivery.job import Delivery
from onceper.engine import enrolment
from onceper.engine.handler import Handler
from onceper.engine.identity import Code, Origin
from onceper.engine.middleware import Middleware
from onceper.engine.run import Run
from onceper.engine.runtime import Runtime
from onceper.engine.subjects import Calendar
from onceper.engine.ticks import Timer
from onceper.errors import NotFound, Refused
from onceper.fanouts import FanOut
from onceper.functions import Mistakes
from onceper.inject import providers as providing
from onceper.inject.providers import Factory, Provider
from onceper.inject.services import Services
from onceper.jobs import Job
from onceper.schedule import get_zone, parse
from onceper.suggest import nearest
from onceper.threads import Loops

_DEFAULTABLE = Delivery.option_names - {"name", "version", "upgrade"}


@dataclass(frozen=True)
class Build:
    zone: ZoneInfo | None
    providers: Mapping[Any, Provider]
    handlers: Mapping[str, Handler]
    timers: Mapping[str, Timer]
    lock: Any  # the type of the service that is the cron lock, if any
    tell: tuple[str, ...]


class Registry:
    def __init__(
        self, runtime: Runtime, zone: str | ZoneInfo | None, origin: Origin, defaults: Mapping[str, Any]
    ) -> None:
        self.runtime = runtime
        self.origin = origin
        self.defaults = defaults
        self.zone = zone
        self.definitions: list[Definition] = []
        self.factories: list[Factory] = []
        self.ready: dict[Any, Any] = {}  # services that need no factory
        self.middleware: list[Middleware] = []
        self.sandboxed = False
        self.running = False
        self.loops = Loops()
        self._build: Build | None = None
        self._services: Services | None = None

    def changed(self) -> None:
        if self.running:
            raise Refused("the app has started, so this would never run: register everything before start")
        self._build = None

    def add(self, definition: Definition) -> None:
        self.changed()
        self.definitions.append(definition)

    def job(self, job: "str | Job[Any]") -> Job[Any]:
        jobs = {d.name: d for d in self.definitions if isinstance(d, Job)}
        name = job.name if isinstance(job, Job) else job
        if name not in jobs:
            raise NotFound(f"the app has no job named {name!r}{nearest(name, jobs)}")
        return jobs[name]

    def fan_outs(self, job: "str | Job[Any]") -> list[FanOut]:
        """The fan-outs of a job, or the one with this name."""
        name = job.name if isinstance(job, Job) else job
        all_of = [d for d in self.definitions if isinstance(d, FanOut)]
        if found := [fan_out for fan_out in all_of if name in (fan_out.job.name, fan_out.name)]:
            return found
        raise NotFound(f"the app has no fan-out for {name!r}{nearest(name, (fan_out.job.name for fan_out in all_of))}")

    def calendars(self, job: str) -> dict[str, Calendar]:
        """The periods of a job's fan-outs, by their names. It needs no build, which a mistake elsewhere would stop."""
        found = {}
        for one in self.definitions:
            if isinstance(one, FanOut) and one.job.name == job:
                with suppress(ValueError):
                    found[one.name] = Calendar(parse(one.spec, self.zone), one.unit)
        return found

    @property
    def hooks(self) -> tuple[str, ...]:
        """The names of the trouble hooks."""
        return tuple(one.name for one in self.definitions if one.noun == "on_trouble")

    def code(self) -> Code:
        build = self.build()
        jobs = [name for name in build.handlers if name not in build.timers]
        return Code(self.origin, socket.gethostname(), jobs, list(build.timers.values()))

    def stored_timers(self) -> tuple[str, dict[str, Timer]]:
        """The app's id, and for each schedule's name in the code its timer under the name that the database has."""
        code = self.code()
        found = enrolment.recognise(self.runtime, code)
        stored = enrolment.under_own_names(code.timers, found)
        return found.app.id, {timer.name: own for timer, own in zip(code.timers, stored, strict=True)}

    def build(self) -> Build:
        self._build = self._build or self._checked()
        return self._build

    @property
    def services(self) -> Services:
        self._services = self._services or Services(self.ready, self.loops)
        self._services.providers = self.build().providers
        return self._services

    def detach(self) -> tuple[Services | None, Loops]:
        """Hand over the instances and the loop for closing. The next use makes new ones."""
        old = self._services, self.loops
        self._services, self.loops = None, Loops()
        return old

    def _checked(self) -> Build:
        mistakes, zone, lock = Mistakes(), None, None
        if self.zone is not None:
            zone = ZoneInfo("UTC")  # so that a bad zone is one mistake, not one more for each fan-out
            with mistakes.about(self.origin.where).caught():
                zone = get_zone(self.zone)
        check_options(self.defaults, _DEFAULTABLE, mistakes.about(f"defaults of {self.origin.where}"))
        providers = providing.plan(self.factories, self.ready, [Run], mistakes)
        with mistakes.about(self.origin.where).caught():
            lock = lock_type([*{**providers, **self.ready}])
        tell = self.hooks
        setting = Setting([*providers, *self.ready], zone, tell, self.sandboxed)
        named: dict[str, Definition] = {}
        handlers, timers = {}, {}
        for definition in self.definitions:
            about = mistakes.about(definition.where)
            with about.caught():
                definition.check_name()
                if (first := named.setdefault(definition.name, definition)) is not definition:
                    about.add(f"the name {definition.name!r} is taken by {first.function.where}: pass another name=")
            if built := definition.build(setting, about):
                handlers[definition.name] = built.handler
                if built.timer:
                    timers[definition.name] = built.timer
        mistakes.raise_any()
        return Build(zone, providers, handlers, timers, lock, tell)
