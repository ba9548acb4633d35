"""The worker's round: record what has ended, mark what is about to be sent, claim more, start it.

Only the worker's thread changes what is here. Other threads send to its inbox, or look at a copy of its runs.
"""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from onceper.engine import executor, outcome, telling
from onceper.engine.attempt import UNSTARTED, Attempt, Report, Workplace
from onceper.engine.claims import Claims
from onceper.engine.handler import Handler
from onceper.engine.lease import Lease
from onceper.engine.loop import Loop
from onceper.engine.meter import Meter
from onceper.engine.middleware import Middleware
from onceper.engine.phase import Phase, Stage
from onceper.engine.recorder import Recorder
from onceper.engine.result import Result
from onceper.engine.runtime import Runtime
from onceper.inject.services import Services
from onceper.store.jobs import NewJobs
from onceper.store.rows import Claim, Row, State
from onceper.threads import Loops, in_thread

AUDIT_SECONDS = 0.5
RETRY_SECONDS = 0.05
MANY_SUCCESSES = 40  # in one round; fewer are not worth a second transaction


class _Inserting(NamedTuple):
    """Another thread is about to insert jobs that are born running here."""


class _Inserted(NamedTuple):
    attempts: list[Attempt]


class _Announced(NamedTuple):
    lane: str


_Message = _Inserting | _Inserted | _Announced


