"""Applies an operator's repair to the jobs that they saw, unless one has changed or another job is in its way."""

import getpass
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from onceper.engine import second_sends
from onceper.engine.runtime import Runtime
from onceper.errors import DatabaseError, Refused
from onceper.model import transitions, trouble
from onceper.model.history import noted
from onceper.model.job import GOING, MADE_GOOD, Row, State, Version
from onceper.model.transitions import Action
from onceper.store.jobs import is_about_a_label
from onceper.store.periods import Copy, PeriodRef
from onceper.support.redact import storable

BATCH = 500
HELD = "an open transaction holds it"
LOCKED_SECONDS = 3  # how long a repair waits for a row that an open transaction holds
CHANGED = "it has changed meanwhile"


@dataclass(frozen=True)
class Repair:
    name: str  # for the job's history
    action: Action
    states: tuple[State, ...]  # the ones that a filter without a state means
    outcome: str | None = None
    # The states in which it still applies to a job that has moved on since it was seen.
    follows_into: tuple[State, ...] = ()
    fresh_key: bool = False
    to: float | None = None  # the instant that a job is rescheduled for


class Instead(StrEnum):
    """What may come of a repair, other than what its name says."""

    BROUGHT_FORWARD = auto()  # it was waiting, and is due now
    WAITING = auto()  # it had never started, and waits for its own time again
    STOPPING = auto()  # it was running, and its worker has yet to cut it off
    IN_DOUBT = auto()  # it is tried no more, but may have happened
    MADE_GOOD = auto()  # it is done, since another send is


@dataclass
class Repaired:
    changed: int = 0
    instead: Counter[str] = field(default_factory=Counter)  # some of the changed, by what came of them
    left: Counter[str] = field(default_factory=Counter)  # how many were left alone, by reason


RETRY = Repair("retry", Action.RETRY, (State.FAILED,))
RETRY_WITH_FRESH_KEY = Repair("retry", Action.RETRY, (State.FAILED,), "fresh_key", fresh_key=True)
RUN_NOW = Repair("retry", Action.RUN_NOW, (State.QUEUED,))
RESCHEDULE = Repair("reschedule", Action.RESCHEDULE, (State.QUEUED,))
CANCEL = Repair("cancel", Action.CANCEL, (*GOING, State.FAILED), follows_into=GOING)
DISMISS = Repair("dismiss", Action.DISMISS, (State.FAILED, State.UNKNOWN))
HAPPENED = Repair("resolve", Action.HAPPENED, (State.UNKNOWN,), "happened")
NOT_HAPPENED = Repair("resolve", Action.NOT_HAPPENED, (State.UNKNOWN,), "not_happened")
ASK = Repair("ask", Action.ASK, (State.UNKNOWN,))
LISTED = Repair("replay", Action.LISTED, (), "listed", follows_into=tuple(State))
REPLAY = Repair("replay", Action.REPLAY, (State.FAILED,))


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
                report.left[HELD] += len(waiting)
                break
            time.sleep(0.02)
        progress(len(batch))
    return report


def refusals(runtime: Runtime, repair: Repair, jobs: Sequence[Version]) -> Counter[str]:
    """How many of these jobs `apply` would leave alone, by reason. It changes nothing."""
    return _decide(runtime, repair, {job.key: job for job in jobs}, runtime.now()).left


class _Decided(NamedTuple):
    before: dict[str, Row]
    repaired: dict[str, Row]
    copies: dict[str, list[Copy]]  # the sends that each job's subject has in its period
    left: Counter[str]


def _decide(runtime: Runtime, repair: Repair, jobs: dict[str, Version], now: float) -> _Decided:
    before = runtime.store.jobs.get(list(jobs), payloads=False)
    # A filter gives the newest first. Where only one of several may come back, that is the one.
    rows = [before[key] for key in jobs if key in before]
    left = +Counter({"there is no such job": len(jobs) - len(rows)})
    ended = [row for row in rows if row.state not in GOING]
    copies = second_sends.others(runtime, ended)
    busy = runtime.store.rules.busy(runtime.store.database.read, [row.rule_id for row in rows if row.rule_id])
    labels = runtime.store.jobs.labels_in_use([(row.name, row.debounce) for row in ended if row.debounce])
    names = runtime.store.names.all().values() if repair is ASK else ()
    settles = {name.name: name.settle for name in names}
    repaired: dict[str, Row] = {}
    for row in rows:
        seen = jobs[row.key]
        try:
            if row.id != seen.id or (row.revision != seen.revision and row.state not in repair.follows_into):
                raise Refused(CHANGED)
            new = (
                transitions.repair(row, repair.action, now, settles.get(row.name))
                if repair.to is None
                else transitions.rescheduled(row, repair.to)
            )
            if new.state == State.QUEUED and transitions.is_overdue(row):
                _check_call_is_over(runtime, row)
            if repair.fresh_key:
                new = transitions.with_fresh_key(new)
            if repair is NOT_HAPPENED and second_sends.was_made_good(row, copies.get(row.key, [])):
                new = transitions.made_good(new, now)
            elif new.state == State.QUEUED:
                _check_alone(row, copies.get(row.key, []), repaired)
                _take_turn(row, busy)
                _take_label(row, new, labels)
            repaired[row.key] = new
        except Refused as reason:
            left[str(reason)] += 1
    return _Decided(before, repaired, copies, left)


