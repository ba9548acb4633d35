"""What becomes of a job after each kind of result. Every function here is pure: a row goes in, a row comes out."""

import json
from collections.abc import Sequence

from onceper.engine.history import noted
from onceper.engine.policy import Policy
from onceper.engine.result import Result, Verdict
from onceper.store.jobs import Change, NewJobs
from onceper.store.rows import Kind, Lane, Mark, Row, State

MAX_LOST = 3  # workers that may die under one job
MAX_ASKED = 15  # lookups in a row that cannot tell

# Why a run was cut off.
TIMEOUT, STOPPED, CANCELLED, WORKER_LOST = "timeout", "stopped", "cancelled", "worker_lost"
WITHHELD = "withheld"  # the request could not leave in good time after its mark, so it was kept back

_ANSWERS = {Verdict.HAPPENED: "happened", Verdict.NOT_HAPPENED: "not_happened", Verdict.CANNOT_TELL: "cannot_tell"}


def is_lookup(row: Row, policy: Policy) -> bool:
    """Whether a claimed row is for its lookup, not for its handler."""
    return row.doubt_since is not None and policy.asks


def decide(row: Row, result: Result, policy: Policy, now: float) -> Row:
    """The next state of a running job."""
    lookup = is_lookup(row, policy)
    if result.verdict is Verdict.MISSED:
        missed = row._replace(state=State.SKIPPED, error_class=result.error_class, error=result.detail)
        return missed._replace(attempt=row.attempt - 1, started_at=None, finished_at=now)
    if result.verdict in (Verdict.OK, Verdict.HAPPENED):
        new = done(row, now, result.error_class)
        return _noted(row, new, result, lookup, now) if lookup or result.exit_status is not None else new
    new = _placed(_counted(row, result, policy, now), result, policy, lookup, now)
    return new if result.verdict is Verdict.UNSTARTED else _noted(row, new, result, lookup, now)


def _counted(row: Row, result: Result, policy: Policy, now: float) -> Row:
    """Count the result against the job's limits, and raise or clear its doubt."""
    verdict, cause, lookup = result.verdict, result.error_class, is_lookup(row, policy)
    blameless = cause in (STOPPED, WORKER_LOST, WITHHELD)
    if verdict is Verdict.CUT and cause == WORKER_LOST:
        row = row._replace(lost=row.lost + 1)
    if verdict is Verdict.NOT_HAPPENED:
        return row._replace(doubt_since=None, asked=0)
    if lookup:
        return row._replace(asked=row.asked + (not blameless and verdict is not Verdict.UNSTARTED))
    nothing_left = verdict is Verdict.UNSTARTED or cause in ("connect", WITHHELD)
    if nothing_left and row.doubt_since is None and (row.first_sent_at or 0) >= (row.started_at or 0):
        row = row._replace(first_sent_at=None)
    if verdict is Verdict.UNSTARTED:
        return row._replace(attempt=row.attempt - 1)
    if verdict is Verdict.HOLD:
        return row._replace(attempt=row.attempt - 1, error=result.detail)
    if row.doubt_since is None and (verdict is Verdict.DOUBT or _cut_in_effect(row, result, policy)):
        row = row._replace(doubt_since=now)
    row = row._replace(failing_since=row.failing_since or now)
    return row._replace(spent=row.spent + (not blameless), error_class=cause, error=result.detail)


def _cut_in_effect(row: Row, result: Result, policy: Policy) -> bool:
    """Whether the run was cut off where it may have had an effect that must not be repeated."""
    if result.verdict is not Verdict.CUT or row.kind == Kind.CRON:
        return False
    if policy.delivers:
        return bool(row.sending)
    return result.error_class != CANCELLED and (policy.asks or not policy.repeatable)