class Worker:
    def __init__(
        self,
        runtime: Runtime,
        services: Services,
        loops: Loops,
        lease: Lease,
        stage: Stage,
        handlers: Mapping[str, Handler],
        claims: Claims,
        middleware: Sequence[Middleware],
    ) -> None:
        self.loop = Loop("worker", self._round)
        self.place = Workplace(runtime, services, loops, Loops("sending"), self._report, self._holds, middleware)
        self.claims = claims
        self.meter = Meter(runtime)
        self.rested = True  # the last round left no lane untried
        self.activity = 0  # grows with each run begun or recorded
        self._runtime = runtime
        self._lease = lease
        self._stage = stage
        self._handlers = handlers
        self._recorder = Recorder(runtime, lease, self.meter)
        self._runs: dict[Attempt, bool] = {}  # until each is recorded; true if it takes a slot
        self._inbox: deque[tuple[Attempt, Report] | tuple[None, _Message]] = deque()
        self._is_woken = False  # a message has asked for a round that has not yet read the inbox
        self._announced: set[str] = set()  # the lanes that have a message in the inbox
        self._inserting = 0
        self._audit_at = 0.0
        self._round_is_unconfirmed = False  # it is under way, or has failed, perhaps after its commit

    # From any thread:

    @property
    def runs(self) -> list[Attempt]:
        return list(self._runs)

    @property
    def busy(self) -> bool:
        # In this order, since a message leaves the inbox only once its runs are counted.
        return bool(self._inbox or self._inserting or self._runs)

    def announce(self, lane: str) -> None:
        """This lane may have new work, or any lane if it is empty."""
        if (not lane or lane in self.claims.lanes) and lane not in self._announced:
            self._announced.add(lane)
            self._post(_Announced(lane))

    def start(self, jobs: NewJobs, now: float) -> list["Future[Result]"]:
        """Insert jobs as running here, and run those whose insert won."""
        ours = {"state": State.RUNNING, "worker": self._lease.id, "attempt": 1, "started_at": now, "run_at": now}
        attempts: list[Attempt] = []
        self._post(_Inserting())
        try:
            rows = self._runtime.store.jobs.start(jobs._replace(shared={**jobs.shared, **ours}))
            attempts = [Attempt(row, self._handlers[row.name], self.place, Future()) for row in rows]
        finally:
            self._post(_Inserted(attempts))
        return [attempt.recorded for attempt in attempts if attempt.recorded]

    def look_again(self) -> None:
        """Have the next round ask the database about everything."""
        self._audit_at = 0
        self.claims.survey_soon()

    def _post(self, message: _Message) -> None:
        self._inbox.append((None, message))
        self.loop.wake()

    def _report(self, attempt: Attempt, report: Report) -> None:
        self._inbox.append((attempt, report))
        if not self._is_woken:
            self._is_woken = True
            self.loop.wake()

    def _holds(self, row: Row) -> bool:
        return row.worker == self._lease.id and self._lease.good

    # On the worker's thread:

    def _round(self) -> float:
        clock, claims = self._runtime.clock, self.claims
        self._read_inbox()
        if clock.monotonic() > self._audit_at:
            self._audit()
        worker, may_claim = self._lease.id, self._stage.phase <= Phase.RUNNING and self._lease.good
        planned = claims.plan(clock.time()) if may_claim and not self._round_is_unconfirmed else []
        now = clock.time()  # planning may have waited on the database
        self._round_is_unconfirmed = True
        try:
            self._exchange([claim for claim in planned if not claims.is_limited(claim)], worker, now)
        finally:
            self._release_settled()
        changed, self._round_is_unconfirmed = self._recorder.reread(), False
        for claim in filter(claims.is_limited, planned):
            self._begin_claimed(claim, claims.claim_within_limits(claim, worker, now), now)

        self.rested = not planned or not claims.ready(now)
        if planned or changed:
            return 0
        longest = RETRY_SECONDS if self._recorder.pending else AUDIT_SECONDS
        return min(claims.seconds_to_rest(now), longest) if may_claim else longest

    def _read_inbox(self) -> None:
        inbox, freed, self._is_woken = self._inbox, [], False
        while inbox:
            entry = inbox[0]
            if entry[0] is None:
                self._obey(entry[1])
            elif (attempt := entry[0]) in self._runs and self._recorder.add(attempt, entry[1]):
                if self._runs[attempt]:
                    freed.append(attempt.claimed.lane)
                if attempt.handler.limits.concurrency:
                    self.claims.expect(attempt.claimed.lane, 0)
            inbox.popleft()
        for lane, count in Counter(freed).items():
            self.claims.slots.take(self.claims.lanes[lane], -count)

    def _obey(self, message: _Message) -> None:
        match message:
            case _Announced(lane):
                self._announced.discard(lane)
                self.claims.announced(lane, self._runtime.clock.time())
            case _Inserting():
                self._inserting += 1
            case _Inserted(attempts):
                self._adopt(attempts, takes_slot=False)
                self._inserting -= 1
                self._begin(attempts, Phase.WINDING_DOWN)

    def _exchange(self, claims: Sequence[Claim], worker: str, now: float) -> None:
        """Write all that is pending and make these claims, in one round trip."""
        store, writes = self._runtime.store, self._recorder.decide(worker, now)
        if not (writes or claims):
            return
        finished, aside = [(attempt.row, attempt.ended_at) for attempt in writes.successes], None
        if claims and len(finished) >= MANY_SUCCESSES and store.database.many_writers:
            # The server writes these on a second connection, while it claims the next jobs and we start them.
            with suppress(RuntimeError):  # the process may start no more threads
                aside, finished = in_thread(partial(store.jobs.exchange, worker=worker, finished=finished)), []
        written: set[str] = set()
        try:
            written, claimed = store.jobs.exchange(
                worker=worker,
                now=now,
                finished=finished,
                marks=[mark for _, mark in writes.marks],
                changes=[telling.change(ending.row, now) for ending in writes.endings],
                claims=claims,
            )
            self._recorder.release_requests(writes, written)
            for claim, rows in zip(claims, claimed, strict=True):
                self._begin_claimed(claim, rows, now)
        finally:
            if aside:
                written |= aside.result().written
        self._recorder.confirm(writes, written, now)

    def _release_settled(self) -> None:
        for attempts, stored in self._recorder.take_settled():
            if stored and stored.state == State.QUEUED:
                self.claims.expect(stored.lane, stored.run_at)
            elif stored and stored.state != State.DONE:
                self.claims.survey_soon()  # for the jobs that tell of it
            self.activity += len(attempts)
            for attempt in attempts:
                del self._runs[attempt]
                if attempt.recorded and attempt.result:
                    attempt.recorded.set_result(attempt.result)

    def _begin_claimed(self, claim: Claim, rows: Sequence[Row], now: float) -> None:
        handler, place = self._handlers[claim.lane.name], self.place
        self.claims.got(claim, len(rows), now)
        self.meter.started(rows, now)
        if not handler.is_cron:
            self.claims.slots.take(claim.lane, len(rows))
        attempts = [Attempt(row, handler, place) for row in rows]
        self._adopt(attempts, takes_slot=not handler.is_cron)
        self._begin(attempts, Phase.RUNNING)

    def _adopt(self, attempts: Sequence[Attempt], *, takes_slot: bool) -> None:
        self._recorder.held.update({attempt.row.key: attempt for attempt in attempts})
        self._runs.update(dict.fromkeys(attempts, takes_slot))
        self.activity += len(attempts)

    def _begin(self, attempts: Sequence[Attempt], last_phase: Phase) -> None:
        """The claim may have been slow, and a stop or the lease's end may have come first."""
        if attempts and self._stage.phase <= last_phase and self._holds(attempts[0].row):
            executor.begin(attempts)
        else:
            for attempt in attempts:
                attempt.end(UNSTARTED)

    def _audit(self) -> None:
        """Pass on operators' cancellations, and hand back the jobs of a claim whose answer never reached us."""
        jobs, ours = self._runtime.store.jobs, self._recorder.held
        stored = jobs.held_by(self._lease.id)
        self._read_inbox()  # a job that was inserted before that read has been announced by now
        for key in stored.keys() & ours.keys():
            if stored[key]:
                ours[key].cut(outcome.CANCELLED)
        if self._inserting:
            return
        if strays := stored.keys() - ours.keys():
            rows = [row for row in jobs.get(list(strays)).values() if row.state == State.RUNNING and self._holds(row)]
            self._adopt(
                attempts := [Attempt(row, self._handlers[row.name], self.place) for row in rows], takes_slot=False
            )
            for attempt in attempts:
                attempt.end(UNSTARTED)
        self._audit_at = self._runtime.clock.monotonic() + AUDIT_SECONDS
        self.meter.flush()
