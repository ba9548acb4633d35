"""What makes each service, and whether one instance serves the app or each run gets its own."""

import graphlib
import inspect
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from onceper.inject.injected import Injected, type_name
from onceper.support.functions import Function, Mistakes

Scope = Literal["app", "run"]

# These hold a transaction, so sharing one would let a job commit what another had left unfinished.
_DATABASE_PACKAGES = {"sqlalchemy", "sqlite3", "aiosqlite", "psycopg", "psycopg2", "asyncpg", "pymysql", "MySQLdb"}
_DATABASE_CLASSES = {"session", "asyncsession", "connection", "asyncconnection"}


class Factory(NamedTuple):
    function: Function
    scope: Scope | None = None  # as the user gave it


class Provider(NamedTuple):
    make: Injected
    per_run: bool
    closes: bool  # After a run, the instance's own `close` is called.


def plan(
    factories: Sequence[Factory], ready: Iterable[Any], run_types: Sequence[Any], mistakes: Mistakes
) -> dict[Any, Provider]:
    """The provider of each type. `ready` are the types that need none, and `run_types` those that a run brings."""
    found = _by_product(factories, mistakes)
    provided = [*found, *ready]
    makers = {
        kind: Injected(factory.function, provided, _about(factory, mistakes), run_types)
        for kind, factory in found.items()
    }
    providers: dict[Any, Provider] = {}
    for kind in _in_order(makers, found, mistakes):
        if kind in found:
            providers[kind] = _provider(kind, found[kind], makers[kind], providers, mistakes)
    return providers


def _by_product(factories: Sequence[Factory], mistakes: Mistakes) -> dict[Any, Factory]:
    found: dict[Any, Factory] = {}
    for factory in factories:
        about = _about(factory, mistakes)
        if factory.scope not in (None, *typing.get_args(Scope)):
            about.add(f"scope must be 'app' or 'run', not {factory.scope!r}")
        with about.caught():
            kind = _product(factory.function)
            if found.setdefault(kind, factory) is not factory:
                about.add(f"{type_name(kind)} is already provided by {found[kind].function.where}")
    return found


def _provider(
    kind: Any, factory: Factory, make: Injected, earlier: Mapping[Any, Provider], mistakes: Mistakes
) -> Provider:
    """With no scope given, a service is made for each run if it holds a transaction or needs something of a run's."""
    per_run_needs = [need for need in make.needs.values() if need in earlier and earlier[need].per_run]
    needs_of_a_run = [*make.given.values(), *per_run_needs]
    if factory.scope == "app" and needs_of_a_run:
        needed = type_name(needs_of_a_run[0])
        _about(factory, mistakes).add(f"it serves the whole app, so it cannot have a run's {needed}")

    holds_a_transaction = _holds_a_transaction(kind)
    per_run_by_default = holds_a_transaction or bool(needs_of_a_run)
    per_run = factory.scope == "run" if factory.scope else per_run_by_default
    # A generator cleans up after its own `yield`.
    closes = holds_a_transaction or (factory.scope == "run" and not is_generator(make.function))
    return Provider(make, per_run, closes)


def _about(factory: Factory, mistakes: Mistakes) -> Mistakes:
    return mistakes.about(f"service {factory.function.where}")


def _in_order(makers: Mapping[Any, Injected], found: Mapping[Any, Factory], mistakes: Mistakes) -> list[Any]:
    """Each type after those that it needs."""
    graph = {kind: set(make.needs.values()) for kind, make in makers.items()}
    while True:
        try:
            return list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            about = _about(found[cycle[0]], mistakes)
            about.add(f"services need each other in a cycle: {' -> '.join(map(type_name, cycle))}")
            graph[cycle[0]].remove(cycle[1])  # Breaking the cycle lets the other mistakes be found too.


def is_generator(function: Function) -> bool:
    body = inspect.unwrap(function.call)
    return inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)


def _product(factory: Function) -> Any:
    if inspect.isclass(factory.call):
        return factory.call
    if factory.signature.return_annotation is factory.signature.empty:
        raise ValueError("it has no return annotation to say what it provides")
    kind = factory.evaluate(factory.signature.return_annotation)
    if not is_generator(factory):
        return kind
    if not typing.get_args(kind):
        raise ValueError("a generator is annotated with what it yields, such as Iterator[Mailer]")
    return typing.get_args(kind)[0]


def _holds_a_transaction(kind: Any) -> bool:
    if isinstance(kind, typing.NewType):
        return _holds_a_transaction(kind.__supertype__)
    if typing.get_origin(kind):  # Annotated[Session, ...] or Connection[Row]
        return _holds_a_transaction(getattr(kind, "__origin__", None))
    return any(
        base.__module__.partition(".")[0] in _DATABASE_PACKAGES and base.__name__.lower() in _DATABASE_CLASSES
        for base in getattr(kind, "__mro__", ())
    )
