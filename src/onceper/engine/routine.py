"""A background thread: one pass, then a wait, for ever. No error ends it."""

import threading
import time
from collections.abc import Callable

from onceper.engine import log
from onceper.errors import DatabaseError

RETRY_SECONDS = 0.5
REPORT_SECONDS = 60


class Routine:
    """`step` makes one pass and returns how many seconds may go by before the next."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self.name = name
        self.error: BaseException | None = None  # of the last pass
        self.failures = 0  # passes in a row
        self.passed_at = time.monotonic()  # when a pass last succeeded
        self.stopping = threading.Event()
        self._step = step
        self._thread = threading.Thread(target=self._run, name=f"onceper-{name}", daemon=True)
        self._woken = threading.Event()
        self._passes = threading.Condition()
        self._begun = self._ended = 0
        self._reported_at = 0.0

    def start(self) -> None:
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()

    def sync(self, timeout: float | None = None) -> None:
        """Wait for a whole pass that begins after this call."""
        with self._passes:
            wanted = self._begun + 1
            self._woken.set()
            self._passes.wait_for(
                lambda: self._ended >= wanted or not self._thread.is_alive() or self.stopping.is_set(), timeout
            )

    def stop(self) -> None:
        self.stopping.set()
        self._woken.set()
        with self._passes:
            self._passes.notify_all()

    def join(self, timeout: float | None = None) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout)

    def _run(self) -> None:
        log.thread.serve_this_thread()
        while True:
            with self._passes:
                self._woken.clear()
                self._begun += 1
            if self.stopping.is_set():
                return
            delay = self._pass()
            with self._passes:
                self._ended += 1
                self._passes.notify_all()
            if self.error:
                self.stopping.wait(RETRY_SECONDS)
            elif delay > 0:
                self._woken.wait(delay)

    def _pass(self) -> float:
        try:
            delay = self._step()
        except BaseException as error:
            if isinstance(error, DatabaseError) and self.stopping.is_set():
                return 0  # It will not keep trying, and whoever stopped it may since have stopped the database too.
            if not self.error or time.monotonic() - self._reported_at > REPORT_SECONDS:
                self._reported_at = time.monotonic()
                log.routine_failed(self.name, error)
            self.error, self.failures = error, self.failures + 1
            return 0
        if self.error:
            log.routine_recovered(self.name)
        self.error, self.failures, self.passed_at = None, 0, time.monotonic()
        return delay
