"""Injection by annotation: one instance of each type, made at first need and closed in reverse order."""

import graphlib
import inspect
import threading
import typing
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from types import NoneType, UnionType
from typing import Any

from onceper.errors import NotFound, Refused
from onceper.functions import Function, Mistakes
from onceper.lazy import asyncio
from onceper.suggest import nearest
from onceper.threads import Loops

CLOSE_SECONDS = 30


def type_name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type | typing.NewType) else str(kind)


class Injected:
    """A function and the type that each of its parameters asks for.

    `given` are the types that the caller brings to each call, such as the run. With `leading`, the first parameter
    takes a value of the caller's, such as the payload, whatever its type.
    """

    def __init__(
        self,
        function: Function,
        provided: Iterable[Any],
        mistakes: Mistakes,
        given: Sequence[Any] = (),
        leading: str | None = None,
    ) -> None:
        self.function = function
        self.leading = leading
        self.needs: dict[str, Any] = {}
        self.given: dict[str, Any] = {}
        self._positional = [p.name for p in function.parameters if p.kind is p.POSITIONAL_ONLY]
        for index, parameter in enumerate(function.parameters):
            if parameter.name != leading:
                with mistakes.caught():
                    self._plan(parameter, index == 0, list(provided), given)
        first = next(iter(function.signature.parameters.values()), None)
        in_front = first and first.name == leading and first.kind is not first.KEYWORD_ONLY
        self._payload_alone = in_front and not (self.needs or self.given)

    def _plan(self, parameter: inspect.Parameter, first: bool, provided: list[Any], given: Sequence[Any]) -> None:
        name, optional = parameter.name, parameter.default is not parameter.empty
        if parameter.annotation is parameter.empty:
            call = self.function.call
            owners = [kind for kind in provided if first and getattr(kind, getattr(call, "__name__", ""), None) is call]
            if len(owners) == 1:
                self.needs[name] = owners[0]
            elif name == "self":
                raise ValueError(f"{len(owners)} services have this method: register its class, once, with app.service")
            elif not optional:
                raise ValueError(f"parameter {name!r} has no annotation, so nothing can be injected")
            return
        kind = self.function.evaluate(parameter.annotation)
        members = set(typing.get_args(kind)) - {NoneType}
        if kind not in provided and typing.get_origin(kind) in (typing.Union, UnionType) and len(members) == 1:
            kind = members.pop()
        if kind in given:
            self.given[name] = kind
        elif kind in provided:
            self.needs[name] = kind
        elif not optional:
            hint = nearest(type_name(kind), map(type_name, provided)) or ": register a provider with app.service"
            raise ValueError(f"nothing provides {type_name(kind)} for parameter {name!r}{hint}")

    def __call__(self, services: "Services", given: Mapping[Any, Any], leading: object = None) -> Any:
        if self._payload_alone:
            return self.function.call(leading)
        arguments = {self.leading: leading} if self.leading else {}
        for name, kind in self.needs.items():
            arguments[name] = services.get(kind)
        for name, kind in self.given.items():
            arguments[name] = given[kind]
        if self._positional:
            return self.function.call(*[arguments.pop(n) for n in self._positional if n in arguments], **arguments)
        return self.function.call(**arguments)


def plan(factories: Sequence[Function], ready: Iterable[Any], mistakes: Mistakes) -> dict[Any, Injected]:
    """The provider of each type. `ready` are the types that need none."""
    found: dict[Any, Function] = {}
    for factory in factories:
        about = mistakes.about(f"service {factory.where}")
        with about.caught():
            kind = _product(factory)
            if found.setdefault(kind, factory) is not factory:
                about.add(f"{type_name(kind)} is already provided by {found[kind].where}")
    provided = [*found, *ready]
    providers = {kind: Injected(f, provided, mistakes.about(f"service {f.where}")) for kind, f in found.items()}
    graph = {kind: set(provider.needs.values()) for kind, provider in providers.items()}
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return providers
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            about = mistakes.about(f"service {found[cycle[0]].where}")
            about.add(f"services need each other in a cycle: {' -> '.join(map(type_name, cycle))}")
            graph[cycle[0]].remove(cycle[1])


