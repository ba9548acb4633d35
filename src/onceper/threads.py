"""Crossing between threads and event loops, so that each operation is written once, synchronously."""

from __future__ import annotations

import contextvars
import functools
import inspect
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from onceper.lazy import asyncio

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")

IDLE_SECONDS = 30


class _Pool:
    """Daemon threads, made on demand.

    The standard executor would hold the process at exit for a stuck handler, and its cap would let calls that wait
    on a lock starve the call that releases it.
    """

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._calls: deque[Callable[[], object]] = deque()
        self._idle: list[threading.Lock] = []  # each wakes a thread
        self._rousing = threading.Lock()  # held while a thread is on its way to the calls

    def spawn(self, call: Callable[[], object]) -> None:
        self._calls.append(call)
        try:
            self._rouse()
        except RuntimeError:  # the process may start no more threads
            with suppress(ValueError):
                self._calls.remove(call)
                raise

    def _rouse(self) -> None:
        """Each thread rouses the next before it takes a call. So slow calls get a thread each, and quick ones share."""
        if self._calls and self._rousing.acquire(False):
            try:
                self._idle.pop().release()
            except IndexError:
                try:
                    threading.Thread(target=self._serve, name="onceper-run", daemon=True).start()
                except RuntimeError:
                    self._rousing.release()
                    raise

    def _serve(self) -> None:
        bell, calls = threading.Lock(), self._calls
        bell.acquire()
        while True:
            self._rousing.release()
            while calls:
                try:
                    call = calls.popleft()
                    self._rouse()
                except IndexError:
                    break
                except RuntimeError:
                    pass  # the other calls wait for a thread that is free
                contextvars.Context().run(call)
                del call
            self._idle.append(bell)
            if not bell.acquire(timeout=IDLE_SECONDS):
                with suppress(ValueError):  # it is being woken just now
                    return self._idle.remove(bell)
                bell.acquire()


spawn = _Pool().spawn


def in_thread(call: Callable[[], R]) -> Future[R]:
    """Start `call` on a thread, with the caller's context variables."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(call))
        except StopIteration as error:  # an asyncio future cannot carry it
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    spawn(run)
    return future


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class _Caller:
    """The task that awaits a twin. It runs the steps that must not leave its thread, such as using its connection."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.steps: asyncio.Queue[tuple[Callable[[], Any], Future[Any]] | None] = asyncio.Queue()
        self.gone = False

    def ask(self, step: Callable[[], Any]) -> Any:
        answer: Future[Any] = Future()
        self.loop.call_soon_threadsafe(lambda: answer.cancel() if self.gone else self.steps.put_nowait((step, answer)))
        return answer.result()

    async def serve(self, call: Callable[[], R]) -> R:
        result = asyncio.wrap_future(in_thread(functools.partial(self._enter, call)))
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
                    answer.cancel()
            return result.result()
        finally:
            self.gone = True
            result.cancel()
            while not self.steps.empty():
                if item := self.steps.get_nowait():
                    item[1].cancel()

    def _enter(self, call: Callable[[], R]) -> R:
        _here.caller = self
        try:
            return call()
        finally:
            _here.caller = None


class _Here(threading.local):  # not a context variable, which a task made meanwhile would inherit
    caller: _Caller | None = None


_here = _Here()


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


class Loops:
    """The event loop that async handlers and services run on: the caller's if one is lent, else one of our own."""

    def __init__(self) -> None:
        self._lent: asyncio.AbstractEventLoop | None = None
        self._own: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._lent and self._lent.is_closed():
                self._lent = None
            if not self._lent and not self._own:
                self._own = asyncio.new_event_loop()
                threading.Thread(target=self._serve, args=[self._own], name="onceper-loop", daemon=True).start()
            loop = self._lent or self._own
        assert loop
        return loop

    def lend(self, loop: asyncio.AbstractEventLoop) -> None:
        self._lent = loop

    def is_current(self) -> bool:
        return running_loop() in {self._lent, self._own} - {None}

    def run(
        self, coroutine: Coroutine[Any, Any, R], timeout: float | None = None, until: Future[None] | None = None
    ) -> R:
        """Run a coroutine on the loop and wait for it, from another thread. It is cancelled when `until` is done."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self.get())
        if until:
            either: list[Future[Any]] = [future, until]
            wait(either, timeout, FIRST_COMPLETED)
            future.cancel()
        try:
            return future.result(timeout)
        finally:
            future.cancel()

    def close(self) -> None:
        with self._lock:
            own, self._own, self._lent = self._own, None, None
        if own:
            own.call_soon_threadsafe(own.stop)

    @staticmethod
    def _serve(loop: asyncio.AbstractEventLoop) -> None:
        while True:
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt):  # raised in a task that a handler left behind
                continue
            loop.run_until_complete(loop.shutdown_asyncgens())
            return loop.close()
