"""Every change of a job's state. Each function is pure: a row goes in, and a row comes out.

`decide` ends a run, and `repair` does what an operator asks. Both are built from `queued`, `done` and `ended`.
For speed, the store has SQL of its own for `claimed` and for a plain `done`, which tests hold equal to these.
"""

from enum import Enum, auto
from typing import Any

from onceper.errors import Refused
from onceper.model.history import entries, noted
from onceper.model.job import (
    BAD_SCHEDULE,
    BAD_ZONE,
    EXPIRED,
    MADE_GOOD,
    MISSED,
    WITHDRAWN,
    Kind,
    Lane,
    NewJob,
    Row,
    State,
)
from onceper.model.local_times import Stamp, When
from onceper.model.outcome import CUT_OFF, OVERDUE, SUCCESSES, Cause, Parking, Result
from onceper.model.policy import Policy
from onceper.model.results import NOT_KEPT

SUSPECT_FROM = 2  # a job that has lost this many workers may be what kills them, unless it was only sending
MAX_LOST = 3  # workers that may die under one job
MAX_ASKED = 15  # lookups in a row that cannot tell

# These are not the job's fault, so they spend none of its attempts.
_BLAMELESS = (Cause.STOPPED, Cause.WORKER_LOST, Cause.WITHHELD)


# The states that a job can enter.


def queued(row: Row, at: float, *, suspect: bool = False) -> Row:
    lane = Lane(row.name, row.version, suspect).for_job(
        row.subject is not None, row.priority, is_due=False, is_debounced=row.debounce is not None
    )
    return row._replace(
        state=State.QUEUED,
        lane=str(lane),
        run_at=at,
        held_by=None,
        release_at=None,
        sending=0,
        cancelling=0,
        finished_at=None,
        # Once it has left the queue, another job may have taken its place as the one that absorbs.
        debounce_until=row.debounce_until if row.state == State.QUEUED else None,
    )


def parked(row: Row, parking: Parking) -> Row:
    """A queued job that is set aside. `Turns` in the store moves jobs between lanes too, but changes no state."""
    return row._replace(
        lane=str(Lane.parse(row.lane).beside(parking.part)),
        origin=parking.origin,
        held_by=parking.held_by,
        release_at=parking.release_at,
        gives_up_at=parking.gives_up_at or row.gives_up_at,
    )


def claimed(row: Row, policy: Policy, worker: str, now: float) -> Row:
    return row._replace(
        state=State.RUNNING,
        worker=worker,
        terms=policy.stored,
        started_at=now,
        deadline=None if policy.timeout is None else now + policy.timeout,
        attempt=row.attempt + (not is_lookup(row, policy)),
    )


def born_running(job: NewJob, policy: Policy, worker: str, now: float) -> NewJob:
    """A cron's run, which is inserted as if it had been claimed at once."""
    return job._replace(
        state=State.RUNNING,
        worker=worker,
        terms=policy.stored,
        run_at=now,
        started_at=now,
        deadline=None if policy.timeout is None else now + policy.timeout,
        attempt=1,
    )


def marked(row: Row, policy: Policy, now: float, destination: str, origin: str) -> Row:
    """A delivery whose request is about to leave. Once this is stored, the job may have happened."""
    return row._replace(
        sending=1,
        deadline=now + policy.time_to_answer(origin),
        first_sent_at=now if row.first_sent_at is None else row.first_sent_at,
        destination=destination,
        origin=origin,
        gives_up_at=None,
    )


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


def succeeded(row: Row, result: Result, now: float) -> Row:
    """A run's own success, with its value. It may come with a remark, such as that the value could not be kept."""
    return done(row, now, result.error_class)._replace(error=result.detail, result=result.value)


def ended(row: Row, now: float) -> Row:
    """The job gets no further try. Doubt outranks everything else that is known about it."""
    if row.doubt_since is not None:
        state = State.UNKNOWN
    elif row.cancelling:
        state = State.CANCELLED
    else:
        state = State.FAILED
    return row._replace(state=state, finished_at=now, sending=0, failing_since=None)


