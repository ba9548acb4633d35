"""Keeps what runs have reported until it is written: their outcomes, and the marks of requests about to leave."""

from __future__ import annotations

from typing import NamedTuple

from onceper.engine import log
from onceper.engine.cluster.lease import Lease
from onceper.engine.runtime import Runtime
from onceper.engine.worker.attempt import Answer, Attempt, Overdue, Report, Wish, give
from onceper.engine.worker.meter import Meter
from onceper.model import transitions
from onceper.model.job import Row, State
from onceper.model.outcome import OK, OVERDUE, SUCCESSES, UNSTARTED, Cause, Result
from onceper.model.results import AWAITED

UNCOMMITTED = Result(Cause.PERMANENT, "uncommitted", "it called complete_in, and never committed that transaction")


class Ending(NamedTuple):
    attempt: Attempt
    result: Result
    row: Row  # as it is to be stored


class Writes(NamedTuple):
    """What one round has to store."""

    decided_at: float  # on the monotonic clock
    successes: list[Attempt]  # plain ones, which the store finishes without being told each column
    endings: list[Ending]
    marks: list[tuple[Attempt, Row]]

    def __bool__(self) -> bool:
        return bool(self.successes or self.endings or self.marks)


class Settled(NamedTuple):
    """Attempts that need nothing more written."""

    attempts: list[Attempt]
    stored: Row | None  # the row of one that did not plainly succeed, unless its result came too late


