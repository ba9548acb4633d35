"""How a worker shares its slots among the names that have due work."""

import heapq
import time
from collections import Counter
from collections.abc import Sequence

from onceper.store.rows import Lane

SPARE = 4  # slots beyond the worker's concurrency, for names with nothing running
SUSPECT_SECONDS = 2  # for this long after a suspect has started, one of another name waits too


class Slots:
    def __init__(self, size: int) -> None:
        self.size = size
        self.running: Counter[str] = Counter()
        self.busy = 0
        self._suspects: dict[str, float] = {}  # when each name's running one started
        self._turn = 0
        self._served: dict[Lane, int] = {}

    def take(self, lane: Lane, count: int) -> None:
        self.running[lane.name] += count
        self.busy += count
        if lane.suspect and count > 0:
            self._suspects[lane.name] = time.monotonic()
        elif lane.suspect and count < 0:
            self._suspects.pop(lane.name, None)

    def share(self, lanes: Sequence[Lane]) -> dict[Lane, int]:
        """How many jobs to claim from each lane. The next slot always goes to the name with the fewest running."""
        lanes = [*(lane for lane in lanes if not lane.suspect), *self._next_suspect(lanes)]
        free = self.size - self.busy
        if len(lanes) == 1 and free > 0 and not lanes[0].suspect:
            return {lanes[0]: free}

        queue = [(self.running[lane.name], self._served.get(lane, 0), lane) for lane in lanes]
        heapq.heapify(queue)
        shares: Counter[Lane] = Counter()
        names: Counter[str] = Counter()
        while queue and free > -SPARE:
            seen, _, lane = heapq.heappop(queue)
            running = self.running[lane.name] + names[lane.name]
            if free <= 0 and running:
                continue
            if seen == running:
                shares[lane] += 1
                names[lane.name] += 1
                free -= 1
                self._turn += 1
                self._served[lane] = self._turn
                if lane.suspect:
                    continue
            heapq.heappush(queue, (self.running[lane.name] + names[lane.name], self._served.get(lane, 0), lane))
        return shares

    def _next_suspect(self, lanes: Sequence[Lane]) -> list[Lane]:
        """A suspect may be what kills its workers, so it must not take another suspect with it.

        Those of one name run one at a time. Most kill at once, so a long one need not hold up the other names.
        """
        if any(time.monotonic() < started + SUSPECT_SECONDS for started in self._suspects.values()):
            return []
        waiting = [lane for lane in lanes if lane.suspect and lane.name not in self._suspects]
        return sorted(waiting, key=lambda lane: self._served.get(lane, 0))[:1]
