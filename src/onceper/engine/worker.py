"""The worker's round: record what has ended, mark what is about to be sent, claim more, start it.

One thread makes these rounds, so it alone touches the state here. Runs reach it through `_reports`.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

from onceper.engine import executor, failures, log, outcome
from onceper.engine.attempt import UNSTARTED, Attempt, Report, Workplace
from onceper.engine.handler import Handler
from onceper.engine.intake import Intake
from onceper.engine.lease import Lease
from onceper.engine.loop import Loop
from onceper.engine.middleware import Middleware
from onceper.engine.recorder import Recorder
from onceper.engine.result import Result
from onceper.engine.runtime import Runtime
from onceper.inject.services import Services
from onceper.store.jobs import NewJobs
from onceper.store.rows import Claim, Row, State
from onceper.threads import Loops

AUDIT_SECONDS = 0.5
RETRY_SECONDS = 0.05


class Worker:
    def __init__(
        self,
        runtime: Runtime,
        services: Services,
        loops: Loops,
        lease: Lease,
        handlers: Mapping[str, Handler],
        intake: Intake,
        middleware: Sequence[Middleware],
    ) -> None:
        self.loop = Loop("worker", self._round)
        self.place = Workplace(runtime, services, loops, Loops("sending"), self._report, self._holds, middleware)
        self.intake = intake
        self.claiming = True
        self.starting = True  # ticks; one that this replica has won runs even during a stop
        self.attempts: dict[Attempt, bool] = {}  # until recorded; true if it took a slot
        self.rested = True  # the last round left no lane untried
        self.activity = 0  # grows with each run begun or recorded
        self._runtime = runtime
        self._lease = lease
        self._handlers = handlers
        self._recorder = Recorder(runtime, lease, self._settled)
        self.meter = self._recorder.meter
        self._reports: deque[tuple[Attempt, Report]] = deque()
        self._listening = True  # false once a report has asked for a round that has not yet collected
        self._starting = threading.Lock()
        self._audited_at = 0.0
        self._unsure = False  # the last round failed, perhaps after its commit

    def hint(self, lane: str) -> None:
        if self.intake.hint(lane):
            self.loop.wake()

    def start(self, jobs: NewJobs, now: float) -> list["Future[Result]"]:
        """From any thread: insert jobs as running here, and run those whose insert won."""
        ours = {"state": State.RUNNING, "worker": self._lease.id, "attempt": 1, "started_at": now, "run_at": now}
        with self._starting:
            rows = self._runtime.store.jobs.start(jobs._replace(shared={**jobs.shared, **ours}))
            attempts = self._adopt(rows, fills_slot=False)
        futures: list[Future[Result]] = []
        for attempt in attempts:
            attempt.recorded = Future()
            futures.append(attempt.recorded)
        self._begin(attempts, self.starting)
        return futures

    def cut_all(self, reason: str) -> None:
        for attempt in list(self.attempts):
            attempt.cut(reason)

    def abandon(self) -> None:
        """The process is about to end, and its threads with it."""
        for attempt in list(self.attempts):
            attempt.end(failures.interrupted(attempt))

    def lease_lost(self) -> None:
        """End the runs that another worker may now begin again. The others may yet settle their own doubt."""
        for attempt in list(self.attempts):
            handler = attempt.handler
            again = handler.policy.repeatable or handler.policy.dedupes_for or handler.policy.asks or handler.is_cron
            if again and not attempt.destination and attempt.claimed.worker != self._lease.id:
                attempt.cut(outcome.WORKER_LOST)
        self.loop.wake()

    def watch(self) -> float:
        """Enforce timeouts and the lease. It has a thread of its own, since a round can be stuck on the database."""
        now, soonest = self._runtime.clock.elapsed(), 0.25
        self.place.loops.silent_for()
        if (safe_for := self._lease.safe_for) > 0:
            soonest = min(soonest, safe_for)
        else:
            self._cut_before_lapse()
        for attempt in list(self.attempts):
            if (expires := attempt.expires) is None:
                continue
            if expires > now:
                soonest = min(soonest, expires - now)
            elif attempt.cut(outcome.TIMEOUT) and not attempt.task and not attempt.result:
                log.overdue(attempt.row)
        return soonest

    def _cut_before_lapse(self) -> None:
        """Once the lease has lapsed, a cron's next tick would start beside its run, and a lookup would say no."""
        for attempt in list(self.attempts):
            handler = attempt.handler
            asks = handler.policy.asks and not handler.policy.delivers  # a delivery sends nothing past its deadline
            if (asks or (handler.is_cron and not handler.outlasts_outages)) and attempt.cut(outcome.WORKER_LOST):
                log.cut_before_lapse(attempt.row)

    def stalled(self, seconds: float) -> str | None:
        """Runs that ignore their timeout hold their slots for good, and so do those on a blocked event loop."""
        if (silence := self.place.loops.silent_for()) > seconds:
            return f"the event loop of its async handlers has been blocked or stopped for {silence:.0f}s"
        late = self._runtime.clock.elapsed() - seconds
        stuck = sum(not a.result and a.expires is not None and a.expires < late for a in list(self.attempts))
        return f"{stuck} runs are long past their timeout" if stuck >= self.intake.slots.size else None

    def audit_now(self) -> None:
        self._audited_at = 0
        self.intake.look_now()

    def _report(self, attempt: Attempt, report: Report) -> None:
        self._reports.append((attempt, report))
        if self._listening:
            self._listening = False
            self.loop.wake()

    def _holds(self, row: Row) -> bool:
        return row.worker == self._lease.id and self._lease.good

    def _round(self) -> float:
        self._collect()
        if time.monotonic() > self._audited_at + AUDIT_SECONDS:
            self._audit()
        intake, recorder = self.intake, self._recorder
        now, worker, able = self._runtime.clock.time(), self._lease.id, self.claiming and self._lease.good
        claims = intake.plan(now) if able and not self._unsure else []
        now = self._runtime.clock.time()  # planning may have waited on the database
        limited = [claim for claim in claims if intake.is_limited(claim)]
        free = [claim for claim in claims if claim not in limited]
        self._unsure = True
        recorder.exchange(worker, now, free, self._claimed)
        changed, self._unsure = recorder.reread(), False
        for claim in limited:
            self._claimed(claim, intake.claim_limited(claim, worker, now), now)
        self.rested = not claims or not intake.ready(now)
        if claims or changed:
            return 0
        return min(intake.pause(now) if able else AUDIT_SECONDS, RETRY_SECONDS if recorder.pending else AUDIT_SECONDS)

    def _collect(self) -> None:
        recorder, freed, self._listening = self._recorder, [], True
        while self._reports:
            attempt, report = self._reports.popleft()
            if not isinstance(report, Result):
                recorder.marks[attempt] = report
                continue
            if attempt not in self.attempts or attempt in recorder.endings:  # it was abandoned just as it ended
                continue
            if recorder.marks:
                recorder.marks.pop(attempt, None)
            recorder.endings[attempt] = report
            if self.attempts[attempt]:
                freed.append(attempt.claimed.lane)
            if attempt.handler.concurrency:
                self.intake.expect(attempt.claimed.lane, 0)
        for lane, count in Counter(freed).items():
            self.intake.slots.take(self.intake.lanes[lane], -count)

    def _settled(self, attempts: list[Attempt], stored: Row | None) -> None:
        if stored and stored.state == State.QUEUED:
            self.intake.expect(stored.lane, stored.run_at)
        elif stored and stored.state != State.DONE:
            self.intake.look_now()  # for the jobs that tell of it
        self.activity += len(attempts)
        for attempt in attempts:
            del self.attempts[attempt]
            if attempt.recorded and attempt.result:
                attempt.recorded.set_result(attempt.result)

    def _claimed(self, claim: Claim, rows: Sequence[Row], now: float) -> None:
        self.intake.got(claim, len(rows), now)
        self.meter.started(rows, now)
        fills_slot = not self._handlers[claim.lane.name].is_cron
        self.intake.slots.take(claim.lane, len(rows) * fills_slot)
        self._begin(self._adopt(rows, fills_slot=fills_slot), self.claiming)

    def _adopt(self, rows: Sequence[Row], *, fills_slot: bool) -> list[Attempt]:
        handlers, place = self._handlers, self.place
        attempts = [Attempt(row, handlers[row.name], place) for row in rows]
        self._recorder.held.update({attempt.row.key: attempt for attempt in attempts})
        self.attempts.update(dict.fromkeys(attempts, fills_slot))
        self.activity += len(attempts)
        return attempts

    def _begin(self, attempts: Sequence[Attempt], allowed: bool) -> None:
        """The claim may have been slow, and a stop or the lease's end may have come first."""
        if attempts and allowed and self._holds(attempts[0].row):
            executor.begin(attempts)
        else:
            for attempt in attempts:
                attempt.end(UNSTARTED)

    def _audit(self) -> None:
        """Pass on operators' cancellations, and hand back the jobs of a claim whose answer never reached us."""
        if not self._starting.acquire(blocking=False):
            return
        try:
            jobs, ours = self._runtime.store.jobs, self._recorder.held
            stored = jobs.held_by(self._lease.id)
            for key in stored.keys() & ours.keys():
                if stored[key]:
                    ours[key].cut(outcome.CANCELLED)
            if strays := stored.keys() - ours.keys():
                rows = [row for row in jobs.get(list(strays)).values() if row.state == "running" and self._holds(row)]
                for attempt in self._adopt(rows, fills_slot=False):
                    attempt.end(UNSTARTED)
        finally:
            self._starting.release()
        self._audited_at = time.monotonic()
        self.meter.flush()
