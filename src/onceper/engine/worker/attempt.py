"""One run of one job, from its claim until its outcome is written."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, cast

from onceper.engine import log
from onceper.engine.effects import C, Client
from onceper.engine.handler import Handler
from onceper.engine.middleware import Middleware
from onceper.engine.run import Cancellation, Run
from onceper.engine.runtime import Runtime
from onceper.inject.injected import Injected
from onceper.inject.services import Services
from onceper.model.job import Row
from onceper.model.outcome import UNSTARTED, Cause, Result
from onceper.model.policy import Policy
from onceper.model.rests import Address
from onceper.support.threads import EventLoop

Answer = float | Result  # the deadline on the monotonic clock, or why nothing may be sent


_NOWHERE = Address("", "")


class Wish(NamedTuple):
    """A run asks its worker for leave to send."""

    answer: asyncio.Future[Answer]
    marks: bool  # its row is to be marked too


class Overdue:
    """A run's thread has outlived the deadline of its mark, and goes on."""


Report = Result | Wish | Overdue


def give(answers: Sequence[tuple[Wish, Answer]]) -> None:
    """From the worker's thread."""

    def on_the_loop() -> None:
        for wish, answer in answers:
            if not wish.answer.done():
                wish.answer.set_result(answer)

    if answers and not (loop := answers[0][0].answer.get_loop()).is_closed():
        loop.call_soon_threadsafe(on_the_loop)


class Phase(Enum):
    PREPARING = auto()  # its payload and its services; it can have had no effect
    CALLED = auto()  # the user's function is at work
    SENDING = auto()  # the effect that the function returned is under way
    CLOSING = auto()  # its result is known, and its services and middleware are being left
    ENDED = auto()  # its result has been reported


@dataclass
class WorkerContext:
    """What attempts are given by their worker."""

    runtime: Runtime
    services: Services
    event_loop: EventLoop  # for users' async code
    sending: EventLoop  # for effects, where no user's code can hold them up
    report: Callable[[Attempt, Report], None]
    holds: Callable[[Row], bool]  # the lease that the row was claimed under is still good
    is_safe: Callable[[Row], bool]  # and it is not about to lapse
    middleware: Sequence[Middleware]
    arounds: Sequence[Injected]
    clients: dict[object, Client] = field(default_factory=dict)  # by what made each

    def close(self, timeout: float) -> None:
        for client in self.clients.values():
            with suppress(TimeoutError):
                self.sending.run(client.close(), timeout)
        self.sending.close()


class Attempt:
    __slots__ = (
        "address",
        "cancelled",
        "claimed",
        "context",
        "ended_at",
        "expires",
        "handler",
        "holds_services",
        "is_overdue",
        "phase",
        "recorded",
        "result",
        "row",
        "run",
        "step",
        "task",
    )

    def __init__(
        self, row: Row, handler: Handler, context: WorkerContext, recorded: Future[Result] | None = None
    ) -> None:
        self.claimed = self.row = row  # `row` follows the stored one
        self.handler = handler
        self.context = context
        self.step = handler.lookup if handler.lookup and row.doubt_since is not None else handler.work
        self.phase = Phase.PREPARING
        self.cancelled = Cancellation()
        timeout = handler.policy.timeout
        self.expires = None if timeout is None else context.runtime.clock.elapsed() + timeout
        self.task: asyncio.Task[Any] | None = None  # the one that is at work for it, if any
        self.run: Run | None = None  # once a function has asked for it
        self.address = _NOWHERE
        self.holds_services = False  # such as a connection, which stays open until its effect has ended
        self.is_overdue = False
        self.result: Result | None = None
        self.ended_at = 0.0
        self.recorded = recorded  # for someone who waits until its outcome is written

    @property
    def policy(self) -> Policy:
        return self.handler.policy

    @property
    def runtime(self) -> Runtime:
        return self.context.runtime

    @property
    def event_loop(self) -> EventLoop:
        return self.context.event_loop

    def is_held(self) -> bool:
        return self.context.holds(self.claimed)

    def client(self, make: Callable[[Runtime], C]) -> C:
        clients = self.context.clients
        if make not in clients:
            clients[make] = make(self.runtime)
        return cast(C, clients[make])

    @property
    def elapsed(self) -> float:
        return max(0, self.ended_at - (self.claimed.started_at or self.ended_at))

    @property
    def relies_on_a_commit(self) -> bool:
        """Whether the handler has called `complete_in`, so that only its own transaction may make the job done."""
        return self.run is not None and self.run._completing

    def cut(self, reason: Cause) -> bool:
        """Ask the run to end: a task is cancelled, a thread can only be told."""
        if self.result or not self.cancelled.trigger(reason):
            return False
        if task := self.task:
            task.get_loop().call_soon_threadsafe(self._cancel, task)
        return True

    def cut_before_lapse(self) -> None:
        if self.handler.ends_with_its_lease and not self.context.is_safe(self.claimed) and self.cut(Cause.WORKER_LOST):
            log.cut_before_lapse(self.row)

    def report_if_overdue(self) -> None:
        """For a run whose time is up. Only one that is marked, and that nothing can cancel, has anything to report."""
        if self.row.sending and not (self.is_overdue or self.task or self.result):
            self.is_overdue = True
            self.context.report(self, Overdue())

    def enter_task(self) -> None:
        """From now on, cutting the run off cancels the current task. Raises if it has been cut off already."""
        self.task = asyncio.current_task()
        if self.cancelled.is_set():
            raise asyncio.CancelledError

    def end(self, result: Result) -> None:
        """Report the result, unless the run has been given up on before."""
        if self.phase is not Phase.ENDED:
            self.phase = Phase.ENDED
            self.task = self.cancelled.refresh = None
            self.ended_at = self.context.runtime.clock.time()
            self.result = result
            self.context.report(self, result)

    async def admitted(self, address: Address) -> Result | None:
        answer = await self._ask(address, marks=False)
        return answer if isinstance(answer, Result) else None

    async def marked(self, address: Address) -> Answer:
        return await self._ask(address, marks=True)

    async def _ask(self, address: Address, *, marks: bool) -> Answer:
        self.expires = None  # from here on, the effect keeps its own time
        self.address = address
        wish = Wish(asyncio.get_running_loop().create_future(), marks)
        self.context.report(self, wish)
        try:
            return await wish.answer
        except asyncio.CancelledError:
            return UNSTARTED

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        if task is self.task and self.phase not in (Phase.CLOSING, Phase.ENDED):
            self.cancelled.noticed = True
            task.cancel()
