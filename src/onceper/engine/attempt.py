"""One run of one job: calls the user's code, on a thread or on the loop, and reports what came of it."""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

from onceper.engine import outcome
from onceper.engine.client_errors import Shown, evidence
from onceper.engine.handler import Handler
from onceper.engine.observer import Observer
from onceper.engine.result import OK, Result, Verdict
from onceper.engine.run import Cancellation, Run
from onceper.engine.runtime import Runtime
from onceper.errors import BadAddress, Permanent, Retry, Unknown
from onceper.lazy import asyncio
from onceper.redact import describe
from onceper.schedule import Period, seconds
from onceper.services import Services
from onceper.store.rows import Row
from onceper.threads import Loops, in_thread, spawn

UNSTARTED = Result(Verdict.UNSTARTED)

Report: TypeAlias = "Result | asyncio.Future[float | Result]"  # the run's result, or its wish to have its row marked

current: contextvars.ContextVar[Attempt | None] = contextvars.ContextVar("onceper_attempt", default=None)

_UNOBSERVED = nullcontext()
_CUTS = {
    outcome.TIMEOUT: "the run was still going at its timeout",
    outcome.STOPPED: "the worker was stopped before the run ended",
    outcome.CANCELLED: "an operator cancelled the run",
    outcome.WORKER_LOST: "the worker stopped renewing its lease during the run",
}


def cut_off(reason: str) -> Result:
    return Result(Verdict.CUT, reason, _CUTS[reason])


class BadPayload(Exception):
    """The stored payload cannot be read by today's code."""


@dataclass
class Workplace:
    """What attempts are given by their worker."""

    runtime: Runtime
    services: Services
    loops: Loops
    report: Callable[[Attempt, Report], None]
    holds: Callable[[Row], bool]  # the lease that the row was claimed under is still good
    observers: Sequence[Observer]
    shared: dict[str, Any] = field(default_factory=dict)  # made on the loop, and closed there with `await .close()`


