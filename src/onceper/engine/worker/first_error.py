"""The first thing that went wrong in a worker's runs, kept until a test asks for it."""

import math
import time
import traceback

from onceper.errors import JobFailed, Retry
from onceper.model.job import Row, State
from onceper.model.outcome import Result
from onceper.model.records import record

LOCALS_SECONDS = 10


class FirstError:
    """A job may fail before the test has begun to wait, so the worker cannot know whether anyone will ask."""

    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._tidy_at = math.inf

    def offer(self, stored: Row, result: Result) -> None:
        if self._error is not None:
            return
        if result.error is not None and not isinstance(result.error, Retry):
            self._error, self._tidy_at = result.error, time.monotonic() + LOCALS_SECONDS
        elif stored.state in (State.FAILED, State.UNKNOWN):
            self._error = JobFailed(record(stored))

    def take(self) -> BaseException | None:
        error, self._error = self._error, None
        return error

    def tidy(self) -> None:
        """Outside a test nobody takes it, and its frames must not keep the handler's files and connections open."""
        if time.monotonic() < self._tidy_at:
            return
        self._tidy_at = math.inf
        waiting, seen = [self._error], set()
        while waiting:
            if (error := waiting.pop()) is not None and id(error) not in seen:
                seen.add(id(error))
                traceback.clear_frames(error.__traceback__)
                waiting += [error.__cause__, error.__context__]
                waiting += error.exceptions if isinstance(error, BaseExceptionGroup) else []
