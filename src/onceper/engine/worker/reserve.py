"""Jobs that a worker has claimed ahead of its free slots, so that many quick runs share one round trip.

After a kill, each of them counts as started. So only jobs that are safe to repeat, and cannot expire, are claimed so.
Deliveries would gain little: each must wait for its mark, and the claim travels with that.
"""

import math
from collections import deque
from collections.abc import Sequence
from operator import attrgetter

from onceper.engine.clock import Clock
from onceper.engine.handler import Handler
from onceper.engine.worker.attempt import Attempt
from onceper.model.job import Lane, Part, Row

MOST = 500
SPAN_SECONDS = 0.01  # A claim asks for what the free slots are expected to get through in this time.
STALE_SECONDS = 0.05  # What has not started by then goes back, for other workers, a pause or a cancel to reach.
WARY_SECONDS = 1  # After a claim that was not worth its cost, nothing is claimed ahead for this long.


def _may_be_claimed_ahead(lane: Lane, handler: Handler) -> bool:
    """Subjects are left out, since those whose jobs went back would lose their turn."""
    is_plain = not (handler.is_cron or handler.limits or handler.expires or lane.suspect)
    return handler.policy.repeats_freely and is_plain and lane.part is Part.PLAIN


class Reserve:
    """Used by the worker's thread alone. It holds jobs of one lane at a time."""

    def __init__(self, clock: Clock) -> None:
        self.rows: deque[Row] = deque()
        self._clock = clock
        self._sample: Attempt | None = None  # one of the latest runs, which stands for the others
        self._sample_began_at = 0.0
        self._timed: tuple[str, float] | None = None  # its lane and its seconds, once it has ended
        self._stale_at = self._wary_until = -math.inf

    def worth_claiming(self, lane: Lane, free: int) -> int:
        """How many jobs to claim beyond so many free slots, when no other lane has any due."""
        if not self._timed or self._clock.virtual or self._clock.monotonic() < self._wary_until:
            return 0
        timed_lane, took = self._timed
        if timed_lane != str(lane) or took <= 0:
            return 0
        wanted = min(int(free * SPAN_SECONDS / took), MOST)
        return max(0, wanted - free)

    def began(self, lane: Lane, attempt: Attempt) -> None:
        """Only a lane whose run has been timed is claimed ahead."""
        self._sample = self._timed = None
        if _may_be_claimed_ahead(lane, attempt.handler):
            self._sample, self._sample_began_at = attempt, self._clock.time()

    def note_ends(self) -> None:
        """The sample is let go once it has ended, since its error may hold the handler's locals."""
        if (sample := self._sample) and sample.result:
            self._sample, self._timed = None, (sample.claimed.lane, sample.ended_at - self._sample_began_at)

    def keep(self, rows: Sequence[Row], asked_for: int) -> None:
        self.rows.extend(sorted(rows, key=attrgetter("run_at", "id")))
        self._stale_at = self._clock.monotonic() + STALE_SECONDS
        if len(rows) < asked_for / 2:
            self._wary_until = self._clock.monotonic() + WARY_SECONDS

    @property
    def fresh_for(self) -> float:
        return self._stale_at - self._clock.monotonic()

    def take(self, count: int) -> list[Row]:
        return [self.rows.popleft() for _ in range(min(count, len(self.rows)))]

    def give_up(self) -> list[Row]:
        self._wary_until = self._clock.monotonic() + WARY_SECONDS
        return [row._replace(started_at=None) for row in self.take(len(self.rows))]
