"""One run of one job, from its claim until its outcome is written."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeAlias

from onceper.engine import outcome
from onceper.engine.handler import Handler
from onceper.engine.middleware import Middleware
from onceper.engine.result import Result, Verdict
from onceper.engine.run import Cancellation, Run
from onceper.engine.runtime import Runtime
from onceper.inject.services import Services
from onceper.lazy import asyncio
from onceper.store.rows import Row
from onceper.threads import Loops

UNSTARTED = Result(Verdict.UNSTARTED)

Report: TypeAlias = "Result | asyncio.Future[float | Result]"  # the run's result, or its wish to have its row marked

current: contextvars.ContextVar[Attempt | None] = contextvars.ContextVar("onceper_attempt", default=None)

_CUTS = {
    outcome.TIMEOUT: "the run was still going at its timeout",
    outcome.STOPPED: "the worker was stopped before the run ended",
    outcome.CANCELLED: "an operator cancelled the run",
    outcome.WORKER_LOST: "the worker stopped renewing its lease during the run",
}


def cut_off(reason: str) -> Result:
    return Result(Verdict.CUT, reason, _CUTS[reason])


class Phase(Enum):
    PREPARING = auto()  # its payload and its services; it can have had no effect
    CALLED = auto()  # the user's function is at work
    SENDING = auto()  # the effect that the function returned is under way
    CLOSING = auto()  # its result is known, and its services and middleware are being left
    ENDED = auto()  # its result has been reported


@dataclass
class Workplace:
    """What attempts are given by their worker."""

    runtime: Runtime
    services: Services
    loops: Loops  # for users' async code
    sending: Loops  # for effects, where no user's code can hold them up
    report: Callable[[Attempt, Report], None]
    holds: Callable[[Row], bool]  # the lease that the row was claimed under is still good
    middleware: Sequence[Middleware]
    senders: dict[type, Any] = field(default_factory=dict)  # made on the sending loop, and closed there

    def close(self, timeout: float) -> None:
        for sender in self.senders.values():
            with suppress(TimeoutError):
                self.sending.run(sender.close(), timeout)
        self.sending.close()


class Attempt:
    __slots__ = (
        "cancelled",
        "claimed",
        "destination",
        "ended_at",
        "expires",
        "handler",
        "phase",
        "place",
        "recorded",
        "result",
        "row",
        "run",
        "step",
        "task",
    )

    def __init__(self, row: Row, handler: Handler, place: Workplace, recorded: Future[Result] | None = None) -> None:
        self.claimed = self.row = row  # `row` follows the stored one
        self.handler = handler
        self.place = place
        self.step = handler.lookup if handler.lookup and row.doubt_since is not None else handler.work
        self.phase = Phase.PREPARING
        self.cancelled = Cancellation()
        timeout = handler.policy.timeout
        self.expires = None if timeout is None else place.runtime.clock.elapsed() + timeout
        self.task: asyncio.Task[Any] | None = None  # the one that is at work for it, if any
        self.run: Run | None = None  # once a function has asked for it
        self.destination = ""
        self.result: Result | None = None
        self.ended_at = 0.0
        self.recorded = recorded  # for someone who waits until its outcome is written

    @property
    def elapsed(self) -> float:
        return max(0, self.ended_at - (self.claimed.started_at or self.ended_at))

    @property
    def relies_on_a_commit(self) -> bool:
        """Whether the handler has called `complete_in`, so that only its own transaction may make the job done."""
        return self.run is not None and self.run._completing

    def cut(self, reason: str) -> bool:
        """Ask the run to end: a task is cancelled, a thread can only be told."""
        if self.result or not self.cancelled.trigger(reason):
            return False
        if task := self.task:
            task.get_loop().call_soon_threadsafe(self._cancel, task)
        return True

    def enter_task(self) -> None:
        """From now on, cutting the run off cancels the current task. Raises if it has been cut off already."""
        self.task = asyncio.current_task()
        if self.cancelled.is_set():
            raise asyncio.CancelledError

    def end(self, result: Result) -> None:
        """Report the result, unless the run has been given up on before."""
        if self.phase is not Phase.ENDED:
            self.phase, self.task = Phase.ENDED, None
            self.ended_at = self.place.runtime.clock.time()
            self.result = result
            self.place.report(self, result)

    async def marked(self, destination: str) -> float | Result:
        """Have the row marked as sending. Returns the deadline on the monotonic clock, or why nothing may be sent."""
        self.expires = None  # from here on, the request has a deadline of its own
        self.destination = destination
        mark: asyncio.Future[float | Result] = asyncio.get_running_loop().create_future()
        self.place.report(self, mark)
        try:
            return await mark
        except asyncio.CancelledError:
            return UNSTARTED

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        if task is self.task and self.phase not in (Phase.CLOSING, Phase.ENDED):
            self.cancelled.noticed = True
            task.cancel()