def skipped(row: Row, result: Result, now: float) -> Row:
    return row._replace(state=State.SKIPPED, finished_at=now, error_class=result.error_class, error=result.detail)


# Jobs that expire.

TOO_LATE = Result(Cause.MISSED, EXPIRED, "it had not started by the time that it expired")


def has_expired(row: Row, usual: float | None, now: float) -> bool:
    """For a job that is queued or has just been claimed. `usual` is its handler's `expires`."""
    expires = usual if row.expires is None else row.expires
    earlier_runs = row.attempt - (row.state == State.RUNNING)
    return bool(expires and not earlier_runs and row.doubt_since is None and now >= row.run_at + expires)


def _uncounted(row: Row) -> Row:
    """The run is taken off the count of attempts. The job has started all the same, so it no longer expires."""
    return row._replace(attempt=row.attempt - 1, expires=0)


# The end of a run.


def is_lookup(row: Row, policy: Policy) -> bool:
    """Whether a job is claimed for its lookup, not for its handler."""
    return row.doubt_since is not None and policy.has_lookup


def decide(row: Row, result: Result, policy: Policy, now: float) -> Row:
    """The next state of a running job."""
    match result.cause:
        case Cause.MISSED:
            return skipped(row._replace(attempt=row.attempt - 1, started_at=None), result, now)
        case Cause.UNSTARTED:
            return _handed_back(row, result, policy, now)
        case _ if is_lookup(row, policy):
            what, new = "lookup", _after_lookup(row, result, policy, now)
        case Cause.SNOOZED:
            what, new = "snooze", _snoozed(row, result, now)
        case Cause.HOLD:
            what, new = "hold", ended(row._replace(attempt=row.attempt - 1, error=result.detail), now)
        case Cause.RESTED_OUT:
            untried = row._replace(attempt=row.attempt - 1, error_class=result.error_class, error=result.detail)
            what, new = "rest", _given_up(untried, policy, now)
        case Cause.NOTHING_TO_SEND if row.doubt_since is not None:
            why = "an earlier request may have arrived, and the handler now has nothing to send"
            what, new = "attempt", ended(row._replace(error=why), now)
        case Cause.OK | Cause.NOTHING_TO_SEND:
            what, new = "attempt", succeeded(row, result, now)
            if result.exit_status is None and result.detail is None:  # so there is nothing to tell in the history
                return new
        case _:
            what, new = "attempt", _after_failure(_counted(row, result, policy, now), result, policy, now)
    return noted(
        new,
        now,
        what=what,
        attempt=row.attempt,
        started_at=row.started_at,
        worker=row.worker,
        outcome=result.word,
        error=result.detail,
        host=result.host,
        exit_status=result.exit_status,
        output=result.output,
    )


def overdue(row: Row, policy: Policy, now: float) -> Row | None:
    """A delivery whose thread has outlived the deadline is in doubt. It keeps its mark until that thread ends.

    None if its options would have it looked up or repeated: neither is safe yet, so it stays running.
    """
    new = decide(row, OVERDUE, policy, now)
    return new._replace(sending=1) if new.state == State.UNKNOWN else None


def is_overdue(row: Row) -> bool:
    return row.state == State.UNKNOWN and bool(row.sending)


def after_overdue(row: Row, ran: Row, result: Result, policy: Policy, now: float) -> Row:
    """The thread has ended without a success, and may know better than the deadline did. `ran` is the claimed row."""
    running = row._replace(state=State.RUNNING, finished_at=None, spent=ran.spent, failing_since=ran.failing_since)
    new = decide(running._replace(doubt_since=ran.doubt_since, doubted=ran.doubted), result, policy, now)
    if new.state != State.UNKNOWN:
        return new
    new = row._replace(sending=0, error_class=new.error_class, error=new.error)
    return noted(new, now, what="late", outcome=result.word, error=result.detail)


def without_value(row: Row) -> Row:
    """The handler's own transaction has finished the job, and the run has since ended with no value."""
    why = "its result was not kept: the handler did not return after complete_in"
    return row._replace(result=None, error_class=NOT_KEPT, error=why)


