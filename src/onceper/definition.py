"""What everything that an app registers has in common: a function, a name, options, and a build that checks them."""

import functools
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, NamedTuple, get_args
from zoneinfo import ZoneInfo

from onceper.engine.effects import Conclude, Sendable, Underway
from onceper.engine.handler import Handler
from onceper.errors import InvalidInput
from onceper.model import keys
from onceper.model.job import checked_priority
from onceper.model.outcome import OK, Cause, Result
from onceper.model.results import ResultCodec
from onceper.model.ticks import CatchUp, Timer
from onceper.schedule import seconds
from onceper.support.functions import Function, Mistakes

# A check is given a value and the option's name. It returns the value as the build uses it, or raises ValueError.
Check = Callable[[Any, str], Any]


def whole(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= 1_000_000:
        raise InvalidInput(f"{what} must be a whole number from 1 to 1,000,000, not {value!r}")
    return value


def one_of(choices: Sequence[str]) -> Check:
    def check(value: object, what: str) -> object:
        if value not in choices:
            raise InvalidInput(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
        return value

    return check


def _optional(check: Check) -> Check:
    return lambda value, what: None if value is None else check(value, what)


def _positive_seconds(value: Any, what: str) -> float:
    length = seconds(value, what)
    if length == 0:
        raise ValueError(f"{what} must be longer than zero")
    return length


def _seconds_or_function(value: Any, what: str) -> object:
    return value if callable(value) else seconds(value, what)


def _seconds_between_starts(rate: Any, what: str) -> float:
    try:
        count, span = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*/\s*(\S.*)", rate).groups()  # type: ignore[union-attr]
        per_second = float(count) / seconds(span if span[0].isdigit() else f"1{span}")
        return 1 / per_second
    except (AttributeError, TypeError, ValueError, ZeroDivisionError):
        raise ValueError(
            f'{what} must be a number above zero and a time, as in "100/s" or "5/10m", not {rate!r}'
        ) from None


def _http_statuses(given: Any, what: str) -> frozenset[int]:
    statuses: list[Any] = [given] if isinstance(given, int | str) else list(given)
    if not all(isinstance(status, int) and 300 <= status <= 599 for status in statuses):
        raise ValueError(f"{what} must list HTTP statuses from 300 to 599, not {given!r}")
    return frozenset(statuses)


def _flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{what} must be True or False, not {value!r}")
    return value


def _function_of_the_payload(value: object, what: str) -> object:
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise ValueError(f"{what} must be a plain function of the payload, as in lambda event: event.customer")
    return value


def _checked_where_used(value: object, what: str) -> object:
    return value


class DefinitionKind(Flag):
    JOB = auto()
    DELIVERY = auto()
    TROUBLE_HOOK = auto()
    AFTER_PERIOD = auto()
    CRON = auto()
    FAN_OUT = auto()


JOB, DELIVERY, TROUBLE_HOOK, AFTER_PERIOD, CRON, FAN_OUT = DefinitionKind
ANY_JOB = JOB | DELIVERY | TROUBLE_HOOK | AFTER_PERIOD


class Option(NamedTuple):
    check: Check
    taken_by: DefinitionKind
    in_defaults: bool = True  # whether App(defaults=) may give it to the jobs that take it


# To add an option: a row here, a line in the TypedDict of each kind that takes it, and its use in that kind's `build`.
OPTIONS = {
    "name": Option(_checked_where_used, ANY_JOB | CRON | FAN_OUT, in_defaults=False),
    "attempts": Option(whole, ANY_JOB),
    "concurrency": Option(_optional(whole), ANY_JOB),
    "if_unknown": Option(one_of(["hold", "retry"]), ANY_JOB),
    "version": Option(whole, ANY_JOB, in_defaults=False),
    "upgrade": Option(_checked_where_used, ANY_JOB, in_defaults=False),
    "rate": Option(_optional(_seconds_between_starts), ANY_JOB),
    "priority": Option(checked_priority, ANY_JOB),
    "subject": Option(_optional(_function_of_the_payload), JOB | DELIVERY),
    "subject_concurrency": Option(_optional(whole), JOB | DELIVERY),
    "subject_rate": Option(_optional(_seconds_between_starts), JOB | DELIVERY),
    "ordered": Option(_flag, JOB | DELIVERY),
    "expires": Option(_optional(_positive_seconds), JOB | DELIVERY),
    "catch_up": Option(one_of(get_args(CatchUp)), CRON | FAN_OUT),
    "local": Option(_flag, FAN_OUT),
    "relist": Option(_positive_seconds, FAN_OUT),
    "timeout": Option(_optional(_positive_seconds), ANY_JOB | CRON | FAN_OUT),
    "settle": Option(_optional(seconds), ANY_JOB),
    "dedupes_for": Option(_optional(_positive_seconds), ANY_JOB),
    "backoff": Option(_optional(_seconds_or_function), ANY_JOB),
    "allow_private": Option(_checked_where_used, DELIVERY),
    "retry_on": Option(_http_statuses, DELIVERY),
    "keep": Option(_optional(_positive_seconds), ANY_JOB | CRON),
    "result": Option(_flag, ANY_JOB | CRON),
    "isolate": Option(_flag, ANY_JOB | CRON),
    "grace": Option(_optional(_positive_seconds), CRON),
    "jitter": Option(_optional(seconds), CRON),
}


def option_names(kind: DefinitionKind) -> set[str]:
    return {name for name, option in OPTIONS.items() if option.taken_by & kind}


def default_names(kind: DefinitionKind) -> set[str]:
    return {name for name in option_names(kind) if OPTIONS[name].in_defaults}


def check_option(name: str, value: object) -> Any:
    return OPTIONS[name].check(value, name)


def check_defaults(defaults: Mapping[str, Any], mistakes: Mistakes) -> None:
    """Only their names. Each job that takes one checks its value."""
    _refuse_unknown(defaults, default_names(ANY_JOB), mistakes)


def _refuse_unknown(given: Mapping[str, Any], known: set[str], mistakes: Mistakes) -> None:
    for name in given:
        if name not in known:
            mistakes.add(f"there is no option {name!r}; the options are {', '.join(sorted(known))}")


@dataclass(frozen=True)
class Setting:
    """What a definition is built against."""

    provided: Collection[Any]  # the types that can be injected
    zone: ZoneInfo | None
    trouble_hooks: tuple[str, ...]  # their names
    sandboxed: bool
    fanned_out: Collection[str] = ()  # the jobs that have a fan-out


class Built(NamedTuple):
    handler: Handler
    timer: Timer | None = None


class Definition(ABC):
    kind: DefinitionKind
    noun: str  # what messages call it

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        self.function = Function(function)
        self.options = options  # as they were given
        name = options.get("name")
        self.name: str = (self.function.name or "") if name is None else name

    @property
    def where(self) -> str:
        return f"{self.noun} {self.function.where}"

    @property
    def own_parameters(self) -> list[inspect.Parameter]:
        return [parameter for parameter in self.function.parameters if parameter.name != "self"]

    @functools.cached_property
    def result_codec(self) -> ResultCodec:
        return ResultCodec(self.result_type())

    def result_type(self) -> Any:
        return self.function.returns

    def conclusion_of_return(self) -> Conclude:
        """For a function that does its work itself. With `result=True`, its value is kept."""
        if self.options.get("result") is not True:
            return result_of_return
        codec = self.result_codec

        def conclude(attempt: Underway, value: object) -> Result:
            result = result_of_return(attempt, value)
            return codec.success(value) if result is OK else result

        return conclude

    def check_name(self) -> None:
        if not self.name:
            raise ValueError("it has no name of its own: pass name=")
        keys.checked_name(self.name)

    def checked_options(self, mistakes: Mistakes) -> dict[str, Any]:
        """The options as their checks return them. One that is a mistake is left out."""
        known = option_names(self.kind)
        _refuse_unknown(self.options, known, mistakes)
        checked = {}
        for name in OPTIONS:
            if name in known and name in self.options:
                with mistakes.caught():
                    checked[name] = check_option(name, self.options[name])
        return checked

    def check_not_generator(self, mistakes: Mistakes) -> None:
        if self.function.is_generator:
            mistakes.add("it is a generator, so calling it would run nothing")

    @abstractmethod
    def build(self, setting: Setting, mistakes: Mistakes) -> Built | None:
        """Add each mistake to `mistakes`. What it returns is used only if there were none."""


def result_of_return(attempt: Underway, value: object) -> Result:
    """A plain job or a cron that returns has succeeded, unless what it returned is work that is still to do."""
    if value is None:
        return OK
    if isinstance(value, Sendable):
        why = f"it returned a {type(value).__name__}, which is sent only if it is registered with @app.delivery"
        return Result(Cause.PERMANENT, "not_sent", why)
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        return Result(Cause.PERMANENT, "not_run", "it returned a generator, whose code has not run")
    return OK