def _write(runtime: Runtime, repair: Repair, jobs: dict[str, Version], by: str, report: Repaired) -> dict[str, Version]:
    """Try once, and return the jobs whose write did not apply."""
    now = runtime.now()
    before, decided, copies, left = _decide(runtime, repair, jobs, now)
    report.left += left
    repaired = {key: noted(row, now, what=repair.name, outcome=repair.outcome, by=by) for key, row in decided.items()}
    changes = [trouble.change(row, now) for row in repaired.values()]
    beside_others = [
        (PeriodRef(row.name, row.period or "", tick=row.tick), row, copy)
        for row in repaired.values()
        for copy in copies.get(row.key, [])
        if row.state == State.QUEUED and copy.key not in repaired
    ]
    fence = runtime.store.periods.fence_out(beside_others)
    try:
        written = runtime.store.jobs.exchange(changes=changes, first=fence).written if changes else set()
    except DatabaseError as error:
        if not is_about_a_label(error):
            raise
        written = set()  # A call has just taken one of the labels, which the next try will see.
    report.changed += len(written)
    report.instead.update(filter(None, (_instead(repair, before[key], repaired[key], now) for key in written)))
    runtime.wake(row.lane for row in repaired.values() if row.state == State.QUEUED)
    with_others = [row for row in repaired.values() if row.state == State.DONE and len(copies.get(row.key, ())) > 1]
    for name, period in {(row.name, row.period or "") for row in with_others}:
        second_sends.close_made_good(runtime, name, period)
    return {key: jobs[key] for key in repaired.keys() - written}


def _instead(repair: Repair, before: Row, after: Row, now: float) -> Instead | None:
    is_retry = repair.action in (Action.RETRY, Action.RETRY_AMONG_MANY, Action.RUN_NOW)
    if is_retry and before.state == State.QUEUED:
        return Instead.BROUGHT_FORWARD
    if is_retry and after.run_at > now and after.doubt_since is None:
        return Instead.WAITING
    if after.state == State.RUNNING:
        return Instead.STOPPING
    if after.state == State.UNKNOWN:
        return Instead.IN_DOUBT
    return Instead.MADE_GOOD if after.error_class == MADE_GOOD else None


def _check_call_is_over(runtime: Runtime, row: Row) -> None:
    if runtime.store.workers.has_lease(row.worker):
        raise Refused("its call is still going, and may yet happen: wait for its end, or restart its worker")


def _check_alone(row: Row, copies: list[Copy], repaired: dict[str, Row]) -> None:
    for copy in copies:
        if copy.key in repaired:
            copy = copy._replace(state=repaired[copy.key].state)
        if second_sends.stands_in_the_way(copy, row):
            other = f"the second send {copy.again!r}" if copy.again else "the original"
            raise Refused(f"{other} is {copy.state}, so its subject could get it twice")


def _take_turn(row: Row, busy: dict[str, bool]) -> None:
    """`busy` has the rules that may not overlap, and whether each has a job waiting or running."""
    if row.rule_id in busy and row.state not in GOING:
        if busy[row.rule_id]:
            raise Refused("its rule may not overlap, and has another job waiting or running")
        busy[row.rule_id] = True


def _take_label(before: Row, after: Row, in_use: set[tuple[str, str]]) -> None:
    """A job that comes back to absorb calls must be its label's only one, or the last payload might not run last."""
    if before.state != State.QUEUED and after.debounce and after.debounce_until is not None:
        if (after.name, after.debounce) in in_use:
            raise Refused("another job with its debounce label is waiting or running")
        in_use.add((after.name, after.debounce))