def late(row: Row, result: Result, now: float) -> Row | None:
    """What a worker that has lost the job may still change: only its success counts."""
    if result.cause not in (Cause.OK, Cause.HAPPENED):
        return None
    is_waiting = row.state in (State.QUEUED, State.UNKNOWN)
    is_being_settled = row.state == State.RUNNING and row.doubt_since is not None
    was_given_up = row.state in (State.FAILED, State.CANCELLED) and row.doubted
    if is_waiting or is_being_settled or was_given_up:
        return noted(succeeded(row, result, now), now, what="late", outcome="ok", host=result.host)
    if row.state == State.DONE and not row.result and row.error_class is None and (result.value or result.detail):
        # The handler's own transaction, a lookup or a person has finished the job, and none of them knew the value.
        return succeeded(row, result, now)._replace(finished_at=row.finished_at)
    return None


def _snoozed(row: Row, result: Result, now: float) -> Row:
    if row.doubt_since is None:  # It is no longer failing, whatever its earlier runs did.
        row = row._replace(failing_since=None, error_class=None, error=None)
    row = _uncounted(row)
    return ended(row, now) if row.cancelling else queued(row, now + (result.after or 0))


def _handed_back(row: Row, result: Result, policy: Policy, now: float) -> Row:
    if not is_lookup(row, policy):
        row = _unsent(row)._replace(attempt=row.attempt - 1)
    if row.cancelling:
        return ended(row, now)
    at = row.run_at if result.after is None else now + result.after
    row = queued(row, at, suspect=Lane.parse(row.lane).suspect)
    return parked(row, result.parking) if result.parking else row


def _unsent(row: Row) -> Row:
    """Nothing left in this run. So if its mark opened the receiver's window for repeats, that is taken back."""
    opened_now = row.doubt_since is None and (row.first_sent_at or 0) >= (row.started_at or 0)
    return row._replace(first_sent_at=None) if opened_now else row


def _after_lookup(row: Row, result: Result, policy: Policy, now: float) -> Row:
    if result.cause is Cause.HAPPENED:
        return done(row, now)
    if row.only_asking:
        return ended(row, now)
    if result.cause is Cause.NOT_HAPPENED:
        return _cleared(row, result, policy, now)
    if row.cancelling:
        return ended(row, now)
    if result.cause is Cause.TOO_EARLY:
        return queued(row, now + (result.after or 0))

    lost_its_worker = result.cause is Cause.WORKER_LOST
    row = row._replace(lost=row.lost + lost_its_worker, asked=row.asked + (result.cause not in _BLAMELESS))
    if row.asked >= MAX_ASKED or (lost_its_worker and row.lost >= MAX_LOST):
        return ended(row, now)
    wait = _backoff(row, result, policy, row.asked) if row.asked else 0
    return queued(row, now + wait, suspect=lost_its_worker and row.lost >= SUSPECT_FROM)


def _cleared(row: Row, result: Result, policy: Policy, now: float) -> Row:
    """The lookup says that it did not happen, so the job goes on as after any failure."""
    row = row._replace(doubt_since=None, doubted=0, asked=0)
    if row.cancelling or row.lost >= MAX_LOST or _is_out_of_attempts(row, policy):
        return ended(row, now)
    at = now + _backoff(row, result, policy, row.spent) if row.spent else row.run_at
    return queued(row, at, suspect=row.lost >= SUSPECT_FROM and not policy.delivers)


def _counted(row: Row, result: Result, policy: Policy, now: float) -> Row:
    """Count a failure against the job's limits, and raise the doubt that it leaves."""
    if result.cause in (Cause.UNREACHABLE, Cause.WITHHELD):
        row = _unsent(row) if policy.delivers else row
    elif not policy.delivers and row.first_sent_at is None:  # a plain job has no mark, so its start stands for one
        row = row._replace(first_sent_at=row.started_at)
    if _may_have_happened(row, result.cause, policy):
        row = row._replace(doubted=1)
        if row.doubt_since is None and not policy.repeats_freely:
            row = row._replace(doubt_since=now)
    return row._replace(
        spent=row.spent + (result.cause not in _BLAMELESS),
        lost=row.lost + (result.cause is Cause.WORKER_LOST),
        failing_since=row.failing_since or now,
        error_class=result.error_class,
        error=result.detail,
    )


