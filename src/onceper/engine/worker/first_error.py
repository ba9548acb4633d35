"""The first thing that went wrong in a worker's runs, kept until a test asks for it."""

import time
from typing import NamedTuple

from onceper.errors import JobFailed, OnceperError, Retry
from onceper.model.job import Row, State
from onceper.model.outcome import Result
from onceper.model.records import record

KEPT_SECONDS = 30


class _Kept(NamedTuple):
    error: BaseException
    words: str | None  # None once the error holds nothing of the handler's
    at: float


class FirstError:
    """A job may fail before the test has begun to wait, so the worker cannot know whether anyone will ask."""

    def __init__(self) -> None:
        self._kept: list[_Kept] = []  # It has one item at most, and lets two threads take that without a lock.

    def offer(self, stored: Row, result: Result) -> None:
        if self._kept:
            return
        if result.error is not None and not isinstance(result.error, Retry):
            self._kept.append(_Kept(result.error, f"{stored.key} raised {result.detail}", time.monotonic()))
        elif stored.state in (State.FAILED, State.UNKNOWN):
            self._kept.append(_Kept(JobFailed(record(stored)), None, 0))

    def take(self) -> BaseException | None:
        try:
            return self._kept.pop().error
        except IndexError:
            return None

    def tidy(self) -> None:
        """Outside a test nobody takes it, and its traceback must not keep the handler's files and connections open."""
        for kept in self._kept[:1]:
            if kept.words and time.monotonic() > kept.at + KEPT_SECONDS and self.take() is not None:
                self._kept.append(_Kept(OnceperError(kept.words), None, 0))
