"""The steps of one run. A plain handler takes them on a thread, and an async one in a task."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from types import CoroutineType
from typing import Any

from onceper.engine import log
from onceper.engine.effects import Effect, Sequel, current
from onceper.engine.middleware import Observed
from onceper.engine.run import Run
from onceper.engine.worker import failures
from onceper.engine.worker.arounds import Arounds
from onceper.engine.worker.attempt import Attempt, Phase
from onceper.errors import OnceperError
from onceper.inject.services import RunServices
from onceper.model import transitions
from onceper.model.outcome import CUT_OFF, OK, SUCCESSES, UNSTARTED, Cause, Result
from onceper.schedule import Period, seconds
from onceper.support.redact import describe
from onceper.support.threads import spawn
from onceper.support.threads.hosts import Host, OnLoop, OnThread, drive

_ON_LOOP = OnLoop()
_SUCCESSES = (*SUCCESSES, Cause.HAPPENED, Cause.NOT_HAPPENED)


def begin(attempts: Sequence[Attempt]) -> None:
    """Start runs, from the worker's thread."""
    on_loop = []
    for attempt in attempts:
        if refusal := _reason_not_to_run(attempt):
            attempt.end(refusal)
        elif attempt.step.function.function.is_async and not attempt.step.in_thread:
            on_loop.append(attempt)
        else:
            try:
                spawn(partial(_run_on_thread, attempt))
            except RuntimeError as error:  # the process may start no more threads
                attempt.end(Result(Cause.RETRY, "error", describe(error)))
    if on_loop:
        on_loop[0].context.event_loop.start_many([partial(_run, attempt, _ON_LOOP) for attempt in on_loop])


def run_here(attempt: Attempt) -> None:
    """Start a run that has this process to itself. A plain handler runs on the calling thread."""
    if attempt.step.function.function.is_async and not attempt.step.in_thread:
        attempt.context.event_loop.start_many([partial(_run, attempt, _ON_LOOP)])
    else:
        contextvars.Context().run(_run_on_thread, attempt)


def _reason_not_to_run(attempt: Attempt) -> Result | None:
    row, handler = attempt.row, attempt.handler
    in_doubt = row.doubt_since is not None and not handler.policy.has_lookup
    if in_doubt and (reason := transitions.hold_reason(row, handler.policy, attempt.context.runtime.clock.time())):
        return Result(Cause.HOLD, detail=reason)
    if handler.is_stale and handler.is_stale(row):
        return Result(Cause.MISSED, "missed", "no replica could start it within its grace")
    if (row.expires or handler.expires) and transitions.has_expired(row, handler.expires, row.started_at or 0):
        return transitions.TOO_LATE
    return None


def _run_on_thread(attempt: Attempt) -> None:
    drive(_run(attempt, OnThread(attempt.context.event_loop)))


async def _run(attempt: Attempt, host: Host) -> None:
    current.set(attempt)
    context, step = attempt.context, attempt.step
    is_wrapped = context.middleware or context.arounds or step.sequel or step.in_child
    if is_wrapped or (step.function.needs and not context.services.ready_for(step.function)):
        return _finish(attempt, await _run_wrapped(attempt, host))
    # Nothing has to be closed afterwards, so the thread or task need not wait for an effect.
    made = await _call(attempt, host, None)
    if isinstance(made, Result):
        return _finish(attempt, made)
    if made.has_sequel:
        return _finish(attempt, await _sent(attempt, made, host, RunServices(context.services, host)))
    return _send(attempt, made, partial(_finish, attempt))


async def _run_wrapped(attempt: Attempt, host: Host) -> Result:
    """Inside its middleware, and with services of its own."""
    observed, services = Observed(attempt.claimed, UNSTARTED), RunServices(attempt.context.services, host)
    in_child = attempt.step.in_child
    arounds = Arounds(attempt.context.arounds, services, host) if attempt.context.arounds and not in_child else None
    try:
        with ExitStack() as entered:
            for middleware in attempt.context.middleware:
                entered.enter_context(middleware(observed))
            made = in_child(attempt) if in_child else await _call(attempt, host, services, arounds)
            attempt.holds_services = bool(services.must_close)
            observed.result = made if isinstance(made, Result) else await _sent(attempt, made, host, services)
            observed.result = await _close(attempt, services, arounds, observed.result)
    except Exception as error:
        log.middleware_failed(attempt.claimed, error)
        if attempt.phase is Phase.PREPARING:
            return Result(Cause.RETRY, "error", describe(error))
    return observed.result


