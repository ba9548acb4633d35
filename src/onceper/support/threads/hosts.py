"""The two places where users' code runs: a thread of its own, or the event loop.

What surrounds that code is written once, as coroutines that do all their waiting through a `Host`. On a thread the host
blocks instead of suspending, so there such a coroutine needs no loop, and `drive` runs it in one go.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar, cast

from onceper.support.threads.event_loop import EventLoop, wrapped
from onceper.support.threads.pool import in_thread

R = TypeVar("R")

Exit = Callable[[BaseException | None], Coroutine[Any, Any, None]]  # leaves a context, with or without an error

CLOSE_SECONDS = 30


class Host(Protocol):
    async def blocking(self, call: Callable[[], R]) -> R:
        """Make a call that may block, where it holds up no event loop."""

    async def wait(self, awaitable: Awaitable[R]) -> R:
        """Await something on the event loop."""

    async def result(self, future: Future[R]) -> R:
        """Wait for a thread's future."""

    async def enter(self, manager: AbstractAsyncContextManager[R]) -> tuple[R, Exit]:
        """Enter an async context. Returns its value, and the way to leave it."""


def exit_arguments(error: BaseException | None) -> tuple[Any, Any, Any]:
    """What `__exit__` and `__aexit__` take."""
    return (type(error), error, error.__traceback__) if error else (None, None, None)


def drive(coroutine: Coroutine[Any, Any, R]) -> R:
    """Run a coroutine that never suspends, without a loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(R, end.value)
    raise AssertionError("on a thread, all waiting must go through the host")


class OnLoop:
    async def blocking(self, call: Callable[[], R]) -> R:
        return await self.result(in_thread(call))

    async def wait(self, awaitable: Awaitable[R]) -> R:
        return await awaitable

    async def result(self, future: Future[R]) -> R:
        return await wrapped(future)

    async def enter(self, manager: AbstractAsyncContextManager[R]) -> tuple[R, Exit]:
        async def leave(error: BaseException | None) -> None:
            await manager.__aexit__(*exit_arguments(error))

        return await manager.__aenter__(), leave


class OnThread:
    def __init__(self, event_loop: EventLoop) -> None:
        self._event_loop = event_loop

    async def blocking(self, call: Callable[[], R]) -> R:
        return call()

    async def wait(self, awaitable: Awaitable[R]) -> R:
        return self._start(awaitable).result()

    async def result(self, future: Future[R]) -> R:
        return future.result()

    async def enter(self, manager: AbstractAsyncContextManager[R]) -> tuple[R, Exit]:
        """One task keeps the context open, as task groups and cancel scopes require."""
        opened: Future[R] = Future()
        released: Future[BaseException | None] = Future()

        async def hold() -> None:
            try:
                instance, leave_in_task = await OnLoop().enter(manager)
            except BaseException as error:
                return opened.set_exception(error)
            opened.set_result(instance)
            return await leave_in_task(await wrapped(released))

        holder = self._start(hold())

        async def leave(error: BaseException | None) -> None:
            released.set_result(error)
            holder.result(CLOSE_SECONDS)

        return opened.result(), leave

    def _start(self, awaitable: Awaitable[R]) -> Future[R]:
        """Any error comes back as it was raised, a cancellation or an exit too, and never reaches the loop."""
        outcome: Future[R] = Future()

        async def run() -> None:
            try:
                outcome.set_result(await awaitable)
            except BaseException as error:
                outcome.set_exception(error)

        self._event_loop.start(run())
        return outcome