class Attempt:
    __slots__ = (
        "called",
        "cancelled",
        "claimed",
        "destination",
        "ended_at",
        "expires",
        "handler",
        "kept",
        "place",
        "recorded",
        "result",
        "row",
        "step",
        "task",
        "watches",
    )

    def __init__(self, row: Row, handler: Handler, place: Workplace) -> None:
        self.claimed = self.row = row  # `row` follows the stored one
        self.handler = handler
        self.place = place
        self.step = handler.lookup if handler.lookup and row.doubt_since is not None else handler.work
        self.cancelled = Cancellation()
        self.called = False  # until then, the run can have had no effect
        timeout = handler.policy.timeout
        self.expires = None if timeout is None else place.runtime.clock.elapsed() + timeout
        self.task: asyncio.Task[Any] | None = None  # once it runs, and so can be cancelled
        self.kept: object = None  # the same from its making, since a loop holds its tasks only weakly
        self.destination = ""
        self.result: Result | None = None
        self.ended_at = 0.0
        self.recorded: Future[Result] | None = None
        self.watches = [observer(row) for observer in place.observers] if place.observers else ()

    @property
    def elapsed(self) -> float:
        return max(0, self.ended_at - (self.claimed.started_at or self.ended_at))

    @staticmethod
    def begin(attempts: Sequence[Attempt]) -> None:
        on_loop: list[tuple[Attempt, Callable[[], Any]]] = []
        for attempt in attempts:
            row, policy = attempt.row, attempt.handler.policy
            in_doubt = row.doubt_since is not None and not policy.asks
            if in_doubt and (reason := outcome.hold_reason(row, policy, attempt.place.runtime.clock.time())):
                attempt.end(Result(Verdict.HOLD, detail=reason))
            elif attempt.handler.is_stale and attempt.handler.is_stale(row):
                attempt.end(Result(Verdict.MISSED, "missed", "no replica could start it within its grace"))
            elif attempt.step.function.function.is_async and not attempt.step.in_thread:
                on_loop.append((attempt, attempt._on_loop))
            else:
                try:
                    spawn(attempt._in_thread)
                except RuntimeError as error:  # the process may start no more threads
                    attempt.end(attempt._failure(error))
        if on_loop:
            _to_loop(on_loop)

    def cut(self, reason: str) -> bool:
        """Ask the run to end: a task is cancelled, a thread can only be told."""
        if self.result or not self.cancelled.trigger(reason):
            return False
        if task := self.task:
            task.get_loop().call_soon_threadsafe(self._cancel_task)
        return True

    def end(self, result: Result) -> None:
        self.ended_at = self.place.runtime.clock.time()
        self.task = self.kept = None
        self.result = result
        for watch in self.watches:
            watch.end(result)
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

    def _cancel_task(self) -> None:
        if self.task and not self.result:
            self.cancelled.noticed = True
            self.task.cancel()

    def _observed(self) -> ExitStack:
        stages = ExitStack()
        for watch in self.watches:
            stages.enter_context(watch.stage())
        return stages

    def _call(self) -> Any:
        step = self.step
        given: dict[Any, Any] = {}
        if step.function.given:
            run = Run(self.claimed, self.place.runtime, self.cancelled)
            given = {Run: run, Period: run.period} if Period in step.function.given.values() else {Run: run}
        payload = step.payload(self.row) if step.payload else None
        if self.cancelled.reason and self.cancelled.is_set():
            return None
        self.called = True
        return step.function(self.place.services, given, payload)

    def _conclude(self, value: Any) -> Result | Awaitable[Result]:
        if self.cancelled.noticed:
            return self._cut_off()
        return self.step.conclude(self, value) if self.step.conclude else OK

    def _in_thread(self) -> None:
        current.set(self)
        try:
            with self._observed() if self.watches else _UNOBSERVED:
                if self.step.function.needs:
                    self.place.services.prepare(self.step.function)
                value = self._call()
                begun = value is not None and inspect.isawaitable(value)
                result = OK if begun else self._conclude(value)
            if begun:
                return _to_loop([(self, lambda: self._on_loop(value))])
            if not isinstance(result, Result):
                return _to_loop([(self, lambda: self._on_loop(result, concluded=True))])
        except BaseException as error:
            result = self._failure(error)
        return self.end(result)

    async def _on_loop(self, begun: Any = None, *, concluded: bool = False) -> None:
        self.task = asyncio.current_task()
        current.set(self)
        stages = self._observed() if self.watches else None
        try:
            if self.cancelled.reason:
                self._cancel_task()
                await asyncio.sleep(0)
            if begun is None:
                if self.step.function.needs and not self.place.services.ready_for(self.step.function):
                    await asyncio.wrap_future(in_thread(lambda: self.place.services.prepare(self.step.function)))
                begun = self._call()
            value = await begun if self.called else None
            if concluded:
                result = value
            elif self.step.in_thread:
                result = await asyncio.wrap_future(in_thread(lambda: self._conclude(value)))
            else:
                result = self._conclude(value)
            if not isinstance(result, Result):
                result = await cast(Awaitable[Result], result)
        except BaseException as error:
            if inspect.iscoroutine(begun):
                begun.close()
            result = self._failure(error)
        if stages:
            stages.close()
        self.end(self._cut_off() if result.verdict is Verdict.CUT else result)

    def _cut_off(self) -> Result:
        reason = self.cancelled.reason or outcome.STOPPED  # with none of ours, the loop itself is closing
        if self.called:
            return cut_off(reason)
        late = Result(Verdict.RETRY, reason, "its services were not ready by its timeout")
        return late if reason == outcome.TIMEOUT else UNSTARTED

    def _failure(self, error: BaseException) -> Result:
        if self.cancelled.noticed or (
            isinstance(error, asyncio.CancelledError) and self.task and self.task.cancelling()
        ):
            return self._cut_off()
        detail = describe(error)
        if self.step is self.handler.lookup:
            return Result(Verdict.CANNOT_TELL, "error", detail, error=error)
        if isinstance(error, BadPayload):
            return Result(Verdict.PERMANENT, "bad_payload", detail.partition(": ")[2])
        if isinstance(error, Permanent):
            return Result(Verdict.PERMANENT, "permanent", detail, error=error)
        if isinstance(error, BadAddress):
            return Result(Verdict.PERMANENT, "bad_url", detail)
        if isinstance(error, Unknown):
            return Result(Verdict.DOUBT, "unknown", detail, error=error)
        if isinstance(error, Retry):
            try:
                after = None if error.after is None else seconds(error.after, "Retry(after=)")
                return Result(Verdict.RETRY, "retry", detail, after, error=error)
            except (ValueError, TypeError) as bad:
                return Result(Verdict.RETRY, "error", describe(bad), error=error)
        if not self.called or self.handler.policy.delivers or self.handler.is_cron:
            return Result(Verdict.RETRY, "error", detail, error=error)
        found = evidence(error)
        verdict = Verdict.DOUBT if found.shown is Shown.DOUBT else Verdict.ERROR
        return Result(verdict, found.error_class or "error", detail, found.after, error=error)


def _to_loop(starts: Sequence[tuple[Attempt, Callable[[], Any]]]) -> None:
    """Start a task for each, with one call across threads."""
    loop = starts[0][0].place.loops.get()

    def start() -> None:
        create: Any = loop.create_task
        if sys.version_info >= (3, 12) and not loop.get_task_factory():
            create = functools.partial(asyncio.Task, loop=loop, eager_start=True)
        for attempt, coroutine in starts:
            attempt.kept = create(coroutine())

    try:
        loop.call_soon_threadsafe(start, context=contextvars.Context())
    except RuntimeError as error:  # the caller's loop was closed under a running app
        for attempt, _ in starts:
            attempt.end(Result(Verdict.RETRY, "error", describe(error)))
