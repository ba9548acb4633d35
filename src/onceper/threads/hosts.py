"""The two places where users' code runs: a thread of its own, or the event loop.

What surrounds that code is written once, as coroutines that do all their waiting through a `Host`. On a thread the host
blocks instead of suspending, so there such a coroutine needs no loop, and `drive` runs it in one go.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar, cast

from onceper.lazy import asyncio
from onceper.threads.loops import Loops
from onceper.threads.pool import in_thread

R = TypeVar("R")

Exit = Callable[[BaseException | None], Coroutine[Any, Any, None]]  # leaves a context, with or without an error

CLOSE_SECONDS = 30


class Host(Protocol):
    async def blocking(self, call: Callable[[], R]) -> R: ...

    async def wait(self, awaitable: Awaitable[R]) -> R: ...

    async def result(self, future: Future[R]) -> R: ...

    async def enter(self, manager: AbstractAsyncContextManager[R]) -> tuple[R, Exit]: ...


def drive(coroutine: Coroutine[Any, Any, R]) -> R:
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
        return await asyncio.wrap_future(future)

    async def enter(self, manager: AbstractAsyncContextManager[R]) -> tuple[R, Exit]:
        async def leave(error: BaseException | None) -> None:
            await manager.__aexit__(type(error) if error else None, error, error.__traceback__ if error else None)

        return await manager.__aenter__(), leave


class OnThread:
    def __init__(self, loops: Loops) -> None:
        self._loops = loops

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
            return await leave_in_task(await asyncio.wrap_future(released))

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

        self._loops.start(run())
        return outcome
