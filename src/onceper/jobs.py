"""A job's handle, and how its options become a handler."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Generic, Literal, Protocol, TypedDict, TypeVar, Unpack, overload
from uuid import UUID

from onceper.definition import JOB, Built, Definition, Setting, check_option, default_names
from onceper.engine import log
from onceper.engine.carry import Carry
from onceper.engine.effects import Underway
from onceper.engine.enqueueing import Enqueued, FanOuts, Queue
from onceper.engine.handler import BadPayload, Handler, Postponed, Step
from onceper.engine.results import Code
from onceper.engine.run import Run
from onceper.errors import InvalidInput
from onceper.inject.injected import Injected
from onceper.model import keys, transitions
from onceper.model.job import Lane, Row, checked_priority
from onceper.model.limits import Limit, Limits
from onceper.model.outcome import Cause, Result
from onceper.model.payloads import Codec, Json
from onceper.model.policy import FIRST_BACKOFF, Policy
from onceper.schedule import Duration, format_duration
from onceper.support.functions import Function, Mistakes
from onceper.support.redact import describe
from onceper.support.threads import twin

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

NEWER_CODE_SECONDS = 15 * 60  # for how long a payload with unknown fields is left to other workers
DEFAULT_SETTLE = 5.0  # for a job with a lookup and no timeout


class HookOptions(TypedDict, total=False):
    """The options that a trouble hook shares with every other job."""

    name: str
    attempts: int
    backoff: Duration | Callable[[int], Duration]
    timeout: Duration | None
    settle: Duration
    dedupes_for: Duration | None
    if_unknown: Literal["hold", "retry"]
    concurrency: int | None
    rate: str | None
    priority: int
    version: int
    upgrade: Mapping[int, Callable[[Any], Any]]
    keep: Duration
    result: bool
    isolate: bool


class JobOptions(HookOptions, total=False):
    subject: Callable[[Any], str | int | UUID | None] | None
    subject_concurrency: int | None
    subject_rate: str | None
    ordered: bool
    expires: Duration | None


class Owner(FanOuts, Code, Protocol):
    """What a job needs of the registry that holds it."""

    defaults: Mapping[str, Any]
    carry: Carry

    @property
    def trouble_hooks(self) -> tuple[str, ...]: ...

    def begin_change(self) -> None: ...

    def add_after_period(self, job: "Job[Any]", function: Callable[..., Any], options: Mapping[str, Any]) -> None: ...


class Job(Definition, Generic[T]):
    kind = JOB
    noun = "job"

    def __init__(self, owner: Owner, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        inheritable = default_names(self.kind)
        inherited = {name: value for name, value in owner.defaults.items() if name in inheritable}
        super().__init__(function, {**inherited, **options})
        functools.update_wrapper(self, function, updated=())
        self.owner = owner
        self.version: int = options.get("version", 1)
        self._lookups: list[Function] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the handler here and now, as the plain function that it is."""
        return self.function.call(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{self.noun} {self.name}>"

    def lookup(self, function: F) -> F:
        """Register the function that tells whether a run in doubt happened: True, False, or None if it cannot yet."""
        self.owner.begin_change()
        self._lookups.append(Function(function))
        return function

    @overload
    def after_period(self, function: F, /, **options: Unpack[HookOptions]) -> F: ...
    @overload
    def after_period(self, /, **options: Unpack[HookOptions]) -> Callable[[F], F]: ...
    def after_period(self, function: Any = None, /, **options: Any) -> Any:
        """Register a function to run once, as a job, when a period is over. It takes the `Period` and `counts`."""

        def register(function: F) -> F:
            self.owner.add_after_period(self, function, options)
            return function

        return register if function is None else register(function)

    def enqueue(
        self,
        payload: T,
        *,
        key: str | None = None,
        subject: str | int | UUID | None = None,
        priority: int | None = None,
        at: datetime | None = None,
        delay: Duration | None = None,
        expires: Duration | None = None,
        debounce: str | None = None,
        connection: object = None,
    ) -> Enqueued:
        """Queue one job. With `connection`, it commits or rolls back with that connection's transaction.

        With `debounce`, a job that has this label and has not started takes this payload and time instead.
        """
        text = self.codec.encode(payload)
        return self.queue.add(
            text,
            key,
            subject=self.subject_of(payload, text, subject),
            priority=priority,
            at=at,
            delay=delay,
            expires=expires,
            debounce=debounce,
            connection=connection,
        ).of(self.owner)

    def enqueue_many(
        self,
        payloads: Iterable[T],
        *,
        key: Callable[[T], str] | None = None,
        subject: Callable[[T], str | int | UUID | None] | str | int | UUID | None = None,
        priority: int | None = None,
        at: datetime | None = None,
        delay: Duration | None = None,
        expires: Duration | None = None,
        connection: object = None,
    ) -> int:
        """Queue a job for each payload and return how many were new. If one is bad, none is written."""

        def subject_of(payload: T, text: str) -> str | None:
            return self.subject_of(payload, text, subject(payload) if callable(subject) else subject)

        whose = subject_of if subject is not None or self.options.get("subject") else None
        return self.queue.add_many(
            payloads,
            self.codec.encode,
            key,
            subject=whose,
            priority=priority,
            at=at,
            delay=delay,
            expires=expires,
            connection=connection,
        )

    aenqueue = twin(enqueue)
    aenqueue_many = twin(enqueue_many)

    @property
    def queue(self) -> Queue:
        owner, ordered, expires = self.owner, self.options.get("ordered") is True, self.options.get("expires")
        return Queue(owner.runtime, self.lane, owner, owner.carry, self.priority, ordered, expires)

    @functools.cached_property
    def priority(self) -> int:
        return checked_priority(self.options.get("priority", 0))

    def subject_of(self, payload: object, text: str, given: object = None) -> str | None:
        """The subject that was given, or else the one that the job's own function finds in the payload."""
        if given is None and (find := self.options.get("subject")):
            # Plain data may stand for a model, and the function expects what the handler gets.
            value = self.codec.read(text)[0] if isinstance(payload, Json | str | dict | list) else payload
            try:
                given = find(value)
            except Exception as error:
                raise InvalidInput(f"the subject= of {self.name} raised {describe(error)}") from error
        return None if given is None else keys.subject_text(given)

    @functools.cached_property
    def lane(self) -> Lane:
        mistakes = Mistakes()
        with mistakes.about(self.where).caught():
            self.check_name()
            check_option("version", self.version)
        mistakes.raise_any()
        return Lane(self.name, self.version)

    @functools.cached_property
    def _payload_parameter(self) -> tuple[str | None, Any]:
        """The name and type of the parameter that takes the payload."""
        function = self.function
        first = next(iter(function.signature.parameters.values()), None)
        if first and first.kind is first.VAR_POSITIONAL:  # a decorator hides the handler's own parameters
            return first.name, Any
        for parameter in self.own_parameters:
            try:
                kind = Any if parameter.annotation is parameter.empty else function.evaluate(parameter.annotation)
            except ValueError:
                if parameter.default is parameter.empty:
                    raise
                kind = Any
            if kind is Run:
                break
            # A decorator may supply a parameter itself, such as a session, whose type no payload could have.
            if not function.is_decorated or _can_be_stored(kind):
                return parameter.name, kind
        return None, Any

    @functools.cached_property
    def codec(self) -> Codec:
        name, kind = self._payload_parameter
        has_kwargs = any(p.kind is p.VAR_KEYWORD for p in self.function.signature.parameters.values())
        takes_only_kwargs = has_kwargs and not name and not self.function.parameters
        return Codec(None if takes_only_kwargs else kind)

    def read(self, row: Row) -> Any:
        """The row's payload, as the handler takes it."""
        try:
            if row.version != self.version:
                return self.codec.upgrade(row.payload, self.options["upgrade"], row.version, self.version)
            payload, unknown_fields = self.codec.read(row.payload)
        except Exception as error:
            raise BadPayload(str(error) if isinstance(error, InvalidInput) else describe(error)) from None
        if unknown_fields:
            # Newer code may have enqueued it, and a worker with that code may be on its way.
            age = max(0, (row.started_at or 0) - row.created_at)
            if age < NEWER_CODE_SECONDS:
                time_left = NEWER_CODE_SECONDS - age + 0.001
                raise Postponed(min(max(1, age / 10), time_left))
            log.unknown_fields(row, unknown_fields)
        return payload

    def build(self, setting: Setting, mistakes: Mistakes) -> Built:
        options = self.checked_options(mistakes)
        self.check_not_generator(mistakes)
        parameter = self._checked_payload_parameter(mistakes)
        function = self.injected(setting, mistakes, parameter)
        lookup = self._lookup_step(setting, mistakes)
        versions: tuple[int, ...] = (1,)
        with mistakes.caught():
            versions = self._versions()
        policy = self.policy(options, setting, mistakes)
        work = self.concluding(Step(function, self.read if parameter else None), options, setting, mistakes)
        limits = _limits(options, mistakes)
        own_backoff = options["backoff"] if callable(options.get("backoff")) else None
        handler = Handler(
            self.name,
            policy,
            work,
            lookup,
            versions,
            limits,
            keep=options.get("keep"),
            backoff=own_backoff,
            expires=options.get("expires"),
            keeps_result=options.get("result", False),
            isolate=options.get("isolate", False),
        )
        return Built(handler)

    def injected(self, setting: Setting, mistakes: Mistakes, payload_parameter: str | None) -> Injected:
        return Injected(self.function, setting.provided, mistakes, [Run], payload_parameter)

    def policy(self, options: Mapping[str, Any], setting: Setting, mistakes: Mistakes) -> Policy:
        timeout, window = options.get("timeout"), options.get("dedupes_for")
        if window and timeout and window <= 3 * timeout:
            mistakes.add(
                f"dedupes_for ({format_duration(window)}) must be over three times timeout "
                f"({format_duration(timeout)}): the first request, its repeat and a margin must all fit"
            )
        backoff = options.get("backoff", FIRST_BACKOFF) or 0
        return Policy(
            attempts=options.get("attempts", Policy.attempts),
            attempts_under_a_rule=options.get("attempts", 1),
            backoff=FIRST_BACKOFF if callable(backoff) else backoff,
            timeout=timeout,
            repeatable=options.get("if_unknown") == "retry",
            dedupes_for=window,
            settle=_settle(options) if self._lookups else None,
            trouble_hooks=setting.trouble_hooks,
        )

    def concluding(self, work: Step, options: Mapping[str, Any], setting: Setting, mistakes: Mistakes) -> Step:
        """The handler's step, with what turns its return value into the run's result."""
        return dataclasses.replace(work, conclude=self.conclusion_of_return())

    def _checked_payload_parameter(self, mistakes: Mistakes) -> str | None:
        with mistakes.caught():
            _ = self.codec  # making it is what checks the payload's type
            return self._payload_parameter[0]
        # The first parameter stands in, so that it is not also reported as a service that nothing provides.
        return self.own_parameters[0].name if self.own_parameters else None

    def _lookup_step(self, setting: Setting, mistakes: Mistakes) -> Step | None:
        if len(self._lookups) > 1:
            mistakes.add(f"it has two lookups: {self._lookups[0].where} and {self._lookups[1].where}")
        step = None
        for lookup in self._lookups:
            function = Injected(lookup, setting.provided, mistakes.about(f"lookup {lookup.where}"), [Run])
            step = Step(function, conclude=_result_of_lookup)
        return step

    def _versions(self) -> tuple[int, ...]:
        """Those whose payloads it can read, oldest first."""
        check_option("version", self.version)
        steps = self.options.get("upgrade", {})
        older = range(self.version - len(steps), self.version)
        if older.start < 1 or not all(version in steps and callable(steps[version]) for version in older):
            raise ValueError(
                f"upgrade must map each older version, up to {self.version - 1} with no gap, "
                "to a function that returns the next version's payload"
            )
        return (*older, self.version)


def _settle(options: Mapping[str, Any]) -> float | None:
    return options.get("settle", options.get("timeout") or DEFAULT_SETTLE)  # type: ignore[no-any-return]


def _limits(options: Mapping[str, Any], mistakes: Mistakes) -> Limits:
    ordered, at_once = options.get("ordered", False), options.get("subject_concurrency")
    if ordered and options.get("priority"):
        mistakes.add("ordered=True runs a subject's jobs as they were enqueued, so it takes no priority")
    of_name = Limit(options.get("concurrency"), options.get("rate"))
    of_subject = Limit(1 if ordered else at_once, options.get("subject_rate"))
    return Limits(of_name, of_subject, ordered, _settle(options) or 0)


def _can_be_stored(kind: Any) -> bool:
    try:
        Codec(kind)
    except InvalidInput:
        return False
    return True


def _result_of_lookup(attempt: Underway, answer: object) -> Result:
    if answer is True:
        return Result(Cause.HAPPENED)
    if answer is None:
        return Result(Cause.CANNOT_TELL)
    if answer is not False:
        why = f"a lookup must return True, False or None, not a {type(answer).__name__}"
        return Result(Cause.CANNOT_TELL, detail=why)
    clock, row = attempt.runtime.clock, attempt.claimed
    asking_took = max(0, clock.time() - (row.started_at or 0))
    wait, steady_for = transitions.wait_before_no(row, attempt.policy), clock.steady_for()
    if steady_for - asking_took < wait:
        why = "the clock may have stepped forward, so its no counts only once this worker has timed the wait"
        # A yes may come meanwhile, so it is asked again at doubling intervals.
        return Result(Cause.TOO_EARLY, detail=why, after=max(0, min(wait - steady_for, max(steady_for, 1))))
    return Result(Cause.NOT_HAPPENED)
