"""Counts a worker's runs by the minute, for charts. A worker that dies loses its last few seconds of counts."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from onceper.engine.runtime import Runtime
from onceper.store.rows import Minute, Row, State

FLUSH_SECONDS = 3
KEPT_MINUTES = 7 * 24 * 60

_COLUMNS: dict[str, str] = {
    State.DONE: "done",
    State.QUEUED: "retried",
    State.FAILED: "failed",
    State.UNKNOWN: "failed",
}


class Meter:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._minutes: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._flushed_at = runtime.clock.monotonic()

    def started(self, rows: Sequence[Row], now: float) -> None:
        if rows:
            minute = self._minutes[int(now // 60)]
            minute["started"] += len(rows)
            due = [row.run_at if row.run_at > row.created_at else row.created_at for row in rows]
            minute["waited_ms"] += max(0, int(1000 * (now * len(due) - sum(due))))

    def ended(self, state: str, now: float, count: int = 1) -> None:
        if count and state in _COLUMNS:
            self._minutes[int(now // 60)][_COLUMNS[state]] += count

    def flush(self, *, now: bool = False) -> None:
        if self._minutes and (now or self._runtime.clock.monotonic() > self._flushed_at + FLUSH_SECONDS):
            minutes, self._minutes, self._flushed_at = (
                self._minutes,
                defaultdict(Counter),
                self._runtime.clock.monotonic(),
            )
            rows = [Minute(minute, **counts) for minute, counts in sorted(minutes.items())]
            self._runtime.store.minutes.add(rows, rows[-1].minute - KEPT_MINUTES)
