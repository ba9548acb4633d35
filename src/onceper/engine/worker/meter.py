"""Counts a worker's starts and retries by the minute, for charts. The database itself counts the jobs that end."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from onceper.engine.runtime import Runtime
from onceper.model.job import Row
from onceper.store.minutes import Minute

FLUSH_SECONDS = 3


class Meter:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._minutes: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._flush_at = runtime.clock.monotonic() + FLUSH_SECONDS

    def started(self, rows: Sequence[Row], now: float) -> None:
        if rows:
            minute = self._minutes[int(now // 60)]
            minute["started"] += len(rows)
            due = [row.run_at if row.run_at > row.created_at else row.created_at for row in rows]
            minute["waited_ms"] += max(0, int(1000 * (now * len(due) - sum(due))))

    def retried(self, now: float) -> None:
        self._minutes[int(now // 60)]["retried"] += 1
        self._flush_at = 0  # starts only make an average, but this is shown as a count

    def flush(self, *, now: bool = False) -> None:
        if self._minutes and (now or self._runtime.clock.monotonic() > self._flush_at):
            minutes, self._minutes = self._minutes, defaultdict(Counter)
            self._flush_at = self._runtime.clock.monotonic() + FLUSH_SECONDS
            self._runtime.store.minutes.add([Minute(minute, **counts) for minute, counts in sorted(minutes.items())])
