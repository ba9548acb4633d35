"""The worker's round: record what has ended, mark what is about to be sent, claim more, start it.

Only the worker's thread changes what is here. Other threads send to its inbox, or look at a copy of its runs.
"""

import math
import os
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from typing import NamedTuple

from onceper.engine.cluster.lease import Lease
from onceper.engine.handler import Handler
from onceper.engine.middleware import Middleware
from onceper.engine.pace import Pace
from onceper.engine.phase import Phase, Stage
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.engine.waiters import news_of
from onceper.engine.worker import executor
from onceper.engine.worker.attempt import Attempt, Report, Wish, WorkerContext, give
from onceper.engine.worker.claims import Claims
from onceper.engine.worker.departures import Departures
from onceper.engine.worker.first_error import FirstError
from onceper.engine.worker.meter import Meter
from onceper.engine.worker.progress import ProgressWriter
from onceper.engine.worker.recorder import Recorder
from onceper.engine.worker.reserve import SPAN_SECONDS
from onceper.inject.injected import Injected
from onceper.inject.services import Services
from onceper.model import transitions, trouble
from onceper.model.job import Lane, NewJob, Row, State
from onceper.model.outcome import UNSTARTED, Cause, Result
from onceper.store.claims import Claim
from onceper.support.threads import EventLoop

AUDIT_SECONDS = 0.5
RETRY_SECONDS = 0.05
CHILDREN_SECONDS = 0.002  # for quick isolated runs to come back, and so share a commit
MANY_SUCCESSES = 40  # in one round; fewer are not worth a second transaction


class _Inserting(NamedTuple):
    """Another thread is about to insert jobs that are born running here."""


class _Inserted(NamedTuple):
    attempts: list[Attempt]


class _Announced(NamedTuple):
    lane: str


class _LookAgain(NamedTuple):
    """Nothing that the worker remembers of the database is to be relied on."""


_Message = _Inserting | _Inserted | _Announced | _LookAgain


