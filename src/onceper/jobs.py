"""A job's handle, and how its options become a handler."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Generic, Literal, Protocol, TypedDict, TypeVar

from onceper.definition import Built, Definition, Setting, check_options, did_its_work, duration, one_of, whole
from onceper.engine import log
from onceper.engine.effects import Conclude, Underway
from onceper.engine.enqueueing import Enqueued, FanOuts, Queue
from onceper.engine.handler import BadPayload, Handler, Postponed, Step
from onceper.engine.run import Run
from onceper.engine.runtime import Runtime
from onceper.errors import InvalidInput
from onceper.inject.injected import Injected
from onceper.model import transitions
from onceper.model.job import Lane, Row
from onceper.model.limits import Limit, Limits
from onceper.model.outcome import Cause, Result
from onceper.model.payloads import Codec
from onceper.model.policy import FIRST_BACKOFF, Policy
from onceper.schedule import Duration, format_duration, seconds
from onceper.support.functions import Function, Mistakes
from onceper.support.redact import describe
from onceper.support.threads import twin

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

NEWER_CODE_SECONDS = 15 * 60  # for how long a payload with unknown fields is left to other workers
DEFAULT_SETTLE = 5.0  # for a job with a lookup and no timeout


class JobOptions(TypedDict, total=False):
    name: str
    attempts: int
    backoff: Duration | Callable[[int], Duration]
    timeout: Duration | None
    settle: Duration
    dedupes_for: Duration | None
    if_unknown: Literal["hold", "retry"]
    concurrency: int | None
    rate: str | None
    version: int
    upgrade: Mapping[int, Callable[[Any], Any]]
    keep: Duration


class Owner(FanOuts, Protocol):
    runtime: Runtime
    defaults: Mapping[str, Any]

    def changed(self) -> None: ...


class Job(Definition, Generic[T]):
    noun = "job"
    option_names = JobOptions.__optional_keys__

    def __init__(self, owner: Owner, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__(function, options.get("name"))
        functools.update_wrapper(self, function, updated=())
        self.owner = owner
        inherited = {name: value for name, value in owner.defaults.items() if name in self.option_names}
        self.options = {**inherited, **options}
        self.version: int = options.get("version", 1)
        self._lookups: list[Function] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the handler here and now, as the plain function that it is."""
        return self.function.call(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{self.noun} {self.name}>"

    def lookup(self, function: F) -> F:
        """Register the function that tells whether a run in doubt happened: True, False, or None if it cannot yet."""
        self.owner.changed()
        self._lookups.append(Function(function))
        return function

    def enqueue(
        self,
        payload: T,
        *,
        key: str | None = None,
        at: datetime | None = None,
        delay: Duration | None = None,
        connection: object = None,
    ) -> Enqueued:
        """Queue one job. With `connection`, it commits or rolls back with that connection's transaction."""
        text = self.codec.encode(payload)
        return self.queue.add(text, key, at=at, delay=delay, connection=connection)

    def enqueue_many(
        self,
        payloads: Iterable[T],
        *,
        key: Callable[[T], str] | None = None,
        at: datetime | None = None,
        delay: Duration | None = None,
        connection: object = None,
    ) -> int:
        """Queue a job for each payload and return how many were new. If one is bad, none is written."""
        return self.queue.add_many(payloads, self.codec.encode, key, at=at, delay=delay, connection=connection)

    aenqueue = twin(enqueue)
    aenqueue_many = twin(enqueue_many)

    @property
    def queue(self) -> Queue:
        return Queue(self.owner.runtime, self.lane, self.owner)

    @functools.cached_property
    def lane(self) -> Lane:
        mistakes = Mistakes()
        with mistakes.about(self.where).caught():
            self.check_name()
            whole(self.version, "version")
        mistakes.raise_any()
        return Lane(self.name, self.version)

    @functools.cached_property
    def _payload(self) -> tuple[str | None, Any]:
        """The name and type of the parameter that takes the payload."""
        function = self.function
        first = next(iter(function.signature.parameters.values()), None)
        if first and first.kind is first.VAR_POSITIONAL:  # a decorator hides the handler's own parameters
            return first.name, Any
        for parameter in (parameter for parameter in function.parameters if parameter.name != "self"):
            try:
                kind = Any if parameter.annotation is parameter.empty else function.evaluate(parameter.annotation)
            except ValueError:
                if parameter.default is parameter.empty:
                    raise
                kind = Any
            if kind is Run:
                break
            if not function.is_decorated or _can_be_stored(kind):  # or else the decorator supplies it
                return parameter.name, kind
        return None, Any

    @functools.cached_property
    def codec(self) -> Codec:
        name, kind = self._payload
        takes_only_keywords = any(p.kind is p.VAR_KEYWORD for p in self.function.signature.parameters.values())
        return Codec(None if takes_only_keywords and not (name or self.function.parameters) else kind)

    def read(self, row: Row) -> Any:
        try:
            if row.version != self.version:
                return self.codec.upgrade(row.payload, self.options["upgrade"], row.version, self.version)
            payload, unknown = self.codec.read(row.payload)
        except Exception as error:
            raise BadPayload(str(error) if isinstance(error, InvalidInput) else describe(error)) from None
        if unknown:
            # Newer code may have enqueued it, and a worker with that code may be on its way.
            if (age := max(0, (row.started_at or 0) - row.created_at)) < NEWER_CODE_SECONDS:
                raise Postponed(min(max(1, age / 10), NEWER_CODE_SECONDS - age + 0.001))
            log.unknown_fields(row, unknown)
        return payload

    def build(self, setting: Setting, mistakes: Mistakes) -> Built:
        options = self.options
        check_options(options, self.option_names, mistakes)
        self.check_not_generator(mistakes)
        parameter = next((p.name for p in self.function.parameters if p.name != "self"), None)
        with mistakes.caught():
            parameter, _ = self._payload[0], self.codec
        function = Injected(self.function, setting.provided, mistakes, [Run], parameter)
        if len(self._lookups) > 1:
            mistakes.add(f"it has two lookups: {self._lookups[0].where} and {self._lookups[1].where}")
        lookup = None
        for found in self._lookups:
            lookup = Step(
                Injected(found, setting.provided, mistakes.about(f"lookup {found.where}"), [Run]), None, _answer
            )
        versions: tuple[int, ...] = (1,)
        spacing = None
        with mistakes.caught():
            whole(options.get("attempts", 1), "attempts")
        with mistakes.caught():
            options.get("concurrency") is None or whole(options["concurrency"], "concurrency")
        with mistakes.caught():
            one_of(options.get("if_unknown", "hold"), ["hold", "retry"], "if_unknown")
        with mistakes.caught():
            versions = self._versions()
        with mistakes.caught():
            spacing = _spacing(options.get("rate"))
        policy = self.policy(setting, mistakes)
        work = Step(function, self.read if parameter else None, self.conclusion(setting, policy, mistakes))
        keep = duration(options.get("keep"), "keep", mistakes)
        backoff = options["backoff"] if callable(options.get("backoff")) else None
        limits = Limits(Limit(options.get("concurrency"), spacing))
        return Built(Handler(self.name, policy, work, lookup, versions, limits, keep, backoff))

    def policy(self, setting: Setting, mistakes: Mistakes) -> Policy:
        timeout = duration(self.options.get("timeout"), "timeout", mistakes)
        settle = duration(self.options.get("settle", timeout or DEFAULT_SETTLE), "settle", mistakes, zero=True)
        backoff = self.options.get("backoff", FIRST_BACKOFF)
        window = duration(self.options.get("dedupes_for"), "dedupes_for", mistakes)
        if window and timeout and window <= 3 * timeout:
            mistakes.add(
                f"dedupes_for ({format_duration(window)}) must be over three times timeout "
                f"({format_duration(timeout)}): the first request, its repeat and a margin must all fit"
            )
        return Policy(
            attempts=self.options.get("attempts", Policy.attempts),
            attempts_under_a_rule=self.options.get("attempts", 1),
            backoff=FIRST_BACKOFF if callable(backoff) else duration(backoff, "backoff", mistakes, zero=True) or 0,
            timeout=timeout,
            repeatable=self.options.get("if_unknown") == "retry",
            dedupes_for=window,
            settle=settle if self._lookups else None,
            trouble_hooks=setting.trouble_hooks,
        )

    def conclusion(self, setting: Setting, policy: Policy, mistakes: Mistakes) -> Conclude:
        return did_its_work

    def _versions(self) -> tuple[int, ...]:
        steps = self.options.get("upgrade", {})
        versions = range(whole(self.version, "version") - len(steps), self.version + 1)
        if versions[0] < 1 or not all(version in steps and callable(steps[version]) for version in versions[:-1]):
            raise ValueError(
                f"upgrade must map each older version, up to {self.version - 1} with no gap, "
                "to a function that returns the next version's payload"
            )
        return tuple(versions)


def _can_be_stored(kind: Any) -> bool:
    try:
        Codec(kind)
    except InvalidInput:
        return False
    return True


def _spacing(rate: object) -> float | None:
    if rate is None:
        return None
    try:
        count, span = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*/\s*(\S.*)", rate).groups()  # type: ignore[call-overload]
        return 1 / (float(count) / seconds(span if span[0].isdigit() else f"1{span}"))
    except (AttributeError, TypeError, ValueError, ZeroDivisionError):
        raise ValueError(
            f'rate must be a number above zero and a time, as in "100/s" or "5/10m", not {rate!r}'
        ) from None


def _answer(attempt: Underway, answer: object) -> Result:
    clock, row = attempt.runtime.clock, attempt.claimed
    asking = max(0, clock.time() - (row.started_at or 0))
    wait, steady = transitions.wait_before_no(row, attempt.policy), clock.steady_for()
    if answer is False and steady - asking < wait:
        why = "the clock may have stepped forward, so its no counts only once this worker has timed the wait"
        # A yes may come meanwhile, so it is asked again at doubling intervals.
        return Result(Cause.TOO_EARLY, detail=why, after=max(0, min(wait - steady, max(steady, 1))))
    if answer is True or answer is False:
        return Result(Cause.HAPPENED if answer else Cause.NOT_HAPPENED)
    wrong = f"a lookup must return True, False or None, not a {type(answer).__name__}"
    return Result(Cause.CANNOT_TELL, detail=None if answer is None else wrong)