def _product(factory: Function) -> Any:
    if inspect.isclass(factory.call):
        return factory.call
    if factory.signature.return_annotation is factory.signature.empty:
        raise ValueError("it has no return annotation to say what it provides")
    kind = factory.evaluate(factory.signature.return_annotation)
    if inspect.isgeneratorfunction(inspect.unwrap(factory.call)) or inspect.isasyncgenfunction(
        inspect.unwrap(factory.call)
    ):
        if not typing.get_args(kind):
            raise ValueError("a generator is annotated with what it yields, such as Iterator[Mailer]")
        return typing.get_args(kind)[0]
    return kind


class Services:
    """The instances. Making one may block, so the event loop asks for them from a thread."""

    def __init__(self, ready: Mapping[Any, Any], loops: Loops) -> None:
        self.providers: Mapping[Any, Injected] = {}
        self._instances = dict(ready)
        self._loops = loops
        self._locks: dict[Any, threading.RLock] = {}
        self._closers: list[tuple[str, Callable[[], object]]] = []

    def ready_for(self, function: Injected) -> bool:
        return not function.needs or all(kind in self._instances for kind in function.needs.values())

    def prepare(self, function: Injected) -> None:
        for kind in function.needs.values():
            self.get(kind)

    def get(self, kind: Any) -> Any:
        if kind not in self._instances:
            if kind not in self.providers:
                raise NotFound(f"nothing provides {type_name(kind)}: register a provider with app.service")
            if self._loops.is_current() and self._is_async(kind):
                raise Refused(f"{type_name(kind)} is made by an async factory: on the loop, use `await app.aresolve`")
            with self._locks.setdefault(kind, threading.RLock()):
                if kind not in self._instances:
                    self._instances[kind] = self._make(kind)
        return self._instances[kind]

    def close(self, failed: Callable[[str, Exception], None]) -> None:
        while self._closers:
            name, closer = self._closers.pop()
            try:
                closer()
            except Exception as error:
                failed(name, error)

    def _is_async(self, kind: Any) -> bool:
        if kind in self._instances:
            return False
        provider = self.providers[kind]
        own = provider.function.is_async or inspect.isasyncgenfunction(inspect.unwrap(provider.function.call))
        return own or any(map(self._is_async, provider.needs.values()))

    def _make(self, kind: Any) -> Any:
        provider = self.providers[kind]
        made = provider(self, {})
        body = inspect.unwrap(provider.function.call)
        if inspect.iscoroutine(made):
            return self._loops.run(made)
        if inspect.isasyncgenfunction(body):
            return self._hold(kind, asynccontextmanager(lambda: made)() if isinstance(made, AsyncGenerator) else made)
        if inspect.isgeneratorfunction(body):
            manager = contextmanager(lambda: made)() if inspect.isgenerator(made) else made
            made = manager.__enter__()
            self._closers.append((type_name(kind), lambda: manager.__exit__(None, None, None)))
        return made

    def _hold(self, kind: Any, manager: Any) -> Any:
        """Keep an async context open in one task, as task groups and cancel scopes require."""
        opened: Future[Any] = Future()
        release: Future[None] = Future()

        async def hold() -> None:
            try:
                async with manager as instance:
                    opened.set_result(instance)
                    await asyncio.wrap_future(release)
            except BaseException as error:
                if opened.done():
                    raise
                opened.set_exception(error)

        holder = asyncio.run_coroutine_threadsafe(hold(), self._loops.get())
        instance = opened.result()

        def close() -> None:
            release.set_result(None)
            holder.result(CLOSE_SECONDS)

        self._closers.append((type_name(kind), close))
        return instance