def _placed(row: Row, result: Result, policy: Policy, lookup: bool, now: float) -> Row:
    """Queue the job again, or end it."""
    verdict, cut = result.verdict, result.error_class if result.verdict is Verdict.CUT else None
    suspect = cut == WORKER_LOST and not row.sending  # a delivery's own code had returned by the mark
    if row.cancelling or verdict in (Verdict.PERMANENT, Verdict.HOLD) or (cut and row.kind == Kind.CRON):
        return ended(row, now)
    if verdict is Verdict.UNSTARTED:
        return queued(row, row.run_at, suspect=Lane.parse(row.lane).suspect)

    if row.doubt_since is not None and policy.settle is not None:
        if not lookup:
            # The far side may still be at work until the deadline, whatever we saw.
            quiet_from = row.deadline if row.deadline and (policy.delivers or cut == WORKER_LOST) else now
            return queued(row, max(now, quiet_from + policy.settle))
        if row.asked >= MAX_ASKED or (suspect and row.lost >= MAX_LOST):
            return ended(row, now)
        return queued(row, now + (policy.delay(row.key, row.asked) if row.asked else 0), suspect=suspect)

    if row.lost >= MAX_LOST or (row.doubt_since is not None and not (policy.dedupes_for or policy.repeatable)):
        return ended(row, now)
    if cut == STOPPED:
        return queued(row._replace(attempt=row.attempt - (row.doubt_since is None)), row.run_at)
    if result.error_class == WITHHELD:
        return queued(row, now + min(2 ** min(row.attempt - 1, 10), policy.delay(row.key, row.attempt)))
    if cut == WORKER_LOST or not row.spent:
        return queued(row, row.run_at, suspect=suspect)
    if row.spent >= (row.max_attempts or policy.attempts):
        return ended(row, now)
    if result.after is not None and result.error_class == "retry":
        return queued(row, now + result.after)
    return queued(row, now + max(result.after or 0, policy.delay(row.key, row.spent)))


def _noted(before: Row, row: Row, result: Result, lookup: bool, now: float) -> Row:
    return noted(
        row,
        now,
        what="lookup" if lookup else "hold" if result.verdict is Verdict.HOLD else "attempt",
        attempt=before.attempt,
        started_at=before.started_at,
        worker=before.worker,
        outcome=outcome_of(result),
        error=result.detail,
        host=result.host,
        exit_status=result.exit_status,
        output=result.output,
    )


def outcome_of(result: Result) -> str:
    """The result in one word, for logs and records."""
    return _ANSWERS.get(result.verdict) or result.error_class or result.verdict.name.lower()


def queued(row: Row, at: float, *, suspect: bool = False) -> Row:
    lane = str(Lane(row.name, row.version, suspect))
    return row._replace(state=State.QUEUED, lane=lane, run_at=at, sending=0, cancelling=0, finished_at=None)


def done(row: Row, now: float, error_class: str | None = None) -> Row:
    return row._replace(
        state=State.DONE,
        finished_at=now,
        terms=None,
        sending=0,
        doubt_since=None,
        failing_since=None,
        cancelling=0,
        error_class=error_class,
        error=None,
    )


def ended(row: Row, now: float) -> Row:
    """The job gets no further try. Doubt outranks everything else that is known about it."""
    state = State.UNKNOWN if row.doubt_since is not None else State.CANCELLED if row.cancelling else State.FAILED
    return row._replace(state=state, finished_at=now, sending=0, failing_since=None)


def late(row: Row, result: Result, now: float) -> Row | None:
    """What a worker that has lost the job may still change: only its success counts."""
    succeeded = result.verdict is Verdict.HAPPENED or (result.verdict is Verdict.OK and not result.error_class)
    being_settled = row.state == State.RUNNING and row.doubt_since is not None
    if not succeeded or not (row.state in (State.QUEUED, State.UNKNOWN) or being_settled):
        return None
    return noted(done(row, now), now, what="late", outcome="ok", host=result.host)


def hold_reason(row: Row, policy: Policy, now: float, destination: str | None = None) -> str | None:
    """Why a job in doubt must not run again. None if it may, or is not in doubt."""
    if row.doubt_since is None or policy.repeatable:
        return None
    if not policy.dedupes_for or row.first_sent_at is None:
        return "nothing makes it safe to run again"
    if destination and destination != row.destination:
        return "its URL changed, and another receiver cannot know that it is a repeat"
    # One timeout for this request to arrive, and one as a margin.
    if now + 2 * (policy.timeout or 0) > row.first_sent_at + policy.dedupes_for:
        return "the receiver's window for dropping repeats is over"
    return None


def marked(row: Row, policy: Policy, now: float, destination: str) -> Mark:
    """What changes in the row of a delivery whose request is about to leave."""
    first = now if row.first_sent_at is None else row.first_sent_at
    return Mark(row.key, row.created_at, row.revision, now + (policy.timeout or 0), 1, first, destination)


def change(row: Row, now: float) -> Change:
    """The write for a row's new state, with the jobs that tell someone if it ended in trouble."""
    if row.state not in (State.FAILED, State.UNKNOWN) or row.kind == Kind.TROUBLE:
        return Change(row)
    return Change(row, telling(row.key, row.revision, Policy.from_terms(row.terms).tell, now))


def telling(key: str, revision: int, hooks: Sequence[str], now: float) -> list[NewJobs]:
    shared = {"kind": Kind.TROUBLE, "payload": json.dumps(key), "created_at": now, "run_at": now}
    return [
        NewJobs({**shared, "key": f"{name}:{key}:{revision}", "name": name, "lane": str(Lane(name))}) for name in hooks
    ]
