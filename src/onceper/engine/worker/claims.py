"""Which lanes a worker should claim from, and when it should look for more."""

import math
from collections.abc import Mapping, Sequence

from onceper.engine.handler import Handler
from onceper.engine.pace import Pace
from onceper.engine.runtime import Runtime
from onceper.engine.worker.reserve import Reserve
from onceper.engine.worker.slots import Slots
from onceper.engine.worker.turns import Turns
from onceper.model.job import HELD, Lane, Part, Row
from onceper.model.pauses import EVERYTHING
from onceper.store.claims import Claim
from onceper.store.database import NOTIFY_GAP

BUSY_POLL = 0.04
IDLE_POLL = 0.32
COME_DUE_A_ROUND = 1000
COMMIT_SECONDS = 1  # how long after its time a job is expected to become visible, at most


class Claims:
    """Used by the worker's thread, except where a method says otherwise."""

    def __init__(self, runtime: Runtime, handlers: Mapping[str, Handler], concurrency: int) -> None:
        self.slots = Slots(concurrency)
        self.reserve = Reserve(runtime.clock)
        self.waiting_for_origins: set[Lane] = set()
        self._handlers = handlers
        self._runtime = runtime
        self._due: dict[Lane, float] = {}  # when each lane that we know of has work
        self._turns: dict[Lane, Turns] = {}
        self._not_before: dict[str, float] = {}  # of the names that have a rate
        self._full: set[str] = set()  # the names that were at their concurrency, or locked by another worker
        # A lane is announced only so often, so after each announcement we look at it once more.
        self._second_looks: dict[str, float] = {}
        self._has_found_origins = False
        self._poll = BUSY_POLL
        self._surveyed_at = -math.inf
        self._pace = Pace(runtime.clock.monotonic)
        # A claim skips what lies further back than these. A job that appears there is left to the next survey.
        self._oldest: dict[Lane, float] = {}

    def own(self, text: str) -> Lane | None:
        """From any thread: the lane, if this worker runs its jobs."""
        try:
            lane = Lane.parse(text)
        except ValueError:
            return None
        handler = self._handlers.get(lane.name)
        return lane if handler and lane.version in handler.versions else None

    def survey_soon(self) -> None:
        """From any thread."""
        self._surveyed_at = -math.inf

    def announced(self, lane: str, now: float) -> None:
        """Someone has queued a job in this lane, or in any if it is empty."""
        if self._poll >= IDLE_POLL:  # The job may be from a long transaction, and so older than a claim looks.
            self.survey_soon()
        self._poll = BUSY_POLL
        self.expect(lane, now)
        self._second_looks[lane] = self._runtime.clock.monotonic() + NOTIFY_GAP

    def expect(self, text: str, at: float) -> None:
        if not (lane := self.own(text)) or lane.part in HELD:
            return
        if lane.part is Part.BUSY:
            self.waiting_for_origins.add(lane)
            return
        self._due[lane] = min(at, self._due.get(lane, at))
        self._oldest[lane] = min(at, self._oldest.get(lane, at), self._runtime.clock.time() - COMMIT_SECONDS)
        if (turns := self._turns.get(lane)) and turns.rotation.is_whole:
            turns.rotation.forget()

    def run_ended(self, row: Row, now: float) -> None:
        """The job no longer counts against its name's limits, once its outcome is written."""
        self._full.discard(row.name)
        if row.subject is not None and (lane := self.own(row.lane)):
            self.expect(str(lane.beside(Part.TURNS)), now)

    def plan(self, now: float, room_to_send: int) -> list[Claim]:
        moment, self._has_found_origins = self._runtime.clock.monotonic(), False
        for text in [text for text, at in self._second_looks.items() if at <= moment]:
            del self._second_looks[text]
            self.expect(text, now)
        if moment >= self._next_survey:
            self._survey()
        for lane in [lane for lane, at in self._due.items() if at <= now and lane.part is Part.LATER]:
            self._bring_due_jobs_in(lane, now)
        ready = _highest(self.ready(now))
        shares = self.slots.share([lane for lane in ready if not self._handlers[lane.name].is_cron])
        # A cron takes no slot, and so never waits behind a backlog.
        shares |= {lane: 1 for lane in ready if self._handlers[lane.name].is_cron}
        claims = []
        for lane, count in shares.items():
            handler = self._handlers[lane.name]
            if handler.policy.delivers:
                count = min(count, room_to_send)
                room_to_send -= count
            if count > 0:
                claims.append(self._claim(lane, count, now))
            if len(ready) == 1 and (more := self.reserve.worth_claiming(lane, count)):
                claims.append(self._claim(lane, more, now)._replace(is_ahead=True))
        return claims

    def ready(self, now: float) -> list[Lane]:
        return [
            lane
            for lane, at in self._due.items()
            if at <= now and self._not_before.get(lane.name, 0) <= now and lane.name not in self._full
        ]

    def has_news(self, now: float) -> bool:
        """Whether the last plan found jobs that are not ready to be claimed, but that the next round can make so."""
        return self._has_found_origins or any(lane.part is Part.LATER for lane in self.ready(now))

    def is_limited(self, claim: Claim) -> bool:
        return bool(self._handlers[claim.lane.name].limits)

    def claim_within_limits(self, claim: Claim, worker: str, now: float) -> tuple[Claim, list[Row]]:
        """Returns the claim as the limits left it, and its jobs."""
        name, claims = claim.lane.name, self._runtime.store.jobs.claims
        limit, turns = self._handlers[name].limits.of_name, self._turns.get(claim.lane)
        with claims.lock(name) as locked:
            if not locked:
                self._full.add(name)
                return claim._replace(limit=0), []
            running = locked.running().total() if limit.concurrency else 0
            claim = claim._replace(limit=limit.room(claim.limit, running, locked.next_at, now))
            if turns:
                claim = turns.choose(claim, now, locked)
            statements = claims.statements(claim, worker, now) if claim.limit else []
            rows = claims.guessed(statements, [locked.session(*statement) for statement in statements])
            rates = turns.rates_after(rows, now) if turns else {}
            if limit.spacing:
                rates[None] = limit.after(len(rows), locked.next_at, now)
                self._not_before[name] = round(limit.free_from(rates[None], now), 6)
            locked.store_next_at(rates if rows else {})
        if limit.concurrency and running + len(rows) >= limit.concurrency:
            self._full.add(name)
        return claim, claims.completed(rows)

    def got(self, claim: Claim, rows: Sequence[Row]) -> None:
        if rows:
            self._poll = BUSY_POLL
            self._oldest[claim.lane] = min(self._runtime.clock.time() - COMMIT_SECONDS, *(row.run_at for row in rows))
        if not claim.limit:  # a limit of its name's held it back, which says nothing about the lane
            return
        turns = self._turns.get(claim.lane)
        if turns and not turns.got(claim, rows):
            self._due[claim.lane], turns.blocked_until = turns.blocked_until, math.inf
        elif not turns and len(rows) < claim.limit:
            self._due.pop(claim.lane, None)

    def seconds_to_rest(self, now: float) -> float:
        clock = self._runtime.clock
        until_due = math.inf if clock.virtual else self.next_due(now) - clock.time()
        return min(until_due, min([self._next_survey, *self._second_looks.values()]) - clock.monotonic())

    def next_due(self, now: float) -> float:
        """From any thread: the first instant after `now` at which a lane is known to have work."""
        times = [max(at, self._not_before.get(lane.name, 0)) for lane, at in list(self._due.items())]
        return min((at for at in times if at > now), default=math.inf)

    def has_due_jobs(self, now: float) -> bool:
        """From any thread: whether we have a job that is due, and that only a limit or a lack of room holds back."""
        store = self._runtime.store
        paused = {pause.name for pause in store.names.pauses() if pause.activity == "working"}
        lanes = [self.own(text) for text, at in store.jobs.lanes().items() if at <= now]
        due = {lane.name for lane in lanes if lane and lane.part not in HELD}
        return EVERYTHING not in paused and bool(due - paused)

    @property
    def _next_survey(self) -> float:
        return self._surveyed_at + max(self._poll, self._pace.rest)

    def _survey(self) -> None:
        self._surveyed_at = self._runtime.clock.monotonic()
        with self._pace.timing():
            found = self._runtime.store.jobs.lanes()
        known, self.waiting_for_origins = self.waiting_for_origins, set()
        self._due, self._oldest, self._full = {}, {}, set()
        for text, at in found.items():
            self.expect(text, at)
        self._has_found_origins = not self.waiting_for_origins <= known
        self._poll = min(2 * self._poll, IDLE_POLL)

    def _bring_due_jobs_in(self, lane: Lane, now: float) -> None:
        moved = self._runtime.store.turns.release_due(lane, now, COME_DUE_A_ROUND)
        for text, at in {job.lane: job.run_at for job in sorted(moved, key=lambda job: -job.run_at)}.items():
            self.expect(text, at)
        if len(moved) < COME_DUE_A_ROUND:
            self._due[lane] = self._runtime.store.turns.next_release(lane, after=now) or math.inf

    def _claim(self, lane: Lane, count: int, now: float) -> Claim:
        handler = self._handlers[lane.name]
        policy = handler.policy
        # A cron's ticks must run in order, so none may be skipped.
        since = 0 if handler.is_cron else self._oldest.get(lane, now - COMMIT_SECONDS)
        claim = Claim(lane, count, policy.stored, policy.timeout, policy.has_lookup, since)
        if lane.part is not Part.TURNS:
            return claim
        if lane not in self._turns:
            self._turns[lane] = Turns(self._runtime, lane, handler.limits)
        self._turns[lane].look_ahead(count)
        return claim if handler.limits else self._turns[lane].choose(claim, now)


def _highest(lanes: list[Lane]) -> list[Lane]:
    """The lanes to claim from. Of those that differ only in their priority, that is the highest."""
    by_priority = sorted((lane for lane in lanes if lane.part is not Part.LATER), key=lambda lane: lane.priority)
    return list({lane.beside(lane.part): lane for lane in by_priority}.values())
