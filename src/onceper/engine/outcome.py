"""What becomes of a job after each kind of result. Every function here is pure: a row goes in, a row comes out."""

from onceper.engine.history import noted
from onceper.engine.policy import Policy
from onceper.engine.result import Result, Verdict
from onceper.store.rows import Kind, Lane, Mark, Row, State

SUSPECT_FROM = 2  # a job that has lost this many workers may be what kills them, unless it was only sending
MAX_LOST = 3  # workers that may die under one job
MAX_ASKED = 15  # lookups in a row that cannot tell

# Why a run was cut off.
TIMEOUT, STOPPED, CANCELLED, WORKER_LOST = "timeout", "stopped", "cancelled", "worker_lost"
WITHHELD = "withheld"  # the request could not leave in good time after its mark, so it was kept back
NOTHING_TO_SEND = "nothing_to_send"

_ANSWERS = {
    Verdict.HAPPENED: "happened",
    Verdict.NOT_HAPPENED: "not_happened",
    Verdict.CANNOT_TELL: "cannot_tell",
    Verdict.TOO_EARLY: "too_early",
}


def is_lookup(row: Row, policy: Policy) -> bool:
    """Whether a claimed row is for its lookup, not for its handler."""
    return row.doubt_since is not None and policy.asks


def decide(row: Row, result: Result, policy: Policy, now: float) -> Row:
    """The next state of a running job."""
    if result.verdict is Verdict.MISSED:
        missed = row._replace(state=State.SKIPPED, error_class=result.error_class, error=result.detail)
        return missed._replace(attempt=row.attempt - 1, started_at=None, finished_at=now)
    if result.verdict is Verdict.UNSTARTED:
        return _handed_back(row, result, policy, now)
    if is_lookup(row, policy):
        return _noted(row, _after_lookup(row, result, policy, now), result, "lookup", now)
    if result.verdict is Verdict.HOLD:
        held = row._replace(attempt=row.attempt - 1, error=result.detail)
        return _noted(row, ended(held, now), result, "hold", now)
    if result.verdict is not Verdict.OK:
        return _noted(row, _after_failure(row, result, policy, now), result, "attempt", now)
    if result.error_class == NOTHING_TO_SEND and row.doubt_since is not None:
        held = row._replace(error="an earlier request may have arrived, and the handler now has nothing to send")
        return _noted(row, ended(held, now), result, "attempt", now)
    finished = done(row, now, result.error_class)
    return finished if result.exit_status is None else _noted(row, finished, result, "attempt", now)


def is_plain_success(result: Result) -> bool:
    """Whether `done` is all that there is to record."""
    return result.verdict is Verdict.OK and not result.error_class and result.exit_status is None


def _handed_back(row: Row, result: Result, policy: Policy, now: float) -> Row:
    if not is_lookup(row, policy):
        row = _unsent(row)._replace(attempt=row.attempt - 1)
    at = row.run_at if result.after is None else now + result.after
    return ended(row, now) if row.cancelling else queued(row, at, suspect=Lane.parse(row.lane).suspect)


def _unsent(row: Row) -> Row:
    """Nothing left in this run, so if it began the receiver's window, it has not."""
    began_now = row.doubt_since is None and (row.first_sent_at or 0) >= (row.started_at or 0)
    return row._replace(first_sent_at=None) if began_now else row


def _after_lookup(row: Row, result: Result, policy: Policy, now: float) -> Row:
    if result.verdict is Verdict.HAPPENED:
        return done(row, now)
    if row.only_asking:
        return ended(row, now)
    if result.verdict is Verdict.NOT_HAPPENED:
        row = row._replace(doubt_since=None, doubted=0, asked=0)
        if row.cancelling or row.lost >= MAX_LOST or _is_out_of_attempts(row, policy):
            return ended(row, now)
        at = now + _delay(row, result, policy, row.spent) if row.spent else row.run_at
        return queued(row, at, suspect=row.lost >= SUSPECT_FROM and not policy.delivers)
    if row.cancelling:
        return ended(row, now)
    if result.verdict is Verdict.TOO_EARLY:
        return queued(row, now + (result.after or 0))

    lost = result.error_class == WORKER_LOST
    blameless = lost or result.error_class == STOPPED
    row = row._replace(lost=row.lost + lost, asked=row.asked + (not blameless))
    if row.asked >= MAX_ASKED or (lost and row.lost >= MAX_LOST):
        return ended(row, now)
    return queued(
        row,
        now + (_delay(row, result, policy, row.asked) if row.asked else 0),
        suspect=lost and row.lost >= SUSPECT_FROM,
    )


def _after_failure(row: Row, result: Result, policy: Policy, now: float) -> Row:
    cut = result.error_class if result.verdict is Verdict.CUT else None
    row = _counted(row, result, policy, now)
    in_doubt = row.doubt_since is not None
    if row.cancelling or result.verdict is Verdict.PERMANENT or (cut and row.kind == Kind.CRON):
        return ended(row, now)

    if in_doubt and policy.settle is not None:
        # The far side may still be at work until the deadline, whatever we saw.
        quiet_from = row.deadline if row.deadline and (policy.delivers or cut == WORKER_LOST) else now
        return queued(row, max(now, quiet_from + policy.settle))
    if in_doubt and not (policy.dedupes_for or policy.repeatable):
        return ended(row, now)
    if row.lost >= MAX_LOST:
        return _given_up(row, policy, now)

    if cut == STOPPED:
        return queued(row._replace(attempt=row.attempt - (not in_doubt)), row.run_at)
    if result.error_class == WITHHELD:
        return queued(row, now + min(2 ** min(row.attempt - 1, 10), _delay(row, result, policy, row.attempt)))
    if cut == WORKER_LOST:
        return queued(row, row.run_at, suspect=row.lost >= SUSPECT_FROM and not row.sending)
    if _is_out_of_attempts(row, policy):
        return _given_up(row, policy, now)
    return queued(row, _next_try(row, result, policy, now))


