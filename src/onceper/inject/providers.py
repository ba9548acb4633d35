"""What makes each service, and whether one instance serves the app or each run gets its own."""

import graphlib
import inspect
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from onceper.functions import Function, Mistakes
from onceper.inject.injected import Injected, type_name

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
    closes: bool  # a run's instance has a `close` of its own that is to be called


def plan(
    factories: Sequence[Factory], ready: Iterable[Any], run_types: Sequence[Any], mistakes: Mistakes
) -> dict[Any, Provider]:
    """The provider of each type. `ready` are the types that need none, and `run_types` those that a run brings."""
    found: dict[Any, Factory] = {}
    for factory in factories:
        about = _about(factory, mistakes)
        if factory.scope not in (None, *typing.get_args(Scope)):
            about.add(f"scope must be 'app' or 'run', not {factory.scope!r}")
        with about.caught():
            kind = _product(factory.function)
            if found.setdefault(kind, factory) is not factory:
                about.add(f"{type_name(kind)} is already provided by {found[kind].function.where}")
    provided = [*found, *ready]
    makers = {kind: Injected(f.function, provided, _about(f, mistakes), run_types) for kind, f in found.items()}

    providers: dict[Any, Provider] = {}
    for kind in _in_order(makers, found, mistakes):
        if kind not in found:
            continue
        make, scope = makers[kind], found[kind].scope
        of_the_run = [
            *make.given.values(),
            *(n for n in make.needs.values() if n in providers and providers[n].per_run),
        ]
        if scope == "app" and of_the_run:
            _about(found[kind], mistakes).add(
                f"it serves the whole app, so it cannot have a run's {type_name(of_the_run[0])}"
            )
        by_itself = scope == "run" or (scope is None and _holds_a_transaction(kind))
        closes = _holds_a_transaction(kind) or (by_itself and not is_generator(make.function))
        providers[kind] = Provider(make, by_itself or (scope is None and bool(of_the_run)), closes)
    return providers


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
            graph[cycle[0]].remove(cycle[1])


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