def _may_have_happened(row: Row, cause: Cause, policy: Policy) -> bool:
    if cause in (Cause.DOUBT, Cause.UNJUDGED):
        return True
    if row.kind == Kind.CRON:
        return False
    if policy.delivers:
        return cause in CUT_OFF and bool(row.sending)
    if cause in CUT_OFF:
        return cause is not Cause.CANCELLED
    # A handler may have had its effect before any error. That counts as doubt only where a lookup can settle it.
    return cause in (Cause.ERROR, Cause.UNREACHABLE) and policy.has_lookup


def _after_failure(row: Row, result: Result, policy: Policy, now: float) -> Row:
    cause, in_doubt = result.cause, row.doubt_since is not None
    if row.cancelling or cause in (Cause.PERMANENT, Cause.UNJUDGED) or (cause in CUT_OFF and row.kind == Kind.CRON):
        return ended(row, now)
    if in_doubt and policy.has_lookup:
        return queued(row, _time_to_ask(row, policy, now))
    if in_doubt and not (policy.dedupes_for or policy.repeatable):
        return ended(row, now)
    if row.lost >= MAX_LOST:
        return _given_up(row, policy, now)
    match cause:
        case Cause.STOPPED:
            return queued(row if in_doubt else _uncounted(row), row.run_at)
        case Cause.WORKER_LOST:
            return queued(row, row.run_at, suspect=row.lost >= SUSPECT_FROM and not row.sending)
        case Cause.WITHHELD:
            doubling = 2 ** min(row.attempt - 1, 10)
            return queued(row, now + min(doubling, _backoff(row, result, policy, row.attempt)))
    if _is_out_of_attempts(row, policy):
        return _given_up(row, policy, now)
    return queued(row, _time_to_retry(row, result, policy, now))


def _given_up(row: Row, policy: Policy, now: float) -> Row:
    """A job that is safe to repeat needs nobody to find out what happened, so it has simply failed."""
    return ended(row._replace(doubt_since=None) if policy.repeatable else row, now)


def _is_out_of_attempts(row: Row, policy: Policy) -> bool:
    usual = policy.attempts_under_a_rule if row.kind == Kind.RULE else policy.attempts
    return row.spent >= (row.max_attempts or usual)


# When a job runs next, and whether one in doubt may.


def failures_after(row: Row, result: Result, policy: Policy) -> int:
    """The number of failures that the wait after this result goes by, or 0 if no backoff can follow it."""
    if result.cause in (
        *SUCCESSES,
        Cause.HAPPENED,
        Cause.PERMANENT,
        Cause.UNJUDGED,
        Cause.UNSTARTED,
        Cause.SNOOZED,
        Cause.MISSED,
        Cause.TOO_EARLY,
        Cause.RESTED_OUT,
    ):
        return 0
    if result.cause is Cause.NOT_HAPPENED:
        return row.spent
    if is_lookup(row, policy):
        return row.asked + 1
    return 0 if _is_out_of_attempts(row._replace(spent=row.spent + 1), policy) else row.spent + 1


def _backoff(row: Row, result: Result, policy: Policy, failures: int) -> float:
    return policy.delay(row.key, failures) if result.delay is None else result.delay


def _time_to_ask(row: Row, policy: Policy, now: float) -> float:
    quiet_from = row.deadline if row.deadline and _may_work_until_deadline(row, policy) else now
    return max(now, quiet_from + (policy.settle or 0))


