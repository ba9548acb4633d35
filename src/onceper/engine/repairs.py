"""What an operator's word does to a job. Each repair is a pure function of the row, or raises `Refused`."""

import getpass
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from onceper.engine import second_sends, telling
from onceper.engine.runtime import Runtime
from onceper.errors import Refused
from onceper.model import transitions
from onceper.model.history import noted
from onceper.model.job import MISSED, Kind, Row, State, Version
from onceper.model.policy import Policy
from onceper.store.periods import Copy, PeriodRef
from onceper.support.redact import storable

BATCH = 500
LOCKED_SECONDS = 3  # how long a repair waits for a row that an open transaction holds
CHANGED = "it has changed meanwhile"

_RESOLVE = "resolve it as happened or not happened"


@dataclass(frozen=True)
class Repair:
    name: str
    apply: Callable[[Row, float], Row]
    states: tuple[State, ...]  # the ones that a filter without a state means
    outcome: str | None = None
    # The states in which it still applies to a job that has moved on since it was seen.
    follows_into: tuple[State, ...] = ()


@dataclass
class Repaired:
    changed: int = 0
    left: Counter[str] = field(default_factory=Counter)  # how many were left alone, by reason


def _afresh(row: Row, now: float) -> Row:
    row = row._replace(spent=0, lost=0, asked=0, only_asking=0, doubt_since=None, failing_since=None)
    return transitions.queued(row, now)


def _retry(row: Row, now: float) -> Row:
    policy = Policy.restored(row.terms)
    if row.doubt_since is not None and row.state != State.RUNNING:
        raise Refused(f"it is in doubt, so a retry could do it twice: {_RESOLVE}")
    if row.state == State.QUEUED:
        return row._replace(run_at=min(now, row.run_at))
    if row.state not in (State.FAILED, State.CANCELLED):
        raise Refused(f"it is {row.state}")
    if row.state == State.CANCELLED and row.doubted and not policy.repeats_freely:
        raise Refused(f"it was dismissed while in doubt, so a retry could do it twice: {_RESOLVE}")
    if policy.has_lookup and not policy.delivers and row.error_class == transitions.CANCELLED:
        return _afresh(row, now)._replace(doubt_since=now)  # its handler was cut off, so its lookup goes first
    return _afresh(row, now)


def _retry_among_many(row: Row, now: float) -> Row:
    if row.kind == Kind.CRON:
        raise Refused("it is a cron's old tick: run the cron now, or retry the tick by its key")
    return _retry(row, now)


def _listed(row: Row, now: float) -> Row:
    if row.state not in (State.SKIPPED, State.FAILED, State.CANCELLED, State.QUEUED):
        raise Refused(row.state)
    return transitions.done(row, now)


def _cancel(row: Row, now: float) -> Row:
    if row.state == State.UNKNOWN:
        raise Refused(f"it is in doubt, which cancelling cannot settle: {_RESOLVE}, or dismiss it")
    if row.state not in (State.QUEUED, State.RUNNING):
        return _dismiss(row, now)
    row = row._replace(cancelling=1)
    return row if row.state == State.RUNNING else transitions.ended(row, now)


def _dismiss(row: Row, now: float) -> Row:
    was_missed = row.state == State.SKIPPED and (row.kind == Kind.FAN_OUT or row.error_class == MISSED)
    if row.state not in (State.FAILED, State.UNKNOWN) and not was_missed:
        raise Refused(f"it is {row.state}")
    return transitions.ended(row._replace(cancelling=1, doubt_since=None), now)


def _check_in_doubt(row: Row) -> None:
    if row.state == State.RUNNING:
        raise Refused("it is running")
    if row.doubt_since is None and not (row.doubted and row.state in (State.FAILED, State.CANCELLED)):
        raise Refused(f"it is {row.state}, and not in doubt")


def _happened(row: Row, now: float) -> Row:
    _check_in_doubt(row)
    return transitions.done(row, now)


def _not_happened(row: Row, now: float) -> Row:
    _check_in_doubt(row)
    return _afresh(row._replace(doubted=0), now)


def _ask(row: Row, now: float) -> Row:
    if row.state != State.UNKNOWN:
        raise Refused(f"it is {row.state}")
    return _afresh(row, now)._replace(doubt_since=row.doubt_since)


def _replay(row: Row, now: float) -> Row:
    if row.state != State.FAILED and (row.state, row.kind) != (State.SKIPPED, Kind.SUBJECT):
        raise Refused(f"it is {row.state}")
    return _afresh(row, now)


