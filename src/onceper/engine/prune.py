"""How long finished jobs are kept, and what is left behind when they go."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from onceper import keys
from onceper.engine.runtime import Runtime
from onceper.schedule import Period
from onceper.store.pruning import Expired, Shelf
from onceper.store.rows import Kind, State, Total

BATCH = 2000
DAY = 86400
SHORT_KEEP, LONG_KEEP = 7 * DAY, 90 * DAY
MIN_TICK_KEEP = 3600  # so that the key still stops a replica that reaches the tick late
_LONGEST = {"day": 25 * 3600, "week": 7 * DAY + 3600, "month": 32 * DAY, "quarter": 93 * DAY, "year": 367 * DAY}


def kept_for(total: Total, keep: float | None, period: str) -> float:
    """`period` is any label of the fan-out that makes this name's jobs, or empty."""
    if total.kind == Kind.FAN_OUT or total.state in (State.QUEUED, State.RUNNING):
        return math.inf
    if total.kind == Kind.CRON:
        return max(keep or SHORT_KEEP, MIN_TICK_KEEP)
    if total.state in (State.FAILED, State.UNKNOWN):
        return math.inf
    if total.kind == Kind.JOB:
        return keep or SHORT_KEEP
    return max(keep or LONG_KEEP, 2 * _LONGEST[Period.parse(period, "UTC").unit] if period else 0)


def expired(runtime: Runtime, limit: int) -> list[tuple[Shelf, int]]:
    """The groups of jobs that may go, each counted up to `limit`."""
    store, now = runtime.store, runtime.now()
    totals, names = store.search.totals(), store.names.all()
    # Until a fan-out has run, its period is not known here, so it counts as a year.
    periods = {row.target: "2000" for row in store.schedules.get().values() if row.kind == Kind.FAN_OUT}
    periods |= {total.name: total.period for total in totals if total.period}
    cutoffs: dict[tuple[str, str, str], float] = {}
    for total in totals:
        keep = names[total.name].keep if total.name in names else None
        if total.jobs and (kept := kept_for(total, keep, total.period or periods.get(total.name, ""))) < math.inf:
            group = total.name, total.state, total.kind
            cutoffs[group] = min(now - kept, cutoffs.get(group, now))
    return store.pruning.counts([Shelf(*group, at) for group, at in cutoffs.items()], limit)


def count_expired(runtime: Runtime) -> int:
    return sum(count for _, count in expired(runtime, 2**31 - 1))


def prune(runtime: Runtime, seconds: float = math.inf, progress: Callable[[int], None] = lambda count: None) -> bool:
    """Delete what has expired, a batch of each group in turn. Returns false if the time ran out first."""
    deadline, shelves = time.monotonic() + seconds, [shelf for shelf, _ in expired(runtime, 1)]
    for shelf in shelves:
        if time.monotonic() > deadline:
            return False
        jobs = runtime.store.pruning.oldest(shelf, BATCH)
        progress(deleted := _delete(runtime, shelf, jobs) if jobs else 0)
        if deleted and len(jobs) == BATCH:
            shelves.append(shelf)
    return True


def _delete(runtime: Runtime, shelf: Shelf, jobs: list[Expired]) -> int:
    seal = {(job.period, job.again) for job in jobs if job.period}
    if shelf.kind == Kind.KEYED:  # one whose key spells `subject:period` stood in for that subject
        for label in {job.key.rpartition(":")[2] for job in jobs if job.key.count(":") == 2}:
            with suppress(ValueError, OverflowError):
                if Period.parse(label, "UTC").end.timestamp() < runtime.now() - DAY:
                    seal.add((label, ""))
    ran = shelf.state != State.SKIPPED
    newest = {job.rule_id: job.key for job in sorted(jobs) if job.rule_id and shelf.state == State.DONE}
    return runtime.store.pruning.delete(
        shelf,
        [job.key for job in jobs],
        seal=list(seal),
        successes=[(id, key.removeprefix(f"{keys.of_rule(shelf.name, id)}:")) for id, key in newest.items()],
        last_run=max(jobs).key if shelf.kind == Kind.CRON and ran else None,
    )
