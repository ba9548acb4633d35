"""The threads that plain handlers and blocking calls run on.

`queue.SimpleQueue` is not used, because it wakes its longest waiter first: under a trickle of calls no thread stays
idle for long, so those that a burst started never end.
"""

from __future__ import annotations

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

R = TypeVar("R")

IDLE_SECONDS = 30


class _Pool:
    """Daemon threads, made on demand.

    The standard executor would hold the process at exit for a stuck handler, and its cap would let calls that wait
    on a lock starve the call that releases it.

    Only one thread at a time is on its way to the waiting calls. It takes one, and sends for the next thread before it
    runs it. So slow calls get a thread each, while quick ones share a few.
    """

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._calls: deque[Callable[[], object]] = deque()
        self._idle: list[threading.Lock] = []  # Each idle thread waits on its own lock. The newest is woken first.
        self._thread_is_coming = threading.Lock()  # Held while a thread is on its way to the calls.

    def spawn(self, call: Callable[[], object]) -> None:
        self._calls.append(call)
        try:
            self._send_for_thread()
        except RuntimeError:  # The process may start no more threads.
            try:
                self._calls.remove(call)
            except ValueError:  # A running thread has taken the call meanwhile.
                return
            raise

    def _send_for_thread(self) -> None:
        if not self._calls or not self._thread_is_coming.acquire(False):
            return
        try:
            self._idle.pop().release()
        except IndexError:
            try:
                threading.Thread(target=self._serve, name="onceper-run", daemon=True).start()
            except RuntimeError:
                self._thread_is_coming.release()
                raise

    def _serve(self) -> None:
        calls = self._calls
        wake_up = threading.Lock()
        wake_up.acquire()
        while True:
            self._thread_is_coming.release()
            while calls:
                try:
                    call = calls.popleft()
                    self._send_for_thread()
                except IndexError:  # Another thread took the last call.
                    break
                except RuntimeError:  # No thread can be started, so the other calls wait for one to be free.
                    pass
                contextvars.Context().run(call)
                del call  # An idle thread must not keep a job's payload alive.
            if not self._wait_until_needed(wake_up):
                return

    def _wait_until_needed(self, wake_up: threading.Lock) -> bool:
        """False if the thread stayed idle for so long that it should end."""
        self._idle.append(wake_up)
        if wake_up.acquire(timeout=IDLE_SECONDS):
            return True
        try:
            self._idle.remove(wake_up)
        except ValueError:  # It is being woken just now.
            return wake_up.acquire()
        return False


spawn = _Pool().spawn


def in_thread(call: Callable[[], R]) -> Future[R]:
    """Start `call` on a thread, with the caller's context variables."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(call))
        except StopIteration as error:  # An asyncio future refuses this one exception.
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    spawn(run)
    return future
