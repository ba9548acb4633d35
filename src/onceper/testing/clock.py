"""A clock that moves only when the test moves it."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from onceper.engine import clock
from onceper.errors import InvalidInput
from onceper.schedule import Duration, seconds
from onceper.support.instants import to_datetime

Instant = datetime | str


def instant(when: Instant) -> float:
    moment = datetime.fromisoformat(when) if isinstance(when, str) else when
    if moment.utcoffset() is None:
        raise InvalidInput(f"{when} is a naive datetime: give it a time zone, as in 2026-10-19T08:00+02:00")
    return moment.timestamp()


class Clock(clock.Clock):
    """Pass it as `App(clock=...)`. Several apps may share one. Instants are aware datetimes, or ISO 8601 text."""

    virtual = True

    def __init__(self, start: Instant | None = None) -> None:
        super().__init__()
        self._time = instant(start or datetime.now(UTC).replace(microsecond=0))
        self._skipped = 0.0

    def time(self) -> float:
        return self._time

    def steady_for(self) -> float:
        """When the test moves it, that time has passed."""
        return float("inf")

    def elapsed(self) -> float:
        """Real time counts too, so that a handler that hangs still times out."""
        return time.monotonic() + self._skipped

    def copy_time(self, now: float) -> None:
        self._time = now

    def follow(self, server_time: Callable[[], float | None], max_age: float = 0) -> None:
        pass

    def advance(self, duration: Duration) -> None:
        """Jump forward and fire what is then due, as after a sleep. `run_until` stops at each tick on the way."""
        self.move(round(self._time + seconds(duration), 6))

    def set(self, when: Instant) -> None:
        """Jump forward or back, and fire what is then due."""
        self.move(instant(when))

    def move(self, to: float) -> None:
        self.before_use()
        self._skipped += max(0, to - self._time)
        self._time = to
        for sleeper in list(self.sleepers):
            sleeper.clock_moved()

    def next(self) -> datetime | None:
        """The earliest tick that a scheduler is waiting on."""
        return min(map(to_datetime, self._ticks()), default=None)

    def wait_timers(self, count: int, timeout: Duration = 10) -> None:
        """Wait until schedulers are waiting on this many ticks, one for each cron or fan-out."""
        give_up = time.monotonic() + seconds(timeout)
        while len(ticks := self._ticks()) < count:
            if time.monotonic() > give_up:
                raise TimeoutError(f"{len(ticks)} timers are set, not {count}: has the app been started?")
            time.sleep(0.005)

    def _ticks(self) -> list[float]:
        self.before_use()
        return [tick for sleeper in list(self.sleepers) for tick in sleeper.ticks()]
