"""The one source of time."""

import math
import time
from collections.abc import Callable
from datetime import datetime
from typing import Protocol

from onceper.support.instants import to_datetime

RESYNC_SECONDS = 60
LEAP_SECONDS = 0.5  # a forward step that is more than noise


class Sleeper(Protocol):
    """An engine, as a virtual clock sees it."""

    def clock_moved(self) -> None: ...

    def ticks(self) -> list[float]: ...


class Clock:
    """The host's time or, on PostgreSQL, the server's, so that a replica's skew cannot matter."""

    virtual = False

    def __init__(self) -> None:
        self.sleepers: list[Sleeper] = []
        self.before_use: Callable[[], None] = lambda: None  # A sandbox starts its app when a test first waits.
        self._offset: float | None = None  # from the monotonic clock to the server's
        self._lead = time.time() - time.monotonic()  # how far ahead of the monotonic clock it was when last read
        # These three are on the monotonic clock.
        self._synced_at = -math.inf
        self._leapt_at = -math.inf
        self._watched_since = time.monotonic()

    def now(self) -> datetime:
        return to_datetime(self.time())

    def time(self) -> float:
        """Seconds since 1970, to the microsecond."""
        moment = time.monotonic()
        now = time.time() if self._offset is None else moment + self._offset
        if now - moment > self._lead + LEAP_SECONDS:
            self._leapt_at = moment
        self._lead = now - moment
        return now * 1e6 // 1 / 1e6

    def leapt_within(self, seconds: float) -> bool:
        """Whether it stepped forward in the last so many seconds, which may have cut a wait short."""
        return time.monotonic() < self._leapt_at + seconds

    def steady_for(self) -> float:
        """For how long it is known not to have stepped forward. What it did before this process began is unknown."""
        self.time()  # A step is noticed only when the time is read.
        return time.monotonic() - max(self._leapt_at, self._watched_since)

    def monotonic(self) -> float:
        """Real seconds on a scale that never steps, for leases, deadlines and polling."""
        return time.monotonic()

    def elapsed(self) -> float:
        """The scale for handlers' timeouts: monotonic seconds, to which a test's clock adds those that it skips."""
        return self.monotonic()

    def copy_time(self, now: float) -> None:
        """In a child process, where a test's clock would otherwise stand where it was at the fork."""

    def follow(self, server_time: Callable[[], float | None], max_age: float = RESYNC_SECONDS) -> None:
        """Set this clock by the database server's, unless that was done within `max_age` seconds."""
        asked = time.monotonic()
        if asked - self._synced_at < max_age:
            return
        server = server_time()
        self._synced_at = answered = time.monotonic()
        if server is None:
            return
        # The server read its clock between our question and its answer, which bounds the true offset. Ours moves only
        # as far as it must to lie within those bounds, so a slow answer cannot disturb it.
        earliest, latest = server - answered, server - asked
        if self._offset is None:
            self._offset = self._lead = earliest
            self._watched_since = answered
        self._offset = min(max(self._offset, earliest), latest)
