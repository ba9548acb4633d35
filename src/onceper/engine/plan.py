"""What one replica does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onceper.engine import enrolment
from onceper.engine.handler import Handler
from onceper.engine.middleware import Middleware
from onceper.engine.runtime import Runtime
from onceper.inject.injected import Injected
from onceper.inject.services import Services
from onceper.model.identity import Code
from onceper.model.ticks import Timer, signatures_of
from onceper.support.threads import EventLoop


@dataclass(frozen=True)
class Plan:
    code: Code
    handlers: Mapping[str, Handler]  # all that its code has
    works: Sequence[str]  # the names that it claims
    timers: Sequence[Timer]
    schedules: bool
    concurrency: int
    lease: float
    trouble_hooks: Sequence[str] = ()  # the names of its trouble hooks
    middleware: Sequence[Middleware] = ()
    arounds: Sequence[Injected] = ()
    # Called in a child process for `isolate=True`, where the app makes these two anew. None if there can be no child.
    enter_child: Callable[[], tuple[Services, EventLoop]] | None = None
    drains: bool = False  # then a `Drain` says which ticks are due, and makes the rules' jobs
    app: str = ""  # its id in the database
    stored_names: Mapping[str, str] = field(default_factory=dict)  # those that differ from the code's

    def identified(self, runtime: Runtime, *, record: bool = False) -> "Plan":
        """The plan as the database knows it, where another app may have taken the name of one of our schedules."""
        found = enrolment.recognise(runtime, self.code, record=record)
        names = {name: found.names.get(name, name) for name in self.handlers}
        return replace(
            self,
            app=found.app.id,
            stored_names=found.names,
            code=replace(self.code, timers=enrolment.under_own_names(self.code.timers, found)),
            handlers={names[h.name]: replace(h, name=names[h.name]) for h in self.handlers.values()},
            works=[names[name] for name in self.works],
            timers=enrolment.under_own_names(self.timers, found),
        )

    def names_to_publish(self) -> list[tuple[str, int, str | None]]:
        """Each name in the code: with the versions that we work on or else 0, and with its signature as a schedule."""
        signatures, works = signatures_of(self.code.timers, scheduled=self.timers), set(self.works)
        return [
            (name, version, signatures.get(name))
            for name, handler in self.handlers.items()
            for version in (handler.versions if name in works else [0])
        ]
