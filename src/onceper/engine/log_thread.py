"""Hands log records over on a thread of their own, since a user's log handler may be slow."""

import os
import threading
from collections import deque
from collections.abc import Callable

from onceper.threads import spawn

MAX_WAITING = 50_000


class LogThread:
    def __init__(self) -> None:
        self._here = threading.local()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._waiting: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()
        self._is_running = False
        self.dropped = 0

    def serve_this_thread(self) -> None:
        """The calling thread is one of the engine's, and must never wait for a log handler."""
        self._here.served = True

    def hand_over(self, emit: Callable[[], None], *, important: bool) -> None:
        if not getattr(self._here, "served", False):
            return emit()
        with self._changed:
            if len(self._waiting) >= MAX_WAITING * (2 if important else 1):
                self.dropped += 1
                return None
            self._waiting.append(emit)
            if self._is_running:
                return None
            self._is_running = True
        try:
            return spawn(self._emit_all)
        except RuntimeError:  # the process may start no more threads
            return self._emit_all()

    def flush(self, timeout: float) -> bool:
        """Wait until every record has been handled, and tell whether that was in time."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._is_running, timeout)

    def _emit_all(self) -> None:
        while True:
            while self._waiting:
                self._waiting.popleft()()
            with self._changed:
                if not self._waiting:
                    self._is_running = False
                    self._changed.notify_all()
                    return