def _counted(row: Row, result: Result, policy: Policy, now: float) -> Row:
    """Count a failure against the job's limits, and raise the doubt that it leaves."""
    cause = result.error_class
    if policy.delivers and cause in ("connect", WITHHELD):
        row = _unsent(row)
    elif not policy.delivers and cause != "connect" and row.first_sent_at is None:
        row = row._replace(first_sent_at=row.started_at)
    if _may_have_happened(row, result, policy):
        row = row._replace(doubted=1)
        if row.doubt_since is None and not policy.repeats_freely:
            row = row._replace(doubt_since=now)
    return row._replace(
        spent=row.spent + (cause not in (STOPPED, WORKER_LOST, WITHHELD)),
        lost=row.lost + (cause == WORKER_LOST),
        failing_since=row.failing_since or now,
        error_class=cause,
        error=result.detail,
    )


def _may_have_happened(row: Row, result: Result, policy: Policy) -> bool:
    if result.verdict is Verdict.DOUBT:
        return True
    if row.kind == Kind.CRON:
        return False
    if policy.delivers:
        return result.verdict is Verdict.CUT and bool(row.sending)
    if result.verdict is Verdict.CUT:
        return result.error_class != CANCELLED
    # A handler may have had its effect before any error. Only a job with a lookup can afford to wonder.
    return result.verdict is Verdict.ERROR and policy.asks


def failures_after(row: Row, result: Result, policy: Policy) -> int:
    """The number of failures that the wait after this result goes by, or 0 if no backoff can follow it."""
    if result.verdict in (Verdict.OK, Verdict.HAPPENED, Verdict.PERMANENT, Verdict.UNSTARTED, Verdict.TOO_EARLY):
        return 0
    if result.verdict is Verdict.NOT_HAPPENED:
        return row.spent
    if is_lookup(row, policy):
        return row.asked + 1
    return 0 if _is_out_of_attempts(row._replace(spent=row.spent + 1), policy) else row.spent + 1


def _delay(row: Row, result: Result, policy: Policy, failures: int) -> float:
    return policy.delay(row.key, failures) if result.delay is None else result.delay


def _is_out_of_attempts(row: Row, policy: Policy) -> bool:
    usual = policy.attempts_under_a_rule if row.kind == Kind.RULE else policy.attempts
    return row.spent >= (row.max_attempts or usual)


def _given_up(row: Row, policy: Policy, now: float) -> Row:
    """A job that is safe to repeat needs nobody to find out what happened, so it has simply failed."""
    return ended(row._replace(doubt_since=None) if policy.repeatable else row, now)


def _next_try(row: Row, result: Result, policy: Policy, now: float) -> float:
    if result.after is not None and result.error_class == "retry":
        return now + result.after
    at = now + _delay(row, result, policy, row.spent)
    if row.doubt_since is not None and row.first_sent_at is not None and policy.dedupes_for:
        # A backoff that would outlast the receiver's window is cut short, with room for a worker to be late.
        last_call = row.first_sent_at + policy.window - min(policy.window / 4, 3600)
        if now < last_call:
            at = min(at, last_call)
        elif row.doubt_since == now:  # so late in the window, only the first repeat is worth hurrying
            at = min(at, (now + row.first_sent_at + policy.window) / 2)
    return max(at, now + (result.after or 0))


def _noted(before: Row, row: Row, result: Result, what: str, now: float) -> Row:
    return noted(
        row,
        now,
        what=what,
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
        only_asking=0,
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
    given_up = row.state in (State.FAILED, State.CANCELLED) and row.doubted
    if not succeeded or not (row.state in (State.QUEUED, State.UNKNOWN) or being_settled or given_up):
        return None
    return noted(done(row, now), now, what="late", outcome="ok", host=result.host)


def hold_reason(row: Row, policy: Policy, now: float, destination: str | None = None) -> str | None:
    """Why a job in doubt must not run again. None if it may, or is not in doubt."""
    if row.doubt_since is None:
        return None
    if row.only_asking:
        return "this worker has no lookup to ask"
    if not policy.dedupes_for or row.first_sent_at is None:
        return None if policy.repeatable else "nothing makes it safe to run again"
    if destination and destination != row.destination:
        return "its URL changed, and another receiver cannot know that it is a repeat"
    if now > row.first_sent_at + policy.window:
        return "the receiver's window for dropping repeats is over"
    return None


def wait_before_no(row: Row, policy: Policy) -> float:
    """How long after the last sign of life of its run a lookup's "no" can be believed."""
    until_deadline = policy.delivers or row.error_class == WORKER_LOST
    return (policy.timeout or 0) * until_deadline + (policy.settle or 0)


def marked(row: Row, policy: Policy, now: float, destination: str) -> Mark:
    """What changes in the row of a delivery whose request is about to leave."""
    first = now if row.first_sent_at is None else row.first_sent_at
    return Mark(row.key, row.id, row.revision, now + (policy.timeout or 0), 1, first, destination)
