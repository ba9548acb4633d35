"""What everything that an app registers has in common: a function, a name, and a build that finds its mistakes."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args
from zoneinfo import ZoneInfo

from onceper import keys
from onceper.engine.attempt import Attempt
from onceper.engine.effects import Sendable
from onceper.engine.handler import Handler
from onceper.engine.result import OK, Result, Verdict
from onceper.engine.ticks import CatchUp, Timer
from onceper.errors import InvalidInput
from onceper.functions import Function, Mistakes
from onceper.schedule import Duration, seconds


@dataclass(frozen=True)
class Setting:
    """What a definition is built against."""

    provided: Collection[Any]  # the types that can be injected
    zone: ZoneInfo | None
    tell: tuple[str, ...]  # the names of the trouble hooks
    sandboxed: bool


class Built(NamedTuple):
    handler: Handler
    timer: Timer | None = None


class Definition(ABC):
    noun: str

    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        self.function = Function(function)
        self.name = name if name is not None else self.function.name or ""

    @property
    def where(self) -> str:
        return f"{self.noun} {self.function.where}"

    def check_name(self) -> None:
        if not self.name:
            raise ValueError("it has no name of its own: pass name=")
        keys.checked_name(self.name)

    def check_not_generator(self, mistakes: Mistakes) -> None:
        body = inspect.unwrap(self.function.call)
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            mistakes.add("it is a generator, so calling it would run nothing")

    @abstractmethod
    def build(self, setting: Setting, mistakes: Mistakes) -> Built | None:
        """Add each mistake to `mistakes`. What it returns is used only if there were none."""


def did_its_work(attempt: Attempt, value: object) -> Result:
    """The result of a plain job or a cron that has returned, unless what it returned is work that is still to do."""
    if value is None:
        return OK
    if isinstance(value, Sendable):
        why = f"it returned a {type(value).__name__}, which is sent only if it is registered with @app.delivery"
        return Result(Verdict.PERMANENT, "not_sent", why)
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        return Result(Verdict.PERMANENT, "not_run", "it returned a generator, whose code has not run")
    return OK


def check_options(given: Iterable[str], known: Collection[str], mistakes: Mistakes) -> None:
    for unknown in set(given).difference(known):
        mistakes.add(f"there is no option {unknown!r}; the options are {', '.join(sorted(known))}")


def duration(value: Duration | None, what: str, mistakes: Mistakes, *, zero: bool = False) -> float | None:
    with mistakes.caught():
        if value is not None and (length := seconds(value, what)) + zero <= 0:
            raise ValueError(f"{what} must be longer than zero")
        return None if value is None else length
    return None


def whole(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= 1_000_000:
        raise InvalidInput(f"{what} must be a whole number from 1 to 1,000,000, not {value!r}")
    return value


def page(limit: int | None, offset: int) -> None:
    if not (0 <= offset < 2**31 and 0 <= (limit or 0) < 2**31):
        raise InvalidInput("limit and offset cannot be negative, or over 2 billion")


def one_of(value: object, choices: Sequence[str], what: str) -> None:
    if value not in choices:
        raise InvalidInput(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_catch_up(value: object) -> None:
    one_of(value, get_args(CatchUp), "catch_up")
