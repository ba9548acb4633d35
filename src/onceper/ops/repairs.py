"""What an operator's word does to a job. Each repair is a pure function of the row, or raises `Refused`."""

import getpass
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from onceper.engine import outcome
from onceper.engine.history import noted
from onceper.engine.runtime import Runtime
from onceper.errors import Refused
from onceper.redact import storable
from onceper.store.jobs import Change
from onceper.store.rows import Kind, Row, State

BATCH = 500
LOCKED_SECONDS = 3  # how long a repair waits for a row that an open transaction holds


@dataclass(frozen=True)
class Repair:
    name: str
    apply: Callable[[Row, float], Row]
    states: tuple[State, ...]  # the ones that a filter without a state means
    outcome: str | None = None


@dataclass
class Repaired:
    changed: int = 0
    left: Counter[str] = field(default_factory=Counter)  # how many were left alone, by reason


def _afresh(row: Row, now: float) -> Row:
    return outcome.queued(row._replace(spent=0, lost=0, asked=0, doubt_since=None, failing_since=None), now)


def _retry(row: Row, now: float) -> Row:
    if row.doubt_since is not None and row.state != State.RUNNING:
        raise Refused("it is in doubt, so a retry could do it twice: resolve it as happened or not happened")
    if row.state == State.QUEUED:
        return row._replace(run_at=min(now, row.run_at))
    if row.state not in (State.FAILED, State.CANCELLED):
        raise Refused(f"it is {row.state}")
    return _afresh(row, now)


def _retry_among_many(row: Row, now: float) -> Row:
    if row.kind == Kind.CRON:
        raise Refused("it is a cron's old tick: run the cron now, or retry the tick by its key")
    return _retry(row, now)


def _listed(row: Row, now: float) -> Row:
    if row.state not in (State.SKIPPED, State.FAILED, State.CANCELLED, State.QUEUED):
        raise Refused(row.state)
    return outcome.done(row, now)


def _cancel(row: Row, now: float) -> Row:
    if row.state == State.UNKNOWN:
        raise Refused("it is in doubt, which cancelling cannot settle: resolve it as happened or not happened")
    missed_period = row.state == State.SKIPPED and row.kind == Kind.FAN_OUT
    if row.state not in (State.QUEUED, State.RUNNING, State.FAILED) and not missed_period:
        raise Refused(f"it is {row.state}")
    row = row._replace(cancelling=1)
    return row if row.state == State.RUNNING else outcome.ended(row, now)


def _resolve(row: Row, now: float, happened: bool) -> Row:
    if row.state == State.RUNNING:
        raise Refused("it is running")
    if row.doubt_since is None:
        raise Refused(f"it is {row.state}, and not in doubt")
    return outcome.done(row, now) if happened else _afresh(row, now)


def _replay(row: Row, now: float) -> Row:
    if row.state != State.FAILED:
        raise Refused(row.state)
    return _afresh(row, now)


RETRY = Repair("retry", _retry, (State.FAILED,))
RETRY_MANY = Repair("retry", _retry_among_many, (State.FAILED,))
CANCEL = Repair("cancel", _cancel, (State.QUEUED, State.RUNNING, State.FAILED))
HAPPENED = Repair("resolve", lambda row, now: _resolve(row, now, True), (State.UNKNOWN,), "happened")
NOT_HAPPENED = Repair("resolve", lambda row, now: _resolve(row, now, False), (State.UNKNOWN,), "not_happened")
LISTED = Repair("replay", _listed, (), "listed")  # for a fan-out's own job, whose work a replay has done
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
    keys: Sequence[str],
    *,
    by: str | None = None,
    states: Sequence[str] = tuple(State),
    progress: Callable[[int], None] = lambda count: None,
) -> Repaired:
    """Repair these jobs, if they are still in one of `states`. A row that changes meanwhile is judged again."""
    report, by = Repaired(), operator(by)
    for start in range(0, len(keys), BATCH):
        batch = waiting = keys[start : start + BATCH]
        give_up = time.monotonic() + LOCKED_SECONDS
        while waiting:
            now, rows, changes = runtime.now(), runtime.store.jobs.get(waiting), list[Change]()
            report.left += Counter({"there is no such job": len(waiting) - len(rows)})
            for row in rows.values():
                try:
                    if row.state not in states:
                        raise Refused(f"it is {row.state} now")
                    if time.monotonic() > give_up and waiting is not batch:
                        raise Refused("an open transaction holds it")
                    new = noted(repair.apply(row, now), now, what=repair.name, outcome=repair.outcome, by=by)
                    changes.append(outcome.change(new, now))
                except Refused as reason:
                    report.left[str(reason)] += 1
            written = runtime.store.jobs.exchange(changes=changes).written if changes else set()
            report.changed += len(written)
            runtime.wake(row.lane for row, _ in changes if row.state == State.QUEUED)
            if waiting := [row.key for row, _ in changes if row.key not in written]:
                time.sleep(0.02)
        progress(len(batch))
    return report
