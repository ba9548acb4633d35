"""A call of any SDK that a delivery's handler returns, and what can be known of it afterwards."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from onceper.delivery.terms import Terms
from onceper.engine.effects import Effect, Sendable, Sequel, Underway, is_too_late
from onceper.engine.runtime import Runtime
from onceper.model.client_errors import Shown, evidence
from onceper.model.outcome import UNSTARTED, WITHHELD, Cause, Result
from onceper.model.rests import Address
from onceper.support.redact import located

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

LOOK_AGAIN_SECONDS = 5  # whether an earlier call for the same job has returned

_UNSEEN = Address("", "call")  # only the SDK knows where it goes
_CAUSES = {
    Shown.NOTHING_LEFT: Cause.UNREACHABLE,
    Shown.RETRY_STATUS: Cause.RETRY,
    Shown.FAILING_STATUS: Cause.PERMANENT,
}


class Call(Sendable, Generic[R]):
    """A function for the engine to call, plain or async, once the job is marked.

    It should make one request, with its SDK's own retries off unless it sends an idempotency key.
    With `result=True`, annotate the handler `-> Call[Receipt]` to read the function's value back as that type.
    """

    __slots__ = ("args", "function", "kwargs")

    @overload
    def __init__(self, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> None: ...
    @overload
    def __init__(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> None: ...
    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if not callable(function):
            given = type(function).__name__
            raise TypeError(f"Call takes a function and its arguments, as in Call(charge, 12), not a {given}")
        self.function, self.args, self.kwargs = function, args, kwargs
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self.name} is a generator, so calling it would run nothing")
        self._check_arguments()

    def __repr__(self) -> str:
        return f"<Call {self.name}>"

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)  # that of a partial
        return str(getattr(function, "__qualname__", type(function).__qualname__)).rpartition("<locals>.")[2]

    def _check_arguments(self) -> None:
        """Here a mistake is a plain retry, whereas after the mark it would be doubt."""
        try:
            signature = inspect.signature(self.function, follow_wrapped=False)
        except (ValueError, TypeError):  # Some built-ins have no signature.
            return
        try:
            signature.bind(*self.args, **self.kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name} cannot be called with these arguments: {error}") from None


class Calling(Effect):
    has_sequel = True

    def __init__(self, call: Call[Any], terms: Terms) -> None:
        self._call = call
        self._terms = terms

    async def perform(self, attempt: Underway) -> Result | Sequel:
        going = attempt.client(_Going).keys
        if attempt.claimed.key in going:
            return Result(Cause.UNSTARTED, after=LOOK_AGAIN_SECONDS)
        deadline = await attempt.marked(_UNSEEN)
        return deadline if isinstance(deadline, Result) else _Marked(self._call, self._terms, attempt, deadline, going)


class _Going:
    """The jobs whose call is on a thread here. A worker that lost its lease may claim one of them anew."""

    def __init__(self, runtime: Runtime) -> None:
        self.keys: set[str] = set()

    async def close(self) -> None:
        pass


class _Marked(Sequel):
    def __init__(self, call: Call[Any], terms: Terms, attempt: Underway, deadline: float, going: set[str]) -> None:
        self.deadline = deadline
        self.is_async = inspect.iscoroutinefunction(call.function)
        self._call = call
        self._terms = terms
        self._attempt = attempt
        self._going = going
        self._kept_back: Result | None = None

    def call(self, services: object, given: object) -> Any:
        attempt, call = self._attempt, self._call
        if attempt.cancelled.reason or not attempt.is_held() or is_too_late(attempt, self.deadline):
            self._kept_back = UNSTARTED if attempt.cancelled.reason else WITHHELD
            return None
        self._going.add(attempt.claimed.key)
        try:
            return call.function(*call.args, **call.kwargs)
        finally:
            self._going.discard(attempt.claimed.key)

    def returned(self, value: object) -> Result:
        return self._kept_back or self._terms.success(value)

    def raised(self, error: BaseException, said: Result | None) -> Result:
        """An SDK's message may quote the request, the reply or a key, so only its type and place are kept."""
        if said:
            return said
        found = evidence(error)
        cause = _CAUSES.get(found.shown, Cause.DOUBT)
        if found.error_class in {f"http_{status}" for status in self._terms.retry_on}:
            cause = Cause.RETRY
        return Result(cause, found.error_class or "error", f"the call raised {located(error)}", found.after)

    def cut_off(self, result: Result) -> Result:
        if result.cause is Cause.TIMEOUT:
            return Result(Cause.DOUBT, "timeout", "the call had not returned by the deadline")
        return result
