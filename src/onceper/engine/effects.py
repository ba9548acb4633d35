"""What a run's steps may know of it, and the effects that a delivery's handler asks for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from onceper.engine.run import Cancellation
from onceper.engine.runtime import Runtime
from onceper.inject.injected import Instances
from onceper.model.job import Row
from onceper.model.outcome import Result
from onceper.model.policy import Policy
from onceper.model.rests import Address
from onceper.support.threads import EventLoop


class Client(Protocol):
    """Keeps a worker's connections of one kind. It is made on the sending loop, and closed there."""

    async def close(self) -> None: ...


C = TypeVar("C", bound=Client)


class Underway(Protocol):
    """A run that is under way."""

    claimed: Row
    cancelled: Cancellation
    address: Address  # once it has asked to be admitted or marked

    @property
    def policy(self) -> Policy: ...

    @property
    def runtime(self) -> Runtime: ...

    @property
    def event_loop(self) -> EventLoop:
        """Where users' async code runs."""

    def is_held(self) -> bool:
        """Whether the lease that it was claimed under is still good."""

    def client(self, make: Callable[[Runtime], C]) -> C:
        """The one that this worker has made with `make`."""

    async def admitted(self, address: Address) -> Result | None:
        """For an effect that connects before its mark: why it may not, if its receiver rests or is busy."""

    async def marked(self, address: Address) -> float | Result:
        """Have the row admitted and marked. Returns the deadline on the monotonic clock, or why nothing may be sent."""


current: ContextVar[Underway | None] = ContextVar("onceper_attempt", default=None)


class Sendable:
    """The base of what a delivery's handler may return."""

    __slots__ = ()


class Sequel(ABC):
    """A user's function that ends an effect: a `Call`, or `on_response`. It runs where the handler ran."""

    deadline: float  # on the monotonic clock; a task is then cancelled, whereas a thread goes on, in doubt
    is_async: bool

    @abstractmethod
    def call(self, services: Instances, given: Mapping[Any, Any]) -> Any: ...

    @abstractmethod
    def returned(self, value: object) -> Result: ...

    @abstractmethod
    def raised(self, error: BaseException, said: Result | None) -> Result:
        """`said` is what the error asks for, if it is a `Retry`, a `Permanent` or an `Unknown`."""

    @abstractmethod
    def cut_off(self, result: Result) -> Result: ...


class Effect(ABC):
    """Something to send. It is performed on a loop of the engine's own, where no user's code can hold it up."""

    has_sequel = False  # so that the run waits for it, as it does anyway if its step has a `sequel`

    @abstractmethod
    async def perform(self, attempt: Underway) -> Result | Sequel:
        """Have the attempt marked, and only then let anything leave.

        The result says one of four things: nothing was sent, it is done, it was refused, or it is in doubt.
        """


def is_too_late(attempt: Underway, deadline: float) -> bool:
    """Whether the mark has left so little time that whatever was sent would only end in doubt."""
    time_left = deadline - attempt.runtime.clock.monotonic()
    return time_left < attempt.policy.time_to_answer(attempt.address.origin) / 2


Conclude = Callable[[Underway, Any], Result | Effect]