async def _call(
    attempt: Attempt, host: Host, services: RunServices | None, arounds: Arounds | None = None
) -> Result | Effect:
    """Read the payload, make the services, call the user's function, and see what its value means."""
    step, process = attempt.step, os.getpid()
    try:
        if host is _ON_LOOP:
            attempt.enter_task()
        payload = step.payload(attempt.row) if step.payload else None
        given = _given(attempt) if step.function.given or services else {}
        if services:
            if arounds:
                await arounds.enter(given)
            await services.open(step.function, given)
        if services and step.sequel:  # now, while a service that fails is a plain retry
            await services.prepare(step.sequel)
        if attempt.cancelled.reason and attempt.cancelled.is_set():
            return failures.interrupted(attempt)
        attempt.phase = Phase.CALLED
        value = step.function(services or attempt.context.services, given, payload)
        if value is not None and host is not _ON_LOOP and inspect.isawaitable(value):
            value = await host.wait(_in_task(attempt, value))
        while type(value) is CoroutineType:  # more than once if an async wrapper has not awaited what it wraps
            value = await (value if host is _ON_LOOP else host.wait(_in_task(attempt, value)))
        if process != os.getpid():
            failures.exit_forked_child(None)
        if attempt.cancelled.noticed:
            return failures.interrupted(attempt)
        return step.conclude(attempt, value) if step.conclude else OK
    except BaseException as error:
        if process != os.getpid():
            failures.exit_forked_child(error)
        result, explain = failures.result_of(error, attempt), attempt.handler.explain
        return result._replace(output=explain(error)) if explain and result.error is error else result
    finally:
        attempt.task = None


def _given(attempt: Attempt) -> dict[Any, Any]:
    run = attempt.run or Run(attempt.claimed, attempt.context.runtime, attempt.cancelled, attempt.handler.keeps_result)
    attempt.run = run
    if attempt.handler.ends_with_its_lease:  # After a freeze, the handler may wake before the watchdog does.
        attempt.cancelled.refresh = attempt.cut_before_lapse
    return {Run: run, Period: run.period} if Period in attempt.step.function.given.values() else {Run: run}


async def _in_task(attempt: Attempt, awaitable: Awaitable[Any]) -> Any:
    """What a plain function returned to be awaited can be cancelled, as an async handler can."""
    try:
        attempt.enter_task()
    except asyncio.CancelledError:
        if inspect.iscoroutine(awaitable):
            awaitable.close()
        raise
    return await awaitable


def _send(attempt: Attempt, effect: Effect, then: Callable[[Any], None]) -> None:
    async def send() -> None:
        current.set(attempt)
        try:
            attempt.enter_task()
            result = await effect.perform(attempt)
        except BaseException as error:
            result = failures.result_of(error, attempt)
        attempt.task = None
        then(failures.interrupted(attempt) if isinstance(result, Result) and result.cause in CUT_OFF else result)

    attempt.phase = Phase.SENDING
    attempt.context.sending.start_many([send])


async def _sent(attempt: Attempt, effect: Effect, host: Host, services: RunServices) -> Result:
    performed: Future[Result | Sequel] = Future()
    performed.set_running_or_notify_cancel()
    _send(attempt, effect, performed.set_result)
    try:
        result = await host.result(performed)
    except asyncio.CancelledError:  # the caller's loop is closing, and the effect goes on without it
        result = performed.result()
    return result if isinstance(result, Result) else await _follow(attempt, result, host, services)


async def _follow(attempt: Attempt, sequel: Sequel, host: Host, services: RunServices) -> Result:
    """No task is entered around a plain function, so it cannot be cancelled, and what it says late still counts."""
    clock, given = attempt.runtime.clock, {Run: attempt.run}
    attempt.expires = clock.elapsed() + sequel.deadline - clock.monotonic()
    try:
        if attempt.step.sequel:
            await services.open(attempt.step.sequel, given)
        call = partial(sequel.call, services, given)
        value = call() if sequel.is_async else await host.blocking(call)
        while inspect.isawaitable(value):
            value = await host.wait(_in_task(attempt, value))
        if not attempt.cancelled.noticed:
            return sequel.returned(value)
    except BaseException as error:
        if not attempt.cancelled.noticed:
            return sequel.raised(error, failures.said(error))
    finally:
        attempt.task = attempt.expires = None
    return sequel.cut_off(failures.interrupted(attempt))


async def _close(attempt: Attempt, services: RunServices, arounds: Arounds | None, result: Result) -> Result:
    def failed(service: str, error: BaseException) -> None:
        nonlocal result
        log.close_failed(service, error)
        result = failures.after_failed_close(result, error, attempt)

    attempt.phase = Phase.CLOSING
    if not (services.must_close or arounds):
        return result
    unfinished = OnceperError(result.detail or "the run did not finish")
    error = result.error or (None if result.cause in _SUCCESSES else unfinished)
    if arounds:
        error = await services.close(error, failed, keep=arounds.own_services)
        # What became of a delivery's request is no error of its handler's.
        await arounds.leave(None if error is unfinished and attempt.address.destination else error, attempt.claimed)
    await services.close(error, failed)
    return result


def _finish(attempt: Attempt, result: Result) -> None:
    """Report the result. The user's `backoff` function is asked first, on a thread, since it may be slow."""
    backoff = attempt.handler.backoff
    if not backoff or not (failed := transitions.failures_after(attempt.row, result, attempt.handler.policy)):
        return attempt.end(result)

    def with_delay() -> None:
        try:
            delay: float | None = seconds(backoff(failed), "backoff")
        except BaseException as error:
            log.bad_backoff(attempt.row.name, error)
            delay = None
        attempt.end(result._replace(delay=delay))

    try:
        return spawn(with_delay)
    except RuntimeError:  # the process may start no more threads
        return attempt.end(result)
