"""Those in this process who wait for jobs to end. One read serves them all, and a worker's word brings it forward."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onceper.engine.routine import Routine
from onceper.model.job import Row
from onceper.store.database import NOTIFY_GAP

if TYPE_CHECKING:
    from onceper.engine.runtime import Runtime

POLL_SECONDS = 0.5  # for the endings that nobody announces, and behind a pooler, where none is heard
LINGER_SECONDS = 30  # The threads and the connection stay this long after the last wait.
LATE_VALUE_SECONDS = 5


def news_of(name: str) -> str:
    """What a worker announces when jobs of this name have ended. No lane is spelled like it."""
    return f"{name}:ended"


@dataclass
class _Wait:
    key: str
    lacks_value: Callable[[Row], bool]
    patient_until: float = math.inf

    def is_over(self, row: Row | None, moment: float) -> bool:
        """After `complete_in` a job is done before its handler has returned, and so its value comes a little later."""
        if not row or not self.lacks_value(row):
            return not row or row.finished_at is not None
        self.patient_until = min(self.patient_until, moment + LATE_VALUE_SECONDS)
        return moment >= self.patient_until


class Waiters:
    def __init__(self, runtime: "Runtime") -> None:
        self.process = os.getpid()  # A forked child does not have the threads.
        self._runtime = runtime
        self._waits: dict[Future[Row | None], _Wait] = {}
        self._news: set[str] = set()  # what may concern them
        self._routines: list[Routine] = []  # the one that reads, and the one that listens
        self._heard_at = self._needed_at = -math.inf
        self._lock = threading.Lock()

    def add(self, key: str, lacks_value: Callable[[Row], bool]) -> Future[Row | None]:
        """The future gets the job's row once it has ended, or None if it is gone. Cancel it to stop waiting."""
        future: Future[Row | None] = Future()
        with self._lock:
            self._waits[future] = _Wait(key, lacks_value)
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
            self._waits = {future: wait for future, wait in self._waits.items() if not future.done()}
            waits = dict(self._waits)
        if waits:
            self._needed_at = moment
            self._answer(waits, moment)
        elif moment > self._needed_at + LINGER_SECONDS:
            self.stop_if_unused()
        # A name is announced only so often, so after each announcement there is one more look.
        return NOTIFY_GAP if moment < self._heard_at + NOTIFY_GAP else POLL_SECONDS

    def _answer(self, waits: dict[Future[Row | None], _Wait], moment: float) -> None:
        jobs, keys = self._runtime.store.jobs, {wait.key for wait in waits.values()}
        ended = keys - jobs.going(list(keys))
        rows = jobs.get(list(ended)) if ended else {}
        for future, wait in waits.items():
            if wait.key in ended and wait.is_over(rows.get(wait.key), moment):
                with contextlib.suppress(InvalidStateError):  # It was cancelled meanwhile.
                    future.set_result(rows.get(wait.key))