def _time_to_ask_about_ended(row: Row, settle: float, now: float) -> float:
    """A job that has ended may have skipped the wait after its last run, and a "no" before that would repeat it."""
    runs = (entry for entry in reversed(entries(row)) if entry.get("what") in ("attempt", "late", "lookup"))
    last_run: dict[str, Any] = next(runs, {})
    if last_run.get("what") == "lookup":
        return now
    quiet_from: float = last_run.get("at") or row.finished_at or now
    if _may_work_until_deadline(row, Policy.restored(row.terms)):
        quiet_from = max(quiet_from, row.deadline or 0)
    return max(now, quiet_from + settle)


def _may_work_until_deadline(row: Row, policy: Policy) -> bool:
    """A receiver, or a worker that we have lost, may still be at work until the deadline."""
    return policy.delivers or row.error_class == Cause.WORKER_LOST


def _time_to_retry(row: Row, result: Result, policy: Policy, now: float) -> float:
    if result.cause is Cause.ASKED_TO_RETRY and result.after is not None:
        return now + result.after
    at = now + _backoff(row, result, policy, row.spent)
    if (latest := last_call(row, policy)) is not None:
        if now < latest:
            at = min(at, latest)
        elif row.doubt_since == now:  # so late in the window, only the first repeat is worth hurrying
            at = min(at, (now + (row.first_sent_at or 0) + policy.window) / 2)
    return max(at, now + (result.after or 0))


def last_call(row: Row, policy: Policy) -> float | None:
    """By when a job in doubt should be repeated, to be inside its receiver's window even if a worker is late."""
    if row.doubt_since is None or row.first_sent_at is None or not policy.dedupes_for:
        return None
    return row.first_sent_at + policy.window - min(policy.window / 4, 3600)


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
    until_deadline = policy.time_to_answer(row.origin) if _may_work_until_deadline(row, policy) else 0
    return until_deadline + (policy.settle or 0)


# What upkeep does to jobs that have ended.


def for_a_new_lookup(row: Row, settle: float, now: float) -> Row | None:
    """A job that ended `unknown` before its name had a lookup is handed to that lookup once."""
    if row.state != State.UNKNOWN or row.cancelling or Policy.restored(row.terms).has_lookup:
        return None
    if is_overdue(row):  # Queueing it would forget that its call may still be going.
        return None
    return queued(row._replace(only_asking=1), _time_to_ask_about_ended(row, settle, now))


def made_good(row: Row, now: float) -> Row:
    """Another send has done what this job was for. One in doubt stays so, since its subject may have had both."""
    return row if row.state == State.UNKNOWN else done(row, now, MADE_GOOD)


# What a listing does under local=True.


def _has_started(row: Row) -> bool:
    """A run that was taken off the count of attempts leaves its trace in `expires`."""
    return bool(row.attempt or row.doubted or row.expires == 0)


def awaits_a_listing(row: Row) -> bool:
    """Whether a listing ended the job, and so a later one may bring it back."""
    ends = ((State.CANCELLED, WITHDRAWN), (State.FAILED, BAD_ZONE), (State.FAILED, BAD_SCHEDULE))
    return row.listed_by is not None and (row.state, row.error_class) in ends


def relisted(row: Row, when: When | None, listing: Stamp, now: float) -> Row | None:
    """A subject's job after a listing, or None if it stays as it is. `when` is None for a subject that is gone."""
    is_unstarted = row.state == State.QUEUED and not _has_started(row)
    if not (is_unstarted or awaits_a_listing(row)) or (row.listed_at or 0) > listing.began_at:
        return None
    has_job, is_withdrawn = when is not None and when.has_job, row.state == State.CANCELLED
    # A subject that has left one of a job's fan-outs may be taken up by another.
    if row.listed_by != listing.fan_out and not is_withdrawn:
        return None
    new = row._replace(listed_by=listing.fan_out, listed_at=listing.began_at)
    if not when or not has_job:
        why = "its schedule has no tick in the period" if when else "its subject is no longer listed"
        new = ended(new._replace(cancelling=1, error_class=WITHDRAWN, error=why), now)
        return None if is_withdrawn else noted(new, now, what="listing", outcome=WITHDRAWN, error=why)
    new = new._replace(zone=when.zone, tick=when.tick, error_class=when.error_class, error=when.error, cancelling=0)
    if when.error_class:
        is_known = (row.error_class, row.error) == (when.error_class, when.error)
        return None if is_known else noted(ended(new, now), now, what="listing", outcome=when.error_class)
    if is_unstarted and (row.zone, row.tick) == (when.zone, when.tick):
        return None
    return noted(
        queued(new, max(now, when.tick or now)), now, what="listing", outcome="moved" if is_unstarted else "back"
    )


