"""The async form of a synchronous call, and the steps of it that must stay with the caller."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, TypeVar

from onceper.support.threads.event_loop import wrapped
from onceper.support.threads.pool import in_thread

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


class _Caller:
    """The task that awaits a twin. It runs the steps that must not leave its thread, such as using its connection."""

    def __init__(self) -> None:
        import asyncio

        self.loop = asyncio.get_running_loop()
        # Each step comes with the future for its answer. None says that the call has ended.
        self.steps: asyncio.Queue[tuple[Callable[[], Any], Future[Any]] | None] = asyncio.Queue()
        self.gone = False  # The task no longer waits, as after a cancellation.

    def ask(self, step: Callable[[], Any]) -> Any:
        """From the call's thread: have the task run a step, and wait for its answer."""
        answer: Future[Any] = Future()

        def hand_over() -> None:
            if self.gone:
                answer.cancel()
            else:
                self.steps.put_nowait((step, answer))

        self.loop.call_soon_threadsafe(hand_over)
        return answer.result()

    async def serve(self, call: Callable[[], R]) -> R:
        """Start the call on a thread, and run the steps that it asks for until it ends."""
        result = wrapped(in_thread(functools.partial(self._enter, call)))
        result.add_done_callback(lambda _: self.steps.put_nowait(None))
        try:
            while item := await self.steps.get():
                step, answer = item
                try:
                    value = step()
                    answer.set_result(await value if inspect.isawaitable(value) else value)
                except Exception as error:
                    answer.set_exception(error)
                finally:
                    answer.cancel()  # This frees the thread if the task was cancelled before it could answer.
            return result.result()
        finally:
            self.gone = True
            result.cancel()
            while not self.steps.empty():
                if item := self.steps.get_nowait():
                    _, unanswered = item
                    unanswered.cancel()

    def _enter(self, call: Callable[[], R]) -> R:
        _here.caller = self
        try:
            return call()
        finally:
            _here.caller = None


class _Here(threading.local):  # A context variable would be inherited by any task that the call starts.
    caller: _Caller | None = None


_here = _Here()
os.register_at_fork(after_in_child=lambda: setattr(_here, "caller", None))  # That task is not in the child.


def awaited() -> bool:
    """Whether this thread works for an async twin."""
    return _here.caller is not None


def on_caller(step: Callable[[], Any]) -> Any:
    """Run `step` where the user called us: here, or in the task that awaits the twin, which also awaits its result."""
    return _here.caller.ask(step) if _here.caller else step()


def from_caller(items: Iterable[R]) -> Iterator[R]:
    """Read a user's iterable where the user called us, since it may hold a cursor that is tied to that thread."""
    source = on_caller(lambda: iter(items))
    if not awaited():
        yield from source
    while chunk := on_caller(lambda: list(itertools.islice(source, 100))):
        yield from chunk


def twin(function: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[S, P], Coroutine[Any, Any, R]]:
    """The async form of a function or method that waits on the database."""

    @functools.wraps(function)
    async def call(first: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await _Caller().serve(lambda: function(first, *args, **kwargs))

    return call