class Recorder:
    """Used by the worker's thread alone."""

    def __init__(self, runtime: Runtime, lease: Lease, meter: Meter) -> None:
        self.held: dict[str, Attempt] = {}  # the newest attempt at each key
        self._endings: dict[Attempt, Result] = {}
        self._marks: dict[Attempt, Wish] = {}
        self._overdue: set[Attempt] = set()  # they go on, and their doubt is yet to be written
        self._missed: list[Attempt] = []  # their last write did not apply
        self._up_to_date: set[Attempt] = set()  # their rows were read at the end of the last round
        self._settled: list[Settled] = []
        self._runtime = runtime
        self._lease = lease
        self._meter = meter

    @property
    def pending(self) -> bool:
        return bool(self._endings or self._marks or self._overdue)

    def add(self, attempt: Attempt, report: Report) -> bool:
        """Returns whether this ends the attempt's run."""
        if attempt in self._endings:  # it was abandoned just as it ended
            return False
        if isinstance(report, Overdue):
            self._overdue.add(attempt)
            return False
        if not isinstance(report, Result):
            self._marks[attempt] = report
            return False
        if self._marks:
            self._marks.pop(attempt, None)
        self._overdue.discard(attempt)
        self._endings[attempt] = report
        return True

    def decide(self, worker: str, now: float) -> Writes:
        clock = self._runtime.clock
        decided_at = clock.monotonic()
        # The time is read after that, so that no request can outlast the deadline that is stored for it.
        marks = self._decide_marks(clock.time())
        successes, endings = self._decide_endings(worker, now)
        return Writes(decided_at, successes, endings + self._decide_overdue(now), marks)

    def release_requests(self, writes: Writes, written: set[str]) -> None:
        """Let the requests leave whose marks have been committed."""
        answers: list[tuple[Wish, Answer]] = []
        for attempt, mark in writes.marks:
            if self._applied(attempt, written):
                attempt.row = mark._replace(revision=mark.revision + 1)
                deadline = writes.decided_at + attempt.handler.policy.time_to_answer(mark.origin)
                answers.append((self._marks.pop(attempt), deadline))
        give(answers)

    def confirm(self, writes: Writes, written: set[str], now: float) -> None:
        for attempt, result, row in writes.endings:
            if not self._applied(attempt, written):
                continue
            if result is OVERDUE:
                self._overdue.discard(attempt)
                attempt.row = row._replace(revision=row.revision + 1)
                log.attempt(attempt.claimed, row, result, now - (row.started_at or now))
                continue
            if row.state == State.QUEUED and result.cause not in (Cause.UNSTARTED, Cause.SNOOZED):
                self._meter.retried(now)
            attempt.result = result
            self._settle(attempt, row)
        successes = [one for one in writes.successes if one.row.key in written or self._applied(one, written)]
        if log.successes():
            for attempt in successes:
                log.attempt(
                    attempt.claimed, transitions.done(attempt.row, now), self._endings[attempt], attempt.elapsed
                )
        self._forget(successes, None)

    def reread(self) -> bool:
        """Learn what became of the rows that a write missed, to decide again. Returns whether any has changed."""
        attempts, self._missed = self._missed, []
        rows = self._runtime.store.jobs.get([attempt.row.key for attempt in attempts]) if attempts else {}
        before, self._up_to_date = [attempt.row for attempt in attempts], set(attempts)
        for attempt in attempts:
            row = rows.get(attempt.row.key)
            # After pruning, its key may be a new job's.
            attempt.row = row if row and row.id == attempt.row.id else attempt.row._replace(state=State.CANCELLED)
        return before != [attempt.row for attempt in attempts]

    def take_settled(self) -> list[Settled]:
        settled, self._settled = self._settled, []
        return settled

    def _decide_marks(self, now: float) -> list[tuple[Attempt, Row]]:
        marks, refusals = [], list[tuple[Wish, Answer]]()
        for attempt in list(self._marks):
            row, policy = attempt.row, attempt.handler.policy
            if not self._owns(attempt) or row.worker != self._lease.id or row.cancelling:
                refusals.append((self._marks.pop(attempt), UNSTARTED))
            elif reason := transitions.hold_reason(row, policy, now, attempt.address.destination):
                refusals.append((self._marks.pop(attempt), Result(Cause.HOLD, detail=reason)))
            elif self._lease.good:
                marks.append(
                    (attempt, transitions.marked(row, policy, now, attempt.address.destination, attempt.address.origin))
                )
        give(refusals)
        return marks

    def _decide_endings(self, worker: str, now: float) -> tuple[list[Attempt], list[Ending]]:
        successes, endings = [], dict[str, Ending]()
        for attempt, result in list(self._endings.items()):
            row = attempt.row
            if not self._owns(attempt):
                if ending := self._decide_late(attempt, result, now):
                    endings[row.key] = ending
                continue
            if attempt.run:
                row = attempt.run._with_progress(row)
                if result.cause in SUCCESSES and attempt.relies_on_a_commit:
                    result = UNCOMMITTED  # if the commit did happen, the fence stops this write
            if (result is OK or result.is_plain_success) and row.worker == worker and row is attempt.row:
                if result.value:
                    attempt.row = row._replace(result=result.value)
                successes.append(attempt)
            else:
                new = transitions.decide(row, result, attempt.handler.policy, attempt.ended_at)
                endings[row.key] = Ending(attempt, result, new)
        return successes, list(endings.values())

    def _decide_overdue(self, now: float) -> list[Ending]:
        endings = []
        for attempt in list(self._overdue):
            if self._owns(attempt) and (new := transitions.overdue(attempt.row, attempt.policy, now)):
                endings.append(Ending(attempt, OVERDUE, new))
            else:
                self._overdue.remove(attempt)
        return endings

    def _decide_late(self, attempt: Attempt, result: Result, now: float) -> Ending | None:
        """The job is no longer this attempt's: it was taken back, or the handler's own transaction has finished it."""
        row = attempt.row
        if row.state == State.RUNNING and attempt not in self._up_to_date:
            self._missed.append(attempt)  # A newer attempt here has had the job, so this one's row is an old one.
            return None
        if not (new := transitions.late(row, result, now) or _after_late_failure(attempt, result, now)):
            self._settle(attempt, row if row.state == State.DONE else None)
            return None
        newer = self.held.get(row.key, attempt)
        # One write goes to a key at a time, so that we know whose it was that applied.
        newer_writes = newer is not attempt and (newer in self._endings or newer in self._marks)
        return None if newer_writes else Ending(attempt, result, new)

    def _owns(self, attempt: Attempt) -> bool:
        row = attempt.row
        return row.state == "running" and row.worker == attempt.claimed.worker and self.held.get(row.key) is attempt

    def _applied(self, attempt: Attempt, written: set[str]) -> bool:
        if attempt.row.key not in written:
            self._missed.append(attempt)
            return False
        return True

    def _settle(self, attempt: Attempt, stored: Row | None) -> None:
        log.attempt(attempt.claimed, stored, attempt.result or self._endings[attempt], attempt.elapsed)
        self._forget([attempt], stored)

    def _forget(self, attempts: list[Attempt], stored: Row | None) -> None:
        held, endings = self.held, self._endings
        for attempt in attempts:
            del endings[attempt]
            if held.get(key := attempt.row.key) is attempt:
                del held[key]
        self._settled.append(Settled(attempts, stored))


def _after_late_failure(attempt: Attempt, result: Result, now: float) -> Row | None:
    """A failure that comes late counts only where the row is waiting to hear from this very run."""
    row, ran = attempt.row, attempt.claimed
    if (row.worker, row.attempt) != (ran.worker, ran.attempt):
        return None
    if transitions.is_overdue(row):
        return transitions.after_overdue(row, ran, result, attempt.policy, now)
    return transitions.without_value(row) if row.result == AWAITED else None
