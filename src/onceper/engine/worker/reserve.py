"""Jobs that a worker has claimed ahead of its free slots, so that many quick runs share one round trip.

Only jobs that are safe to repeat are claimed so. A kill would put any other in doubt although it had never started.
"""

import math
from collections import Counter, deque
from collections.abc import Sequence

from onceper.engine.clock import Clock
from onceper.engine.handler import Handler
from onceper.engine.worker.attempt import Attempt
from onceper.model.job import Lane, Row
from onceper.store.turns import rank

MOST = 500
SPAN_SECONDS = 0.01  # A claim asks for what the free slots are expected to get through in this time.
STALE_SECONDS = 0.05  # What has not started by then goes back, for other workers, a pause or a cancel to reach.
WARY_SECONDS = 1  # After that, nothing is claimed ahead for this long.


class Reserve:
    """Used by the worker's thread alone. It holds jobs of one lane at a time."""

    def __init__(self, clock: Clock) -> None:
        self.rows: deque[Row] = deque()
        self._clock = clock
        self._sample: Attempt | None = None  # one of the latest runs, which stands for the others
        self._sample_began_at = 0.0
        self._stale_at = self._wary_until = -math.inf

    def worth_claiming(self, lane: Lane, handler: Handler, free: int) -> int:
        """How many jobs to claim beyond so many free slots, when no other lane has any due."""
        sample, clock = self._sample, self._clock
        if not handler.policy.repeats_freely or handler.limits or handler.is_cron or lane.suspect:
            return 0
        if not (sample and sample.result and sample.claimed.lane == str(lane)):
            return 0
        took = sample.ended_at - self._sample_began_at
        if took <= 0 or clock.virtual or clock.monotonic() < self._wary_until:
            return 0
        return max(0, min(int(free * SPAN_SECONDS / took), MOST) - free)

    def began(self, attempt: Attempt) -> None:
        self._sample, self._sample_began_at = attempt, self._clock.time()

    def keep(self, rows: Sequence[Row]) -> None:
        """In the order in which claims for single slots would have taken them."""
        jobs_of_subject = Counter[str | None]()

        def turn(row: Row) -> int:
            jobs_of_subject[row.subject] += 1
            return jobs_of_subject[row.subject]

        by_rank = sorted(rows, key=lambda row: (rank(row), row.id))
        self.rows.extend(sorted(by_rank, key=turn) if rows[0].subject is not None else by_rank)
        self._stale_at = self._clock.monotonic() + STALE_SECONDS

    @property
    def fresh_for(self) -> float:
        return self._stale_at - self._clock.monotonic()

    def take(self, count: int) -> list[Row]:
        return [self.rows.popleft() for _ in range(min(count, len(self.rows)))]

    def give_up(self) -> list[Row]:
        self._wary_until = self._clock.monotonic() + WARY_SECONDS
        return self.take(len(self.rows))
