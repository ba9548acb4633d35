"""The threads that plain handlers and blocking calls run on."""

from __future__ import annotations

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

R = TypeVar("R")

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
        wake_up, calls = threading.Lock(), self._calls
        wake_up.acquire()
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
            self._idle.append(wake_up)
            if not wake_up.acquire(timeout=IDLE_SECONDS):
                with suppress(ValueError):  # it is being woken just now
                    return self._idle.remove(wake_up)
                wake_up.acquire()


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