def superseded(row: Row, began_at: float, now: float) -> Row | None:
    """A failed listing once a whole one, which began at this instant, has done its work. None for any other job."""
    has_failed = row.state == State.FAILED or (row.state == State.QUEUED and row.attempt > 0)
    if row.kind not in (Kind.FAN_OUT, Kind.RELIST) or not has_failed or (row.started_at or 0) > began_at:
        return None
    return noted(done(row, now), now, what="listing", outcome="superseded")


# What an operator's word does.

_RESOLVE = "resolve it as happened or not happened"


class Action(Enum):
    RETRY = auto()
    RETRY_AMONG_MANY = auto()  # the job was chosen by a filter, not by its key
    RUN_NOW = auto()  # the operator has seen that the job waits for its time
    RESCHEDULE = auto()  # it needs a time too, so `rescheduled` does it
    CANCEL = auto()
    DISMISS = auto()
    HAPPENED = auto()
    NOT_HAPPENED = auto()
    ASK = auto()  # have the lookup asked again
    REPLAY = auto()
    LISTED = auto()  # a replay has done the work of a fan-out's own job


def repair(row: Row, action: Action, now: float, settle: float | None = None) -> Row:
    """Raises `Refused`, with the reason, if the action is not safe or makes no sense for this job.

    Only `ASK` needs `settle`. It is that of the workers' present code, and None if they have no lookup for the job.
    """
    match action:
        case Action.RETRY_AMONG_MANY if row.kind == Kind.CRON:
            raise Refused("it is a cron's old tick: run the cron now, or retry the tick by its key")
        case Action.RETRY_AMONG_MANY if row.state == State.QUEUED and row.doubt_since is None:
            if row.failing_since is None:
                raise Refused("it has not failed, and waits for its own time")
            if row.run_at <= now:
                raise Refused("it is due already")
            return _brought_forward(row, now)
        case Action.RETRY if row.state == State.QUEUED and row.run_at > now and _was_put_back(row):
            raise Refused("it has been retried already, and waits for its own time: reschedule it to run it sooner")
        case Action.RUN_NOW if row.state == State.QUEUED:
            return _retried(row, now)
        case Action.RETRY | Action.RETRY_AMONG_MANY:
            return _retried(row, now)
        case Action.CANCEL:
            return _cancelled(row, now)
        case Action.DISMISS:
            return _dismissed(row, now)
        case Action.HAPPENED:
            return done(_in_doubt(row), now)
        case Action.NOT_HAPPENED:
            return _afresh(_in_doubt(row)._replace(doubted=0), now)
        case Action.ASK if row.state == State.UNKNOWN:
            if settle is None:
                raise Refused(f"the workers have no lookup for it: {_RESOLVE}")
            return _for_its_lookup(row, settle, now)
        case Action.REPLAY if row.state == State.FAILED or (row.state, row.kind) == (State.SKIPPED, Kind.SUBJECT):
            return _afresh(row, now)
        case Action.LISTED if row.state in (State.SKIPPED, State.FAILED, State.CANCELLED, State.QUEUED):
            return done(row, now)
    raise Refused(f"it is {row.state}")


def _afresh(row: Row, now: float) -> Row:
    row = row._replace(spent=0, lost=0, asked=0, failing_since=None, gives_up_at=None)
    row = row._replace(only_asking=0, doubt_since=None)
    if _has_started(row):
        return queued(row, now)
    if row.listed_by and row.error_class:  # It expired or its listing was bad, so only its tick says when it is due.
        return queued(row._replace(error_class=None, error=None), max(now, row.tick or now))
    new = queued(row, max(now, row.run_at))
    if row.debounce is not None and new.run_at > now:  # If it absorbed no later calls, it would hold them up.
        return new._replace(debounce_until=max(row.debounce_until or 0, new.run_at))
    return new


