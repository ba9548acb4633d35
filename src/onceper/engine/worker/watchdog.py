"""Cuts off the runs that must end. It has a thread of its own, since the worker's can be stuck on the database."""

from onceper.engine import log
from onceper.engine.cluster.lease import Lease
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.engine.worker import failures
from onceper.engine.worker.attempt import Attempt
from onceper.engine.worker.worker import Worker
from onceper.model.outcome import Cause

LOOK_SECONDS = 0.25


class Watchdog:
    def __init__(self, runtime: Runtime, worker: Worker, lease: Lease) -> None:
        self.routine = Routine("timeouts", self.look)
        self._runtime = runtime
        self._worker = worker
        self._lease = lease

    def look(self) -> float:
        """Enforce timeouts and the lease, and return how soon to look again."""
        now, soonest = self._runtime.clock.elapsed(), LOOK_SECONDS
        self._worker.context.event_loop.silent_for()
        if (safe_for := self._lease.safe_for) > 0:
            soonest = min(soonest, safe_for)
        for attempt in self._worker.runs:
            attempt.cut_before_lapse()
            if (expires := attempt.expires) is None:
                continue
            if expires > now:
                soonest = min(soonest, expires - now)
                continue
            attempt.report_if_overdue()
            if attempt.cut(Cause.TIMEOUT) and not attempt.task and not attempt.result:
                log.overdue(attempt.row)
        return soonest

    def cut_all(self) -> None:
        for attempt in self._worker.runs:
            attempt.cut(Cause.STOPPED)

    def abandon_all(self) -> None:
        """The process is about to end, and its threads with it."""
        for attempt in self._worker.runs:
            attempt.end(failures.interrupted(attempt))

    def cut_those_taken_over(self) -> None:
        """With the lease lost, end the runs that another worker may begin again. The others may yet settle a doubt."""
        for attempt in self._worker.runs:
            policy = attempt.handler.policy
            runs_again = policy.repeatable or policy.dedupes_for or policy.has_lookup or attempt.handler.is_cron
            if runs_again and not attempt.address.destination and attempt.claimed.worker != self._lease.id:
                attempt.cut(Cause.WORKER_LOST)

    def stuck(self, seconds: float) -> list[Attempt]:
        """The runs that are still going so long after their timeout."""
        late = self._runtime.clock.elapsed() - seconds
        return [run for run in self._worker.runs if not run.result and run.expires is not None and run.expires < late]

    def stalled(self, seconds: float) -> str | None:
        """Runs that ignore their timeout hold their slots for good, and so do those on a blocked event loop."""
        if (silence := self._worker.context.event_loop.silent_for()) > seconds:
            return f"the event loop of its async handlers has been blocked or stopped for {silence:.0f}s"
        stuck = len(self.stuck(seconds))
        return f"{stuck} runs are long past their timeout" if stuck >= self._worker.claims.slots.size else None
