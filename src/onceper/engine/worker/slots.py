"""How a worker shares its slots among the names that have due work.

A suspect is a job whose workers have died under it, so that it may be what kills them. Suspects have their own lanes.
"""

import heapq
import time
from collections import Counter
from collections.abc import Sequence

from onceper.model.job import Lane

SPARE = 4  # slots beyond the worker's concurrency, for names with nothing running
SUSPECT_SECONDS = 2  # For this long after a suspect has started, those of other names wait too.


class Slots:
    def __init__(self, size: int) -> None:
        self.size = size
        self.running: Counter[str] = Counter()
        self.busy = 0
        self._written_off = 0
        self._suspects: dict[str, float] = {}  # when each name's running suspect started
        self._turn = 0  # counts the slots that were shared out
        self._last_turn: dict[Lane, int] = {}

    def take(self, lane: Lane, count: int) -> None:
        """Note that runs have started or, with a negative count, ended."""
        self.running[lane.name] += count
        self.busy += count
        if lane.suspect and count > 0:
            self._suspects[lane.name] = time.monotonic()
        elif lane.suspect and count < 0:
            self._suspects.pop(lane.name, None)

    def write_off(self, count: int) -> None:
        """Note that runs which were cut off go on or, with a negative count, that they have ended after all.

        They count against their own name alone. So other names get their slots, and the threads stay bounded.
        """
        self.busy -= count
        self._written_off += count

    def share(self, lanes: Sequence[Lane]) -> dict[Lane, int]:
        """How many jobs to claim from each lane. The next slot always goes to the name with the fewest running."""
        lanes = [*(lane for lane in lanes if not lane.suspect), *self._next_suspect(lanes)]
        free = self.size - self.busy
        if len(lanes) == 1 and free > 0 and not lanes[0].suspect and not self._written_off:
            return {lanes[0]: free}

        # Among equals, the lane that has waited longest for a slot goes first.
        queue = [(self.running[lane.name], self._last_turn.get(lane, 0), lane) for lane in lanes]
        heapq.heapify(queue)
        shares: Counter[Lane] = Counter()
        given: Counter[str] = Counter()
        while queue and free > -SPARE:
            running_when_queued, _, lane = heapq.heappop(queue)
            running = self.running[lane.name] + given[lane.name]
            if free <= 0 and running:  # Only spare slots are left.
                continue
            if running >= self.size:  # Some of its runs have been written off.
                continue
            # The counts differ if another lane of this name got a slot meanwhile. This one then queues again.
            if running_when_queued == running:
                shares[lane] += 1
                given[lane.name] += 1
                running += 1
                free -= 1
                self._turn += 1
                self._last_turn[lane] = self._turn
                if lane.suspect:
                    continue
            heapq.heappush(queue, (running, self._last_turn.get(lane, 0), lane))
        return shares

    def _next_suspect(self, lanes: Sequence[Lane]) -> list[Lane]:
        """The one lane of suspects that may start a job now, if any: a suspect must not take another down with it.

        Those of one name run one at a time. Most that kill do so at once, so a long run need not hold up other names.
        """
        if any(time.monotonic() < started + SUSPECT_SECONDS for started in self._suspects.values()):
            return []
        waiting = [lane for lane in lanes if lane.suspect and lane.name not in self._suspects]
        return sorted(waiting, key=lambda lane: self._last_turn.get(lane, 0))[:1]
