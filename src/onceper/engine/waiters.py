"""Those in this process who wait for jobs to end. One read serves them all, and a worker's word brings it forward."""

import contextlib
import math
import os
import threading
import time
from concurrent.futures import Future, InvalidStateError
from typing import TYPE_CHECKING

from onceper.engine.routine import Routine
from onceper.model.job import Row
from onceper.model.results import AWAITED
from onceper.store.database import NOTIFY_GAP

if TYPE_CHECKING:
    from onceper.engine.runtime import Runtime

POLL_SECONDS = 0.5  # for the endings that nobody announces, and behind a pooler, where none is heard
LINGER_SECONDS = 30  # The threads and the connection stay this long after the last wait.


def news_of(name: str) -> str:
    """What a worker announces when jobs of this name have ended. No lane is spelled like it."""
    return f"{name}:ended"


class Waiters:
    def __init__(self, runtime: "Runtime") -> None:
        self.process = os.getpid()  # A forked child does not have the threads.
        self._runtime = runtime
        self._waits: dict[Future[Row | None], str] = {}  # the key that each waits for
        self._news: set[str] = set()  # what may concern them
        self._routines: list[Routine] = []  # the one that reads, and the one that listens
        self._heard_at = self._needed_at = -math.inf
        self._lock = threading.Lock()

    def _is_over(self, row: Row | None) -> bool:
        """After `complete_in` a job is done before its handler has returned, and its value may still come."""
        if row and row.result == AWAITED:
            return not self._runtime.store.workers.has_lease(row.worker)
        return not row or row.finished_at is not None

    def add(self, key: str) -> Future[Row | None]:
        """The future gets the job's row once it has ended, or None if it is gone. Cancel it to stop waiting."""
        future: Future[Row | None] = Future()
        with self._lock:
            self._waits[future] = key
            self._news.add(news_of(key.partition(":")[0]))
            if not self._routines:
                self._start()
            self._routines[0].wake()
        return future

    def stop_if_unused(self) -> None:
        with self._lock:
            if self._routines and all(future.done() for future in self._waits):
                self._runtime.listeners.remove(self._hear)
                while self._routines:
                    self._routines.pop().stop()

    def _start(self) -> None:
        def listen() -> float:
            self._runtime.store.database.listen(self._hear, listener.stopping)
            return 0

        listener = Routine("results' listener", listen)
        self._routines = [Routine("results", self._pass), listener]
        self._runtime.listeners.append(self._hear)
        for routine in self._routines:
            routine.start()

    def _hear(self, news: str) -> None:
        if self._waits and (not news or news in self._news):
            self._heard_at = time.monotonic()
            for routine in self._routines[:1]:
                routine.wake()

    def _pass(self) -> float:
        moment = time.monotonic()
        with self._lock:
            self._waits = {future: key for future, key in self._waits.items() if not future.done()}
            waits = dict(self._waits)
        if waits:
            self._needed_at = moment
            self._answer(waits)
        elif moment > self._needed_at + LINGER_SECONDS:
            self.stop_if_unused()
        # A name is announced only so often, so after each announcement there is one more look.
        return NOTIFY_GAP if moment < self._heard_at + NOTIFY_GAP else POLL_SECONDS

    def _answer(self, waits: dict[Future[Row | None], str]) -> None:
        jobs, keys = self._runtime.store.jobs, set(waits.values())
        ended = keys - jobs.going(list(keys))
        rows = jobs.get(list(ended)) if ended else {}
        for future, key in waits.items():
            if key in ended and self._is_over(rows.get(key)):
                with contextlib.suppress(InvalidStateError):  # It was cancelled meanwhile.
                    future.set_result(rows.get(key))
