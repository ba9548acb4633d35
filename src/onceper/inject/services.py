"""The instances of an app's services, and those of one run."""

import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from onceper.errors import NotFound, Refused
from onceper.inject.injected import Injected, type_name
from onceper.inject.providers import Provider
from onceper.support.threads import EventLoop
from onceper.support.threads.hosts import Exit, Host, OnThread, drive, exit_arguments

CloseFailed = Callable[[str, BaseException], None]  # is given the service's name


async def opened(factory: Injected, made: Any, host: Host) -> tuple[Any, Exit | None]:
    """The instance in what a factory returned, and what runs the rest of the factory if it is a generator."""
    body = inspect.unwrap(factory.function.call)
    if inspect.iscoroutine(made):
        return await host.wait(made), None
    # A generator that its author decorated with `contextmanager` has already become a context manager.
    if inspect.isasyncgenfunction(body):
        async_manager = asynccontextmanager(lambda: made)() if isinstance(made, AsyncGenerator) else made
        return await host.enter(async_manager)
    if not inspect.isgeneratorfunction(body):
        return made, None
    manager = contextmanager(lambda: made)() if inspect.isgenerator(made) else made

    async def leave(error: BaseException | None) -> None:
        manager.__exit__(*exit_arguments(error))

    return manager.__enter__(), leave


class Services:
    """Those that serve the whole app: one of each type, made at first need and closed in reverse order.

    Making one may block, so the event loop asks for them from a thread.
    """

    def __init__(self, ready: Mapping[Any, Any], event_loop: EventLoop) -> None:
        self.providers: Mapping[Any, Provider] = {}
        self._instances = dict(ready)
        self._event_loop = event_loop
        self._locks: dict[Any, threading.RLock] = {}
        self._exits: list[tuple[str, Exit]] = []

    def ready_for(self, function: Injected) -> bool:
        """Whether every service that a function needs has been made. That is never so for one that each run makes."""
        return all(kind in self._instances for kind in function.needs.values())

    def lacking(self, function: Injected) -> tuple[list[Any], list[Any]]:
        """The types still to be made for a call: the app's, and then the run's in the order to make them."""
        of_the_app: dict[Any, None] = {}
        of_the_run: dict[Any, None] = {}

        def visit(needy: Injected) -> None:
            for kind in needy.needs.values():
                if kind in self._instances or kind in of_the_run:
                    continue
                if self.providers[kind].per_run:
                    visit(self.providers[kind].make)
                    of_the_run[kind] = None
                else:
                    of_the_app[kind] = None

        visit(function)
        return list(of_the_app), list(of_the_run)

    def prepare(self, function: Injected) -> None:
        of_the_app, _ = self.lacking(function)
        for kind in of_the_app:
            self.get(kind)

    def get(self, kind: Any) -> Any:
        if kind not in self._instances:
            if kind not in self.providers:
                raise NotFound(f"nothing provides {type_name(kind)}: register a provider with app.service")
            if self.providers[kind].per_run:
                raise Refused(f"each run gets its own {type_name(kind)}: to share one, register it with scope='app'")
            if self._event_loop.is_current() and self._is_async(kind):
                raise Refused(f"{type_name(kind)} is made by an async factory: on the loop, use `await app.aresolve`")
            with self._locks.setdefault(kind, threading.RLock()):
                if kind not in self._instances:
                    self._instances[kind] = self._make(kind)
        return self._instances[kind]

    def close(self, failed: CloseFailed) -> None:
        while self._exits:
            name, leave = self._exits.pop()
            try:
                drive(leave(None))
            except Exception as error:
                failed(name, error)

    @contextmanager
    def for_one_call(self, function: Injected, given: Mapping[Any, Any], *, commits: bool) -> Iterator["RunServices"]:
        """The services for calling a function outside a worker, on this thread.

        Unless it `commits`, they are closed with an error whatever happens, and so roll back.
        """
        services = RunServices(self, OnThread(self._event_loop))
        try:
            drive(services.open(function, given))
            yield services
        except BaseException as error:
            drive(services.close(error, lambda name, failure: None))
            raise
        failures: list[BaseException] = []
        ending = None if commits else Refused("this was a dry run")
        drive(services.close(ending, lambda name, failure: failures.append(failure)))
        if failures:
            raise failures[0]

    def _is_async(self, kind: Any) -> bool:
        if kind in self._instances:
            return False
        make = self.providers[kind].make
        own = make.function.is_async or inspect.isasyncgenfunction(inspect.unwrap(make.function.call))
        return own or any(map(self._is_async, make.needs.values()))

    def _make(self, kind: Any) -> Any:
        provider = self.providers[kind]
        instance, leave = drive(opened(provider.make, provider.make(self, {}), OnThread(self._event_loop)))
        if leave:
            self._exits.append((type_name(kind), leave))
        return instance


class RunServices:
    """The app's services, and those that one run gets for itself. These are made and closed where its handler runs."""

    def __init__(self, shared: Services, host: Host) -> None:
        self._shared = shared
        self._host = host
        self._instances: dict[Any, Any] = {}
        self._exits: list[tuple[str, Exit]] = []

    @property
    def must_close(self) -> bool:
        return bool(self._exits)

    @property
    def to_close(self) -> int:
        return len(self._exits)

    def get(self, kind: Any) -> Any:
        return self._instances[kind] if kind in self._instances else self._shared.get(kind)

    async def prepare(self, function: Injected) -> list[Any]:
        """Make the app's services that a function needs, and return the types of the run's."""
        of_the_app, of_the_run = self._shared.lacking(function)
        if of_the_app:
            await self._host.blocking(lambda: self._shared.prepare(function))
        return of_the_run

    async def open(self, function: Injected, given: Mapping[Any, Any]) -> None:
        """Make what a function needs."""
        for kind in await self.prepare(function):
            if kind not in self._instances:
                provider = self._shared.providers[kind]
                instance, leave = await opened(provider.make, provider.make(self, given), self._host)
                self._instances[kind] = instance
                if provider.closes:
                    self._exits.append((type_name(kind), self._closing(instance)))
                if leave:
                    self._exits.append((type_name(kind), leave))

    async def close(self, error: BaseException | None, failed: CloseFailed, keep: int = 0) -> BaseException | None:
        """Each is given the run's error, or that of one closed before it, so that it can roll back. Returns that error.

        The first `keep` of `to_close` stay open.
        """
        while len(self._exits) > keep:
            name, leave = self._exits.pop()
            try:
                await leave(error)
            except BaseException as failure:
                if failure is not error:
                    failed(name, failure)
                    error = error or failure
        return error

    def _closing(self, instance: Any) -> Exit:
        async def close(error: BaseException | None) -> None:
            method: Callable[[], Awaitable[object] | None] | None
            if method := getattr(instance, "aclose", None) or getattr(instance, "close", None):
                closing = method()
                if inspect.isawaitable(closing):
                    await self._host.wait(closing)

        return close