def _for_its_lookup(row: Row, settle: float, now: float) -> Row:
    at = _time_to_ask_about_ended(row, settle, now)
    return _afresh(row, now)._replace(doubt_since=row.doubt_since or now, run_at=at)


def rescheduled(row: Row, at: float) -> Row:
    """Raises `Refused`, as `repair` does."""
    if row.state != State.QUEUED:
        raise Refused(f"it is {row.state}")
    if row.doubt_since is not None:
        raise Refused(f"it is in doubt, and its time is chosen to keep a repeat safe: {_RESOLVE}")
    if row.debounce_until is not None:
        row = row._replace(debounce_until=max(row.debounce_until, at))
    return queued(row._replace(gives_up_at=None), at, suspect=Lane.parse(row.lane).suspect)


def with_fresh_key(row: Row) -> Row:
    """Raises `Refused`, as `repair` does. The receiver has not seen the new key, so its window has not begun."""
    if row.doubted or row.doubt_since is not None:
        raise Refused(f"a try may have had its effect, which a new key would repeat: {_RESOLVE} first")
    return row._replace(fresh_keys=row.fresh_keys + 1, first_sent_at=None)


def _retried(row: Row, now: float) -> Row:
    policy = Policy.restored(row.terms)
    if row.doubt_since is not None and row.state != State.RUNNING:
        raise Refused(f"it is in doubt, so a retry could do it twice: {_RESOLVE}")
    if row.state == State.QUEUED:
        return _brought_forward(row, now) if row.run_at > now else row
    if row.state not in (State.FAILED, State.CANCELLED) and (row.state, row.error_class) != (State.SKIPPED, EXPIRED):
        raise Refused(f"it is {row.state}")
    if row.state == State.CANCELLED and awaits_a_listing(row):
        raise Refused("it was withdrawn, and comes back when a listing or a replay has its subject again")
    if row.state == State.CANCELLED and row.doubted and not policy.repeats_freely:
        raise Refused(f"it was dismissed while in doubt, so a retry could do it twice: {_RESOLVE}")
    if policy.settle is not None and not policy.delivers and row.error_class == Cause.CANCELLED:
        return _for_its_lookup(row, policy.settle, now)  # Its handler was cut off, and may have had its effect.
    return _afresh(row, now)


def _was_put_back(row: Row) -> bool:
    """Whether a retry has queued this job, which never started. The same retry, given twice, must not run it early."""
    return not _has_started(row) and any(entry.get("what") == "retry" for entry in entries(row))


def _brought_forward(row: Row, now: float) -> Row:
    """The early try is an extra one, or hurrying a job while its receiver is down would use up its attempts."""
    return row._replace(run_at=now, spent=max(0, row.spent - 1))


def _cancelled(row: Row, now: float) -> Row:
    match row.state:
        case State.UNKNOWN:
            raise Refused(f"it is in doubt, which cancelling cannot settle: {_RESOLVE}, or dismiss it")
        case State.RUNNING:
            return row._replace(cancelling=1)  # its worker sees this, and cuts the run off
        case State.QUEUED:
            return ended(row._replace(cancelling=1), now)
    return _dismissed(row, now)


def _dismissed(row: Row, now: float) -> Row:
    was_missed = row.state == State.SKIPPED and (row.kind == Kind.FAN_OUT or row.error_class == MISSED)
    if row.state not in (State.FAILED, State.UNKNOWN) and not was_missed:
        raise Refused(f"it is {row.state}")
    return ended(row._replace(cancelling=1, doubt_since=None), now)


def _in_doubt(row: Row) -> Row:
    if row.state == State.RUNNING:
        raise Refused("it is running")
    if row.doubt_since is None and not (row.doubted and row.state in (State.FAILED, State.CANCELLED)):
        raise Refused(f"it is {row.state}, and not in doubt")
    return row