class Worker:
    def __init__(
        self,
        runtime: Runtime,
        services: Services,
        event_loop: EventLoop,
        lease: Lease,
        stage: Stage,
        handlers: Mapping[str, Handler],
        claims: Claims,
        departures: Departures,
        middleware: Sequence[Middleware],
        arounds: Sequence[Injected],
    ) -> None:
        self.routine = Routine("worker", self._round)
        self.context = WorkerContext(
            runtime,
            services,
            event_loop,
            sending=EventLoop("sending"),
            report=self._report,
            holds=self._holds,
            is_safe=self._is_safe,
            middleware=middleware,
            arounds=arounds,
        )
        self.claims = claims
        self.meter = Meter(runtime)
        self.first_error = FirstError()
        self.rested = True  # the last round left no lane untried
        self.activity = 0  # grows with each run begun or recorded
        self._departures = departures
        self._runtime = runtime
        self._lease = lease
        self._process = os.getpid()
        self._stage = stage
        self.handlers = handlers
        self._recorder = Recorder(runtime, lease, self.meter)
        self._runs: dict[Attempt, bool] = {}  # until each is recorded; true if it takes a slot
        self._written_off: set[Attempt] = set()  # They were cut off and go on, in slots that other names may use.
        self._progress = ProgressWriter(runtime)
        self._awaited = {name for name, handler in handlers.items() if handler.keeps_result}
        self._inbox: deque[tuple[Attempt, Report] | tuple[None, _Message]] = deque()
        self._is_woken = False  # a message has asked for a round that has not yet read the inbox
        self._has_urgent_report = False  # one that cannot wait until the reserve is used up, since a kill would matter
        self._announced: set[str] = set()  # the lanes that have a message in the inbox
        self._inserting = 0
        self._just_isolated: list[Attempt] = []  # the runs that the last claim gave to child processes
        self._isolated_at = 0.0
        self._audit_at = 0.0
        self._audit_pace = Pace(runtime.clock.monotonic)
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
        if (not lane or self.claims.own(lane)) and lane not in self._announced:
            self._announced.add(lane)
            self._post(_Announced(lane))

    def start(self, jobs: Sequence[NewJob], now: float, handler: Handler | None = None) -> list["Future[Result]"]:
        """Insert jobs as running here, and run those whose insert won. A `handler` takes the place of their own."""
        handlers = {handler.name: handler} if handler else self.handlers
        ours = [transitions.born_running(job, handlers[job.lane.name].policy, self._lease.id, now) for job in jobs]
        attempts: list[Attempt] = []
        self._post(_Inserting())
        try:
            rows = self._runtime.store.jobs.start(ours)
            attempts = [Attempt(row, handlers[row.name], self.context, Future()) for row in rows]
        finally:
            self._post(_Inserted(attempts))
        return [attempt.recorded for attempt in attempts if attempt.recorded]

    def look_again(self) -> None:
        """Have the next round ask the database about everything."""
        self._post(_LookAgain())

    def _post(self, message: _Message) -> None:
        self._inbox.append((None, message))
        self.routine.wake()

    def _report(self, attempt: Attempt, report: Report) -> None:
        self._inbox.append((attempt, report))
        if not self._is_woken:
            self._is_woken = True
            self.routine.wake()

    def _holds(self, row: Row) -> bool:
        return row.worker == self._lease.id and self._lease.good

    def _is_safe(self, row: Row) -> bool:
        if os.getpid() != self._process:  # A child that a handler has forked has only a stale copy of the lease.
            return True
        return row.worker == self._lease.id and self._lease.safe_for > 0

    # On the worker's thread:

    def _round(self) -> float:
        clock, claims = self._runtime.clock, self.claims
        self._read_inbox()
        if claims.reserve.rows:  # Until it is used up nothing is claimed, and an audit would take its jobs for strays.
            return self._record_urgent_reports() if self._has_urgent_report else self._draw_on_reserve()
        if self._just_isolated and (wait := self._wait_for_children()):
            return wait
        self._has_urgent_report = False
        if clock.monotonic() > self._audit_at:
            self._audit()
        worker = self._lease.id
        may_claim = self._stage.phase <= Phase.RUNNING and self._lease.good
        released = self._release_for_origins() if may_claim else 0
        self._let_requests_leave()
        room_to_send = max(0, self._departures.room - claims.slots.busy)
        planned = claims.plan(clock.time(), room_to_send) if may_claim and not self._round_is_unconfirmed else []
        now = clock.time()  # planning may have waited on the database
        changed = self._write([claim for claim in planned if not claims.is_limited(claim)], worker, now)
        for claim in filter(claims.is_limited, planned):
            self._begin_claimed(*claims.claim_within_limits(claim, worker, now))

        self.rested = not (released or (planned and claims.ready(now)) or (may_claim and claims.has_news(now)))
        if planned or changed or not self.rested:
            return 0
        longest = RETRY_SECONDS if self._recorder.pending or self._departures.waiting else AUDIT_SECONDS
        return min(claims.seconds_to_rest(now), longest) if may_claim else longest

    def _write(self, claims: Sequence[Claim], worker: str, now: float) -> bool:
        """Make the exchange and act on its answer. Returns whether a job had changed behind our back."""
        self._round_is_unconfirmed = True
        try:
            self._exchange(claims, worker, now)
        finally:
            self._release_settled()
        changed, self._round_is_unconfirmed = self._recorder.reread(), False
        return changed

    def _record_urgent_reports(self) -> float:
        self._has_urgent_report = False
        self._let_requests_leave()
        self._write([], self._lease.id, self._runtime.clock.time())
        return 0

    def _draw_on_reserve(self) -> float:
        """Fill the free slots, and return the seconds to wait for a run to end."""
        reserve = self.claims.reserve
        if reserve.fresh_for <= 0 or self._stage.phase > Phase.RUNNING:
            self._hand_back(reserve.give_up())
            return 0
        lane = Lane.parse(reserve.rows[0].lane)
        self._begin_in(lane, reserve.take(self.claims.slots.share([lane]).get(lane, 0)))
        return reserve.fresh_for if reserve.rows else SPAN_SECONDS

    def _wait_for_children(self) -> float:
        """The seconds for which to put this round off. Each report ends that wait.

        A quick run on a thread has ended by the next round, but one in a child has not. It would end during that
        round's commit, and from then on each of a few slots would pay for a commit of its own.
        """
        left = self._isolated_at + CHILDREN_SECONDS - time.monotonic()
        if left > 0 and not all(attempt.result for attempt in self._just_isolated):
            return left
        self._just_isolated = []
        self._read_inbox()
        return 0

    def _read_inbox(self) -> None:
        inbox, ended, self._is_woken = self._inbox, [], False
        while inbox:
            entry = inbox[0]
            if entry[0] is None:
                self._obey(entry[1])
            elif entry[0] in self._runs and self._hear(*entry):
                ended.append(entry[0])
            inbox.popleft()
        self._free_slots(ended)
        self.claims.reserve.note_ends()

    def _hear(self, attempt: Attempt, report: Report) -> bool:
        """Returns whether this ends the attempt's run."""
        if not attempt.handler.policy.repeats_freely:
            self._has_urgent_report = True
        if isinstance(report, Wish) and attempt not in self._departures.in_flight:
            self._departures.ask(attempt, report)
            return False
        if not self._recorder.add(attempt, report):
            return False
        if (attempt.address.destination or attempt.claimed.origin) and isinstance(report, Result):
            self._departures.ended(attempt, report)
        if attempt.handler.limits:
            self.claims.run_ended(attempt.claimed, self._runtime.clock.time())
        return True

    def _free_slots(self, attempts: Sequence[Attempt]) -> None:
        holding = [attempt for attempt in attempts if self._runs[attempt]]
        self._runs.update(dict.fromkeys(holding, False))
        if self._written_off:
            self.claims.slots.write_off(-len(self._written_off.intersection(holding)))
            self._written_off.difference_update(holding)
        for lane, count in Counter(attempt.claimed.lane for attempt in holding).items():
            self.claims.slots.take(Lane.parse(lane), -count)

    def _release_for_origins(self) -> int:
        lanes = self.claims.waiting_for_origins
        released = self._departures.release(lanes) if lanes else []
        for job in released:
            self.claims.expect(job.lane, job.run_at)
        self.activity += len(released)
        return len(released)

    def _let_requests_leave(self) -> None:
        leaving, refused = self._departures.decide(self._runtime.clock.time())
        give([*refused, *((wish, math.inf) for _, wish in leaving if not wish.marks)])
        for attempt, wish in leaving:
            if wish.marks:
                self._recorder.add(attempt, wish)
        # Awaiting an answer takes no slot, unless a call's thread or a service's connection is tied up meanwhile.
        self._free_slots([one for one, _ in leaving if one.address.origin and not one.holds_services])

    def _obey(self, message: _Message) -> None:
        match message:
            case _Announced(lane):
                self._announced.discard(lane)
                self.claims.announced(lane, self._runtime.clock.time())
            case _LookAgain():
                self._audit_at = 0
                self.claims.survey_soon()
                self._departures.look_again()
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
        finished = [(attempt.row, attempt.ended_at) for attempt in writes.successes]
        # The server can write many of those on a second connection, while it claims the next jobs and we start them.
        goes_aside = claims and len(finished) >= MANY_SUCCESSES and store.database.many_writers
        with store.jobs.finishing_aside(finished, worker) if goes_aside else nullcontext(set[str]()) as written_aside:
            written, claimed = store.jobs.exchange(
                worker=worker,
                now=now,
                finished=[] if goes_aside else finished,
                marks=[mark for _, mark in writes.marks],
                changes=[trouble.change(ending.row, now) for ending in writes.endings],
                claims=claims,
            )
            self._recorder.release_requests(writes, written)
            for claim, rows in zip(claims, claimed, strict=True):
                self._begin_claimed(claim, rows)
        self._recorder.confirm(writes, written | written_aside, now)

    def _release_settled(self) -> None:
        settled = self._recorder.take_settled()
        for attempts, stored in settled:
            if stored and stored.state == State.QUEUED:
                self.claims.expect(stored.lane, stored.run_at)
                if stored.held_by:
                    self._departures.was_set_aside(stored)
            elif stored and stored.state != State.DONE:
                self.claims.survey_soon()  # for the jobs that tell of it
            if stored and attempts[0].result:
                self.first_error.offer(stored, attempts[0].result)
            self.activity += len(attempts)
            for attempt in attempts:
                del self._runs[attempt]
                if attempt.recorded and attempt.result:
                    attempt.recorded.set_result(attempt.result)
        if self._awaited:
            names = {attempt.handler.name for attempts, _ in settled for attempt in attempts}
            self._runtime.wake(map(news_of, names & self._awaited))

    def _begin_claimed(self, claim: Claim, rows: Sequence[Row]) -> None:
        if claim.is_ahead:
            self.claims.reserve.keep(rows, claim.limit)
        else:
            self.claims.got(claim, rows)
            self._begin_in(claim.lane, rows)

    def _begin_in(self, lane: Lane, rows: Sequence[Row]) -> None:
        if not rows:
            return
        handler, context = self.handlers[lane.name], self.context
        self.meter.started(rows, rows[0].started_at or 0)
        if not handler.is_cron:
            self.claims.slots.take(lane, len(rows))
        attempts = [Attempt(row, handler, context) for row in rows]
        self._adopt(attempts, takes_slot=not handler.is_cron)
        self.claims.reserve.began(lane, attempts[-1])
        self._begin(attempts, Phase.RUNNING)
        if handler.work.in_child:
            self._just_isolated, self._isolated_at = attempts, time.monotonic()

    def _hand_back(self, rows: Sequence[Row]) -> None:
        """For jobs that were claimed, and are not to start."""
        attempts = [Attempt(row, self.handlers[row.name], self.context) for row in rows]
        self._adopt(attempts, takes_slot=False)
        for attempt in attempts:
            attempt.end(UNSTARTED)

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
        with self._audit_pace.timing():
            stored = jobs.held_by(self._lease.id)
        self._read_inbox()  # a job that was inserted before that read has been announced by now
        for key in stored.keys() & ours.keys():
            if stored[key]:
                ours[key].cut(Cause.CANCELLED)
        self._write_off_stuck_runs()
        self.first_error.tidy()
        self._progress.write(ours.values(), self._lease.id)
        if self._inserting:
            return
        if strays := stored.keys() - ours.keys():
            rows = [row for row in jobs.get(list(strays)).values() if row.state == State.RUNNING and self._holds(row)]
            self._hand_back(rows)
        self._audit_at = self._runtime.clock.monotonic() + max(AUDIT_SECONDS, self._audit_pace.rest)
        self.meter.flush()

    def _write_off_stuck_runs(self) -> None:
        """A thread cannot be killed, so a run that was cut off may hold its slot for good."""
        stuck = {attempt for attempt, takes_slot in self._runs.items() if takes_slot and attempt.cancelled.reason}
        self.claims.slots.write_off(len(stuck - self._written_off))
        self._written_off |= stuck
