"""An event loop to run things on: the caller's, or one of our own on a thread."""

from __future__ import annotations

import contextvars
import functools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from onceper.support.threads.pool import in_thread

if TYPE_CHECKING:  # Each function imports asyncio itself, since it would add a fifth to the time of onceper's import.
    import asyncio

R = TypeVar("R")

Start = Callable[[], Coroutine[Any, Any, Any]]


def running_loop() -> asyncio.AbstractEventLoop | None:
    import asyncio

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def wrapped(future: Future[R]) -> asyncio.Future[R]:
    """A thread's future, for a task to await."""
    import asyncio

    return asyncio.wrap_future(future)


class _Unbounded(ThreadPoolExecutor):
    """A loop looks up host names on its executor, and the usual one has so few threads that slow names fill it."""

    def submit(self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        return in_thread(functools.partial(function, *args, **kwargs))


class EventLoop:
    """The caller's loop if one is lent, else one of our own."""

    def __init__(self, name: str = "loop") -> None:
        self._name = name
        self._lent: asyncio.AbstractEventLoop | None = None
        self._own: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._starts: deque[Start] = deque()
        self._starts_are_scheduled = False  # The loop has been asked to make the tasks in `_starts`.
        self._tasks: set[object] = set()  # A loop holds its tasks only weakly, so they are kept here.
        self._asked_at: float | None = None  # since when a question to the loop has gone unanswered

    def get(self) -> asyncio.AbstractEventLoop:
        import asyncio

        with self._lock:
            if self._lent and self._lent.is_closed():
                self._lent = None
                self._starts_are_scheduled = False
                self._asked_at = None
            if not self._lent and not self._own:
                self._own = asyncio.new_event_loop()
                self._own.set_default_executor(_Unbounded())
                name = f"onceper-{self._name}"
                threading.Thread(target=self._serve, args=[self._own], name=name, daemon=True).start()
            loop = self._lent or self._own
        assert loop
        return loop

    def lend(self, loop: asyncio.AbstractEventLoop) -> None:
        self._lent = loop

    def is_current(self) -> bool:
        loop = running_loop()
        return loop is not None and loop in (self._lent, self._own)

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        """Make a task, from any thread, with the caller's context variables."""
        loop = self.get()
        loop.call_soon_threadsafe(lambda: self._keep(loop.create_task(coroutine)))

    def start_many(self, starts: Iterable[Start]) -> None:
        """Make a task of each, with no context variables and as few calls across threads as can be.

        Each coroutine must itself keep a reference to its task.
        """
        loop = self.get()
        self._starts.extend(starts)
        if not self._starts_are_scheduled:
            self._starts_are_scheduled = True
            loop.call_soon_threadsafe(self._make_tasks, loop, context=contextvars.Context())

    def run(
        self, coroutine: Coroutine[Any, Any, R], timeout: float | None = None, until: Future[None] | None = None
    ) -> R:
        """Run a coroutine on the loop and wait for it, from another thread. It is cancelled when `until` is done."""
        import asyncio

        future = asyncio.run_coroutine_threadsafe(coroutine, self.get())
        if until:
            either: list[Future[Any]] = [future, until]
            wait(either, timeout, FIRST_COMPLETED)
            future.cancel()
        try:
            return future.result(timeout)
        finally:
            future.cancel()

    def silent_for(self) -> float:
        """For how long the loop has left a call unanswered. Each call that returns 0 asks the loop anew."""
        if (asked_at := self._asked_at) is not None:
            return time.monotonic() - asked_at
        if (loop := self._lent or self._own) and not loop.is_closed():
            self._asked_at = time.monotonic()
            loop.call_soon_threadsafe(setattr, self, "_asked_at", None)
        return 0

    def close(self) -> None:
        with self._lock:
            own = self._own
            self._own = self._lent = None
        if own:
            own.call_soon_threadsafe(own.stop)

    def _keep(self, task: asyncio.Task[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _make_tasks(self, loop: asyncio.AbstractEventLoop) -> None:
        import asyncio

        self._starts_are_scheduled = False
        create: Any = loop.create_task
        if sys.version_info >= (3, 12) and not loop.get_task_factory():
            create = functools.partial(asyncio.Task, loop=loop, eager_start=True)
        for _ in range(len(self._starts)):
            create(self._starts.popleft()())

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        # A handler may stop the loop, or leave behind a task that exits. Only `close` ends it.
        while self._own is loop:
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                continue
        with suppress(RuntimeError):  # If the loop never ran, the stop that `close` queued cuts this short.
            loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
