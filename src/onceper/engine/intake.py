"""Which lanes a worker should claim from, and when it should look for more."""

import math
import time
from collections import deque
from collections.abc import Mapping

from onceper.engine.handler import Handler
from onceper.engine.runtime import Runtime
from onceper.engine.slots import Slots
from onceper.store.database import NOTIFY_GAP
from onceper.store.rows import Claim, Lane, Row

BUSY_POLL = 0.04
IDLE_POLL = 0.32
BURST_SECONDS = 0.05  # how much unused rate a name may catch up on


class Intake:
    def __init__(self, runtime: Runtime, handlers: Mapping[str, Handler], concurrency: int) -> None:
        self.slots = Slots(concurrency)
        self.handlers = handlers
        self._runtime = runtime
        lanes = (Lane(h.name, v, suspect) for h in handlers.values() for v in h.versions for suspect in (False, True))
        self.lanes = {str(lane): lane for lane in lanes}
        self._due: dict[Lane, float] = {}  # when each lane that we know of has work
        self._not_before: dict[str, float] = {}  # of the names that have a rate
        self._hints: deque[str] = deque()
        self._echoes: dict[str, float] = {}  # when to look again at a lane whose next hint may have been held back
        self._poll = BUSY_POLL
        self._surveyed_at = self._recent = -math.inf
        self._survey_took = 0.0
        self._oldest: dict[Lane, float] = {}  # in each lane, at the last survey

    def hint(self, lane: str) -> bool:
        """From any thread: this lane may have new work, or "" for any. Returns whether that concerns us."""
        if (lane and lane not in self.lanes) or lane in list(self._hints):
            return False
        self._hints.append(lane)
        return True

    def look_now(self) -> None:
        self._surveyed_at = -math.inf

    def expect(self, lane: str, at: float) -> None:
        if known := self.lanes.get(lane):
            self._due[known] = min(at, self._due.get(known, at))
            if at:
                self._oldest[known] = min(at, self._oldest.get(known, at))

    def plan(self, now: float) -> list[Claim]:
        while self._hints:
            self._poll = BUSY_POLL
            self.expect(lane := self._hints.popleft(), now)
            self._echoes[lane] = time.monotonic() + NOTIFY_GAP
        for lane in [lane for lane, at in self._echoes.items() if at <= time.monotonic()]:
            del self._echoes[lane]
            self.expect(lane, now)
        if (began := time.monotonic()) >= self._next_survey:
            self._surveyed_at = began
            found = self._runtime.store.jobs.lanes()
            self._due = {self.lanes[lane]: at for lane, at in found.items() if lane in self.lanes}
            self._oldest, self._recent = dict(self._due), now - 1
            self._poll, self._survey_took = min(2 * self._poll, IDLE_POLL), time.monotonic() - began
        ready = self.ready(now)
        shares = self.slots.share([lane for lane in ready if not self.handlers[lane.name].is_cron])
        # A cron takes no slot, and so never waits behind a backlog.
        shares |= {lane: 1 for lane in ready if self.handlers[lane.name].is_cron and lane not in shares}
        policies = {lane: self.handlers[lane.name].policy for lane in shares}
        # A job that has appeared further back than the last survey saw is left to the next.
        since = {lane: min(self._oldest.get(lane, now), self._recent) for lane in shares}
        since |= {lane: 0.0 for lane in shares if self.handlers[lane.name].is_cron}  # its ticks must run in order
        return [Claim(lane, shares[lane], p.terms, p.timeout, p.asks, since[lane]) for lane, p in policies.items()]

    @property
    def _next_survey(self) -> float:
        return self._surveyed_at + max(self._poll, min(30 * self._survey_took, IDLE_POLL))

    def ready(self, now: float) -> list[Lane]:
        return [lane for lane, at in self._due.items() if at <= now and self._not_before.get(lane.name, 0) <= now]

    def is_limited(self, claim: Claim) -> bool:
        handler = self.handlers[claim.lane.name]
        return bool(handler.concurrency or handler.spacing)

    def claim_limited(self, claim: Claim, worker: str, now: float) -> list[Row]:
        """Claim under limits that hold across replicas. The stored instant is when the rate next allows a start."""
        handler = self.handlers[claim.lane.name]
        spacing = handler.spacing or 0

        def free_from(stored: float) -> float:
            # Further ahead than one start can put it, the clock has gone back.
            return max(stored, now - BURST_SECONDS) if stored <= now + spacing + 1 else now

        def room(running: int, stored: float) -> int:
            by_rate = math.floor((now - free_from(stored)) / spacing + 1e-3) + 1 if spacing else claim.limit
            return min(by_rate, handler.concurrency - running) if handler.concurrency else by_rate

        def spend(count: int, stored: float) -> float:
            if spacing:
                stored = free_from(stored) + count * spacing if count else stored
                self._not_before[handler.name] = round(free_from(stored), 6)
            return stored

        return self._runtime.store.jobs.claim_in_turn(claim, worker, now, room, spend)

    def got(self, claim: Claim, count: int, now: float) -> None:
        if count:
            self._poll = BUSY_POLL
        if count < claim.limit and self._not_before.get(claim.lane.name, 0) <= now:
            self._due.pop(claim.lane, None)

    def next_due(self, now: float) -> float:
        """The first instant after `now` at which a lane is known to have work."""
        times = (max(at, self._not_before.get(lane.name, 0)) for lane, at in list(self._due.items()))
        return min((at for at in times if at > now), default=math.inf)

    def pause(self, now: float) -> float:
        """How long the worker may rest."""
        wait = math.inf if self._runtime.clock.virtual else self.next_due(now) - self._runtime.clock.time()
        return min(wait, min([self._next_survey, *self._echoes.values()]) - time.monotonic())
