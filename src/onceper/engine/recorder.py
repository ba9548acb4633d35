"""Keeps what runs have reported until it is written: their outcomes, and the marks of requests about to leave."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from onceper.engine import log, outcome, telling
from onceper.engine.attempt import UNSTARTED, Attempt
from onceper.engine.lease import Lease
from onceper.engine.meter import Meter
from onceper.engine.result import OK, Result, Verdict
from onceper.engine.runtime import Runtime
from onceper.lazy import asyncio
from onceper.store.rows import Claim, Mark, Row, State
from onceper.threads import in_thread

MANY = 40  # successes in one round; fewer are not worth a second transaction

UNCOMMITTED = Result(Verdict.PERMANENT, "uncommitted", "it called complete_in, and never committed that transaction")

Answer = tuple["asyncio.Future[float | Result]", float | Result]


class Recorder:
    """Used by the worker's thread alone. `settled` is told of the attempts that need nothing more written."""

    def __init__(self, runtime: Runtime, lease: Lease, settled: Callable[[list[Attempt], Row | None], None]) -> None:
        self.held: dict[str, Attempt] = {}  # the newest attempt at each key
        self.endings: dict[Attempt, Result] = {}
        self.marks: dict[Attempt, asyncio.Future[float | Result]] = {}
        self.missed: list[Attempt] = []  # their last write did not apply
        self.meter = Meter(runtime)
        self._runtime = runtime
        self._lease = lease
        self._settled = settled

    @property
    def pending(self) -> bool:
        return bool(self.endings or self.marks)

    def exchange(
        self, worker: str, now: float, claims: Sequence[Claim], claimed: Callable[[Claim, list[Row], float], None]
    ) -> None:
        """Write all that is pending and make these claims, in one round trip."""
        began, store = time.monotonic(), self._runtime.store
        # Read after `began`, so that no request can outlast the deadline stored for it, however old `now` is.
        marks = self._decide_marks(self._runtime.clock.time())
        successes, endings = self._decide_endings(worker, now)
        if not (marks or successes or endings or claims):
            return
        finished, aside = [(attempt.row, attempt.ended_at) for attempt in successes], None
        if claims and len(finished) >= MANY and store.database.many_writers:
            # The server writes these on a second connection, while it claims the next jobs and we start them.
            with suppress(RuntimeError):  # the process may start no more threads
                aside, finished = in_thread(partial(store.jobs.exchange, worker=worker, finished=finished)), []
        try:
            written, rows = store.jobs.exchange(
                worker=worker,
                now=now,
                finished=finished,
                marks=[mark for _, mark in marks],
                changes=[telling.change(row, now) for _, row in endings.values()],
                claims=claims,
            )
            self._marked(marks, written, began)
            for claim, got in zip(claims, rows, strict=True):
                claimed(claim, got, now)
            for attempt, row in endings.values():
                if self._applied(attempt, written):
                    self.meter.ended(row.state if self.endings[attempt].verdict is not Verdict.UNSTARTED else "", now)
                    if attempt.relies_on_a_commit and self.endings[attempt].verdict is Verdict.OK:
                        attempt.result = self.endings[attempt] = UNCOMMITTED
                    self._settle(attempt, row)
        finally:
            if aside:
                written = aside.result().written
        self._succeeded([a for a in successes if a.row.key in written or self._applied(a, written)], now)

    def _succeeded(self, attempts: list[Attempt], now: float) -> None:
        self.meter.ended(State.DONE, now, len(attempts))
        if log.successes():
            for attempt in attempts:
                log.attempt(attempt.claimed, outcome.done(attempt.row, now), self.endings[attempt], attempt.elapsed)
        self._forget(attempts, None)

    def _marked(self, marks: list[tuple[Attempt, Mark]], written: set[str], began: float) -> None:
        answers: list[Answer] = []
        for attempt, mark in marks:
            if self._applied(attempt, written):
                attempt.row = mark.on(attempt.row)
                answers.append((self.marks.pop(attempt), began + (attempt.handler.policy.timeout or 0)))
        _answer(answers)

    def reread(self) -> bool:
        """Learn what became of the rows that a write missed, to decide again. Returns whether any has changed."""
        attempts, self.missed = self.missed, []
        rows = self._runtime.store.jobs.get([attempt.row.key for attempt in attempts]) if attempts else {}
        before = [attempt.row for attempt in attempts]
        for attempt in attempts:
            row = rows.get(attempt.row.key)
            pruned = row is None or row.id != attempt.row.id  # its key may be a new job's by now
            attempt.row = attempt.row._replace(state=State.CANCELLED) if pruned else rows[attempt.row.key]
        return before != [attempt.row for attempt in attempts]

    def _decide_marks(self, now: float) -> list[tuple[Attempt, Mark]]:
        marks, refusals = [], list[Answer]()
        for attempt in list(self.marks):
            row, policy = attempt.row, attempt.handler.policy
            if not self._owns(attempt) or row.worker != self._lease.id or row.cancelling:
                refusals.append((self.marks.pop(attempt), UNSTARTED))
            elif reason := outcome.hold_reason(row, policy, now, attempt.destination):
                refusals.append((self.marks.pop(attempt), Result(Verdict.HOLD, detail=reason)))
            elif self._lease.good:
                marks.append((attempt, outcome.marked(row, policy, now, attempt.destination)))
        _answer(refusals)
        return marks

    def _decide_endings(self, worker: str, now: float) -> tuple[list[Attempt], dict[str, tuple[Attempt, Row]]]:
        successes, endings = [], {}
        for attempt, result in list(self.endings.items()):
            row = attempt.row
            if self._owns(attempt):
                if result.verdict is Verdict.OK and attempt.relies_on_a_commit:
                    result = UNCOMMITTED  # if the commit did happen, the fence stops this write
                plain = result is OK or (
                    result.verdict is Verdict.OK and not result.error_class and result.exit_status is None
                )
                if plain and row.worker == worker:
                    successes.append(attempt)
                else:
                    endings[row.key] = attempt, outcome.decide(row, result, attempt.handler.policy, attempt.ended_at)
            elif not (new := outcome.late(row, result, now)):
                self.meter.ended(State.DONE, now, row.state == State.DONE and row.worker == worker)  # by complete_in
                self._settle(attempt, row if row.state == State.DONE else None)
            elif (newer := self.held.get(row.key, attempt)) is attempt or not (
                newer in self.endings or newer in self.marks
            ):
                endings[row.key] = attempt, new  # one write to a key at a time, so that we know whose applied
        return successes, endings

    def _owns(self, attempt: Attempt) -> bool:
        row = attempt.row
        return row.state == "running" and row.worker == attempt.claimed.worker and self.held.get(row.key) is attempt

    def _applied(self, attempt: Attempt, written: set[str]) -> bool:
        if attempt.row.key not in written:
            self.missed.append(attempt)
            return False
        return True

    def _settle(self, attempt: Attempt, stored: Row | None) -> None:
        log.attempt(attempt.claimed, stored, self.endings[attempt], attempt.elapsed)
        self._forget([attempt], stored)

    def _forget(self, attempts: list[Attempt], stored: Row | None) -> None:
        held, endings = self.held, self.endings
        for attempt in attempts:
            del endings[attempt]
            if held.get(key := attempt.row.key) is attempt:
                del held[key]
        self._settled(attempts, stored)


def _answer(answers: Sequence[Answer]) -> None:
    def give() -> None:
        for future, answer in answers:
            if not future.done():
                future.set_result(answer)

    if answers and not (loop := answers[0][0].get_loop()).is_closed():
        loop.call_soon_threadsafe(give)