RETRY = Repair("retry", _retry, (State.FAILED,))
RETRY_MANY = Repair("retry", _retry_among_many, (State.FAILED,))
CANCEL = Repair("cancel", _cancel, (State.QUEUED, State.RUNNING, State.FAILED), None, (State.QUEUED, State.RUNNING))
DISMISS = Repair("dismiss", _dismiss, (State.FAILED, State.UNKNOWN))
HAPPENED = Repair("resolve", _happened, (State.UNKNOWN,), "happened")
NOT_HAPPENED = Repair("resolve", _not_happened, (State.UNKNOWN,), "not_happened")
ASK = Repair("ask", _ask, (State.UNKNOWN,))
LISTED = Repair("replay", _listed, (), "listed", tuple(State))  # for a fan-out's own job, whose work a replay has done
REPLAY = Repair("replay", _replay, (State.FAILED,))


def operator(given: str | None = None) -> str:
    """Who is recorded as having acted."""
    if given:
        return storable(given[:200])
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "someone"
    return f"{user}@{socket.gethostname()}"


def apply(
    runtime: Runtime,
    repair: Repair,
    jobs: Sequence[Version],
    *,
    by: str | None = None,
    progress: Callable[[int], None] = lambda count: None,
) -> Repaired:
    """Repair these jobs, each only if it is still as it was seen."""
    report, by = Repaired(), operator(by)
    for start in range(0, len(jobs), BATCH):
        waiting = batch = {job.key: job for job in jobs[start : start + BATCH]}
        give_up = time.monotonic() + LOCKED_SECONDS
        while waiting := _write(runtime, repair, waiting, by, report):
            if time.monotonic() > give_up:
                report.left["an open transaction holds it"] += len(waiting)
                break
            time.sleep(0.02)
        progress(len(batch))
    return report


def _write(runtime: Runtime, repair: Repair, jobs: dict[str, Version], by: str, report: Repaired) -> dict[str, Version]:
    """Try once, and return the jobs whose write did not apply."""
    now, rows = runtime.now(), list(runtime.store.jobs.get(list(jobs), payloads=False).values())
    report.left += Counter({"there is no such job": len(jobs) - len(rows)})
    copies = second_sends.others(runtime, [row for row in rows if row.state not in second_sends.GOING])
    busy = runtime.store.rules.busy(runtime.store.database.read, [row.rule_id for row in rows if row.rule_id])
    repaired: dict[str, Row] = {}
    for row in rows:
        seen = jobs[row.key]
        try:
            if row.id != seen.id or (row.revision != seen.revision and row.state not in repair.follows_into):
                raise Refused(CHANGED)
            new = repair.apply(row, now)
            if repair is NOT_HAPPENED and second_sends.was_made_good(row, copies.get(row.key, [])):
                new = transitions.done(new, now, second_sends.MADE_GOOD)
            elif new.state == State.QUEUED:
                _check_alone(row, copies.get(row.key, []), repaired)
                _take_turn(row, busy)
            repaired[row.key] = noted(new, now, what=repair.name, outcome=repair.outcome, by=by)
        except Refused as reason:
            report.left[str(reason)] += 1
    changes = [telling.change(row, now) for row in repaired.values()]
    beside_others = [
        (PeriodRef(row.name, row.period or "", tick=row.tick), row, copy)
        for row in repaired.values()
        for copy in copies.get(row.key, [])
        if row.state == State.QUEUED and copy.key not in repaired
    ]
    fence = runtime.store.periods.fence_out(beside_others)
    written = runtime.store.jobs.exchange(changes=changes, first=fence).written if changes else set()
    report.changed += len(written)
    runtime.wake(row.lane for row in repaired.values() if row.state == State.QUEUED)
    with_others = [row for row in repaired.values() if row.state == State.DONE and len(copies.get(row.key, ())) > 1]
    for name, period in {(row.name, row.period or "") for row in with_others}:
        second_sends.close_made_good(runtime, name, period)
    return {key: jobs[key] for key in repaired.keys() - written}


def _check_alone(row: Row, copies: list[Copy], repaired: dict[str, Row]) -> None:
    for copy in copies:
        if copy.key in repaired:
            copy = copy._replace(state=repaired[copy.key].state)
        if second_sends.stands_in_the_way(copy, row):
            other = f"the second send {copy.again!r}" if copy.again else "the original"
            raise Refused(f"{other} is {copy.state}, so its subject could get it twice")


def _take_turn(row: Row, busy: dict[str, bool]) -> None:
    """`busy` has the rules that may not overlap, and whether each has a job waiting or running."""
    if row.rule_id in busy and row.state not in second_sends.GOING:
        if busy[row.rule_id]:
            raise Refused("its rule may not overlap, and has another job waiting or running")
        busy[row.rule_id] = True
