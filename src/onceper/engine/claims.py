"""Which lanes a worker should claim from, and when it should look for more."""

import math
from collections.abc import Mapping

from onceper.engine.handler import Handler
from onceper.engine.runtime import Runtime
from onceper.engine.slots import Slots
from onceper.store.database import NOTIFY_GAP
from onceper.store.rows import EVERYTHING, Claim, Lane, Row

BUSY_POLL = 0.04
IDLE_POLL = 0.32


class Claims:
    """Used by the worker's thread, except where a method says otherwise."""

    def __init__(self, runtime: Runtime, handlers: Mapping[str, Handler], concurrency: int) -> None:
        self.slots = Slots(concurrency)
        lanes = (Lane(h.name, v, suspect) for h in handlers.values() for v in h.versions for suspect in (False, True))
        self.lanes = {str(lane): lane for lane in lanes}
        self._handlers = handlers
        self._runtime = runtime
        self._due: dict[Lane, float] = {}  # when each lane that we know of has work
        self._not_before: dict[str, float] = {}  # of the names that have a rate
        # A lane is announced only so often, so after each announcement we look at it once more.
        self._second_looks: dict[str, float] = {}
        self._poll = BUSY_POLL
        self._surveyed_at = -math.inf
        self._survey_took = 0.0
        # A claim skips what lies further back than these. A job that appears there is left to the next survey.
        self._oldest: dict[Lane, float] = {}
        self._just_before_survey = -math.inf

    def survey_soon(self) -> None:
        """From any thread."""
        self._surveyed_at = -math.inf

    def announced(self, lane: str, now: float) -> None:
        """Someone has queued a job in this lane, or in any if it is empty."""
        self._poll = BUSY_POLL
        self.expect(lane, now)
        self._second_looks[lane] = self._runtime.clock.monotonic() + NOTIFY_GAP

    def expect(self, lane: str, at: float) -> None:
        if known := self.lanes.get(lane):
            self._due[known] = min(at, self._due.get(known, at))
            if at:
                self._oldest[known] = min(at, self._oldest.get(known, at))

    def plan(self, now: float) -> list[Claim]:
        moment = self._runtime.clock.monotonic()
        for lane in [lane for lane, at in self._second_looks.items() if at <= moment]:
            del self._second_looks[lane]
            self.expect(lane, now)
        if moment >= self._next_survey:
            self._survey(now)
        ready = self.ready(now)
        shares = self.slots.share([lane for lane in ready if not self._handlers[lane.name].is_cron])
        # A cron takes no slot, and so never waits behind a backlog.
        shares |= {lane: 1 for lane in ready if self._handlers[lane.name].is_cron}
        return [self._claim(lane, count, now) for lane, count in shares.items()]

    def ready(self, now: float) -> list[Lane]:
        return [lane for lane, at in self._due.items() if at <= now and self._not_before.get(lane.name, 0) <= now]

    def is_limited(self, claim: Claim) -> bool:
        return bool(self._handlers[claim.lane.name].limits)

    def claim_within_limits(self, claim: Claim, worker: str, now: float) -> list[Row]:
        name, limits = claim.lane.name, self._handlers[claim.lane.name].limits

        def room(running: int, stored: float) -> int:
            return limits.room(claim.limit, running, stored, now)

        def spend(started: int, stored: float) -> float:
            stored = limits.after(started, stored, now)
            if limits.spacing:
                self._not_before[name] = round(limits.free_from(stored, now), 6)
            return stored

        return self._runtime.store.jobs.claim_in_turn(claim, worker, now, room, spend)

    def got(self, claim: Claim, count: int, now: float) -> None:
        if count:
            self._poll = BUSY_POLL
        if count < claim.limit and self._not_before.get(claim.lane.name, 0) <= now:
            self._due.pop(claim.lane, None)

    def seconds_to_rest(self, now: float) -> float:
        clock = self._runtime.clock
        until_due = math.inf if clock.virtual else self.next_due(now) - clock.time()
        return min(until_due, min([self._next_survey, *self._second_looks.values()]) - clock.monotonic())

    def next_due(self, now: float) -> float:
        """From any thread: the first instant after `now` at which a lane is known to have work."""
        times = (max(at, self._not_before.get(lane.name, 0)) for lane, at in list(self._due.items()))
        return min((at for at in times if at > now), default=math.inf)

    def has_due_jobs(self, now: float) -> bool:
        """From any thread: whether any of our lanes that is not paused has a job that is due."""
        store = self._runtime.store
        paused = {pause.name for pause in store.names.pauses() if pause.activity == "working"}
        due = {self.lanes[lane].name for lane, at in store.jobs.lanes().items() if lane in self.lanes and at <= now}
        return EVERYTHING not in paused and bool(due - paused)

    @property
    def _next_survey(self) -> float:
        """A slow survey is made less often, so that it never takes more than a thirtieth of the time."""
        return self._surveyed_at + max(self._poll, min(30 * self._survey_took, IDLE_POLL))

    def _survey(self, now: float) -> None:
        began = self._surveyed_at = self._runtime.clock.monotonic()
        found = self._runtime.store.jobs.lanes()
        self._due = {self.lanes[lane]: at for lane, at in found.items() if lane in self.lanes}
        self._oldest, self._just_before_survey = dict(self._due), now - 1
        self._poll = min(2 * self._poll, IDLE_POLL)
        self._survey_took = self._runtime.clock.monotonic() - began

    def _claim(self, lane: Lane, count: int, now: float) -> Claim:
        policy = self._handlers[lane.name].policy
        since = min(self._oldest.get(lane, now), self._just_before_survey)
        return Claim(lane, count, policy.terms, policy.timeout, policy.asks, since)
