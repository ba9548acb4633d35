"""The worker's round: record what has ended, mark what is about to be sent, claim more, start it.

One thread makes these rounds, so it alone touches the state here. Runs reach it through `_reports`.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

from onceper.engine import log, outcome
from onceper.engine.attempt import UNSTARTED, Attempt, Workplace
from onceper.engine.handler import Handler
from onceper.engine.intake import Intake
from onceper.engine.lease import Lease
from onceper.engine.loop import Loop
from onceper.engine.result import Result, Verdict
from onceper.engine.runtime import Runtime
from onceper.services import Services
from onceper.store.jobs import Change, NewJobs
from onceper.store.rows import Claim, Row, State
from onceper.threads import Loops

AUDIT_SECONDS = 0.5
RETRY_SECONDS = 0.05

Answers = list[tuple["asyncio.Future[float | Result]", float | Result]]


class Worker:
    def __init__(
        self,
        runtime: Runtime,
        services: Services,
        loops: Loops,
        lease: Lease,
        handlers: Mapping[str, Handler],
        intake: Intake,
    ) -> None:
        self.loop = Loop("worker", self._round)
        self.place = Workplace(runtime, services, loops, self._report, self._holds)
        self.intake = intake
        self.claiming = True
        self.attempts: dict[Attempt, bool] = {}  # until recorded; true while it fills a slot
        self.rested = True  # the last round left no lane untried
        self.activity = 0  # grows with each run begun or recorded
        self._runtime = runtime
        self._lease = lease
        self._handlers = handlers
        self._held: dict[str, Attempt] = {}  # the newest attempt at each key
        self._reports: deque[Attempt] = deque()
        self._pending: dict[Attempt, None] = {}  # reported, and not yet written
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
        self._begin(attempts)
        return futures

    def cut_all(self, reason: str) -> None:
        for attempt in list(self.attempts):
            attempt.cut(reason)

    def lease_lost(self) -> None:
        """End the runs that another worker may now begin again. The others may yet settle their own doubt."""
        for attempt in list(self.attempts):
            handler = attempt.handler
            again = handler.policy.repeatable or handler.policy.asks or handler.is_cron
            if again and not attempt.mark and attempt.claimed.worker != self._lease.id:
                attempt.cut(outcome.WORKER_LOST)
        self.loop.wake()

    def watch(self) -> float:
        """Enforce timeouts. It has a thread of its own, since a round can be stuck on the database."""
        now, soonest = self._runtime.clock.elapsed(), 0.25
        for attempt in list(self.attempts):
            if (expires := attempt.expires) is None:
                continue
            if expires > now:
                soonest = min(soonest, expires - now)
            elif attempt.cut(outcome.TIMEOUT) and not attempt.task and not attempt.result:
                log.overdue(attempt.row)
        return soonest

    def audit_now(self) -> None:
        self._audited_at = 0
        self.intake.look_now()

    def _report(self, attempt: Attempt) -> None:
        self._reports.append(attempt)
        self.loop.wake()

    def _holds(self, row: Row) -> bool:
        return row.worker == self._lease.id and self._lease.good

    def _round(self) -> float:
        self._collect()
        if time.monotonic() > self._audited_at + AUDIT_SECONDS:
            self._audit()
        now, worker = self._runtime.clock.time(), self._lease.id
        claims = self.intake.plan(now) if self.claiming and self._lease.good and not self._unsure else []
        limited = [claim for claim in claims if self.intake.is_limited(claim)]
        free = [claim for claim in claims if claim not in limited]
        if self._pending or free:
            self._unsure = True
            self._exchange(worker, now, free)
        self._unsure = False
        for claim in limited:
            self._claimed(claim, self.intake.claim_limited(claim, worker, now), now)
        self.rested = not claims or not self.intake.ready(now)
        if claims:
            return 0
        if self._pending:
            return RETRY_SECONDS
        return self.intake.pause(now) if self.claiming and self._lease.good else AUDIT_SECONDS

    def _collect(self) -> None:
        while self._reports:
            attempt = self._reports.popleft()
            if attempt not in self.attempts:
                continue
            self._pending[attempt] = None
            if attempt.result and self.attempts[attempt]:
                self.attempts[attempt] = False
                self.intake.slots.take(self.intake.lanes[attempt.claimed.lane], -1)
            if attempt.result and attempt.handler.concurrency:
                self.intake.expect(attempt.claimed.lane, 0)

    def _exchange(self, worker: str, now: float, claims: Sequence[Claim]) -> None:
        began = time.monotonic()
        finished: list[tuple[str, float]] = []
        changes: list[Change] = []
        sent: dict[str, tuple[Attempt, Result | None, Row | None]] = {}
        answers: Answers = []
        for attempt in list(self._pending):
            row, result = attempt.row, attempt.result
            if row.key in sent:
                continue
            if (
                result
                and result.verdict is Verdict.OK
                and not result.error_class
                and row.worker == worker
                and self._owns(attempt)
            ):
                finished.append((row.key, attempt.ended_at))
                sent[row.key] = attempt, result, None
            elif new := self._ending(attempt, result, now) if result else self._marking(attempt, now, answers):
                changes.append(outcome.change(new, now))
                sent[row.key] = attempt, result, new
        try:
            if not (sent or claims):
                return
            written, claimed = self._runtime.store.jobs.exchange(
                worker=worker, now=now, finished=finished, changes=changes, claims=claims
            )
            missed = []
            for key, (attempt, result, new) in sent.items():
                if key not in written:
                    missed.append(attempt)
                elif result:
                    if new or log.successes():
                        log.attempt(attempt.claimed, new or outcome.done(attempt.row, now), result, attempt.elapsed)
                    if new and new.state == State.QUEUED:
                        self.intake.expect(new.lane, new.run_at)
                    self._forget(attempt, result)
                elif new and attempt.mark:
                    attempt.row = new._replace(revision=new.revision + 1)
                    del self._pending[attempt]
                    answers.append((attempt.mark, began + (attempt.handler.policy.timeout or 0)))
            for claim, rows in zip(claims, claimed, strict=True):
                self._claimed(claim, rows, now)
        finally:
            _answer(answers)
        if any(change.followers for change in changes):
            self.intake.look_now()
        if missed:
            self._reread(missed)

    def _owns(self, attempt: Attempt) -> bool:
        row = attempt.row
        return (
            row.state == State.RUNNING and row.worker == attempt.claimed.worker and self._held.get(row.key) is attempt
        )

    def _ending(self, attempt: Attempt, result: Result, now: float) -> Row | None:
        if self._owns(attempt):
            return outcome.decide(attempt.row, result, attempt.handler.policy, attempt.ended_at)
        if new := outcome.late(attempt.row, result, now):
            return new
        log.attempt(attempt.claimed, attempt.row if attempt.row.state == State.DONE else None, result, attempt.elapsed)
        self._forget(attempt, result)
        return None

    def _marking(self, attempt: Attempt, now: float, answers: Answers) -> Row | None:
        row, policy = attempt.row, attempt.handler.policy
        if not self._owns(attempt) or row.worker != self._lease.id or row.cancelling:
            refusal = UNSTARTED
        elif reason := outcome.hold_reason(row, policy, now, attempt.destination):
            refusal = Result(Verdict.HOLD, detail=reason)
        else:
            return outcome.marked(row, policy, now, attempt.destination) if self._lease.good else None
        del self._pending[attempt]
        assert attempt.mark
        answers.append((attempt.mark, refusal))
        return None

    def _reread(self, attempts: Sequence[Attempt]) -> None:
        """After a write that did not apply, learn what the row has become, and decide again in the next round."""
        rows = self._runtime.store.jobs.get([attempt.row.key for attempt in attempts])
        for attempt in attempts:
            row = rows.get(attempt.row.key, attempt.row._replace(state=State.CANCELLED))
            if row != attempt.row:
                attempt.row = row
                self.loop.wake()

    def _forget(self, attempt: Attempt, result: Result) -> None:
        if self.attempts[attempt]:  # it ended while this round was under way
            self.intake.slots.take(self.intake.lanes[attempt.claimed.lane], -1)
        if self._held.get(attempt.row.key) is attempt:
            del self._held[attempt.row.key]
        self.activity += 1
        del self._pending[attempt], self.attempts[attempt]
        if attempt.recorded:
            attempt.recorded.set_result(result)

    def _claimed(self, claim: Claim, rows: Sequence[Row], now: float) -> None:
        self.intake.got(claim, len(rows), now)
        fills_slot = not self._handlers[claim.lane.name].is_cron
        self.intake.slots.take(claim.lane, len(rows) * fills_slot)
        self._begin(self._adopt(rows, fills_slot=fills_slot))

    def _adopt(self, rows: Sequence[Row], *, fills_slot: bool) -> list[Attempt]:
        attempts = [Attempt(row, self._handlers[row.name], self.place) for row in rows]
        for attempt in attempts:
            self._held[attempt.row.key] = attempt
            self.attempts[attempt] = fills_slot
        self.activity += len(attempts)
        return attempts

    def _begin(self, attempts: Sequence[Attempt]) -> None:
        if attempts and self._holds(attempts[0].row):
            Attempt.begin(attempts)
        else:
            for attempt in attempts:
                attempt.end(UNSTARTED)

    def _audit(self) -> None:
        """Pass on operators' cancellations, and hand back the jobs of a claim whose answer never reached us."""
        if not self._starting.acquire(blocking=False):
            return
        try:
            store = self._runtime.store
            held = store.jobs.held_by(self._lease.id)
            for key in held.keys() & self._held.keys():
                if held[key]:
                    self._held[key].cut(outcome.CANCELLED)
            if strays := held.keys() - self._held.keys():
                rows = [
                    row
                    for row in store.jobs.get(list(strays)).values()
                    if row.state == State.RUNNING and self._holds(row)
                ]
                for attempt in self._adopt(rows, fills_slot=False):
                    attempt.end(UNSTARTED)
        finally:
            self._starting.release()
        self._audited_at = time.monotonic()


def _answer(answers: Answers) -> None:
    def give() -> None:
        for future, answer in answers:
            if not future.done():
                future.set_result(answer)

    if answers:
        answers[0][0].get_loop().call_soon_threadsafe(give)
