"""How long finished jobs are kept, and what is left behind when they go."""

import functools
import json
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from onceper.engine.handler import Handler
from onceper.engine.runtime import Runtime
from onceper.model import keys
from onceper.model.job import MISSED, Kind, State
from onceper.model.retention import SHORTER_KEEP_WAITS, NameRow, earlier_keeps, kept_for
from onceper.schedule import Period
from onceper.store.pruning import Expired, ExpiryGroup

BATCH = 2000


def record_names(runtime: Runtime, handlers: Iterable[Handler], *, versions: bool = True) -> None:
    """Store each name's `keep`, its version and its lookup's `settle`. A replaced `keep` holds for another week."""
    now, stored, changed = runtime.now(), runtime.store.names.all(), []
    for handler in handlers:
        before = stored.get(handler.name) or NameRow(handler.name, handler.versions[-1], handler.keep)
        row = before._replace(version=handler.versions[-1]) if versions else before
        row = row._replace(settle=handler.policy.settle)
        if before.keep != handler.keep:
            earlier = dict(earlier_keeps(before, now)) | {before.keep: now + SHORTER_KEEP_WAITS}
            earlier.pop(handler.keep, None)
            row = row._replace(keep=handler.keep, earlier_keeps=json.dumps(list(earlier.items())))
        if row != stored.get(handler.name):
            changed.append(row)
    runtime.store.names.put(changed)


def confirm_keeps(runtime: Runtime) -> None:
    """Have each name's present `keep` take effect now."""
    names = runtime.store.names
    names.put(name._replace(earlier_keeps=None) for name in names.all().values() if name.earlier_keeps)


def expired(runtime: Runtime, limit: int, *, confirmed: bool = False) -> list[tuple[ExpiryGroup, int]]:
    """The groups of jobs that may go, or would after `confirm_keeps`, each counted up to `limit`."""
    store, now = runtime.store, runtime.now()
    totals, names = store.search.totals(), store.names.all()
    # Until a fan-out has run, its period is not known here, so it counts as a year.
    periods = {row.target: "2000" for row in store.schedules.get().values() if row.kind == Kind.FAN_OUT}
    periods |= {total.name: total.period for total in totals if total.period}
    cutoffs: dict[tuple[str, str, str], float] = {}
    for total in totals:
        name = names.get(total.name)
        keeps = [name.keep if name else None, *(keep for keep, _ in earlier_keeps(name, now) if not confirmed)]
        kept = max(kept_for(total, keep, total.period or periods.get(total.name, "")) for keep in keeps)
        if total.jobs and kept < math.inf:
            group = total.name, total.state, total.kind
            cutoffs[group] = min(now - kept, cutoffs.get(group, now))
    return store.pruning.counts([ExpiryGroup(*group, at) for group, at in cutoffs.items()], limit)


def count_expired(runtime: Runtime, *, confirmed: bool = False) -> int:
    return sum(count for _, count in expired(runtime, 2**31 - 1, confirmed=confirmed))


def prune(runtime: Runtime, seconds: float = math.inf, progress: Callable[[int], None] = lambda count: None) -> bool:
    """Delete what has expired, a batch of each group in turn. Returns false if the time ran out first."""
    deadline, groups = time.monotonic() + seconds, [group for group, _ in expired(runtime, 1)]
    for group in groups:
        if time.monotonic() > deadline:
            return False
        jobs = runtime.store.pruning.oldest(group, BATCH)
        periods = {job.key: period for job in jobs if (period := _period_of(job, group))}
        # A job that ran before its period is kept as if it had run in it, or the period would make it again.
        starts = {period: period.start.timestamp() for period in set(periods.values())}
        early = {key: starts[period] for key, period in periods.items() if starts[period] >= group.at}
        spared = early | dict.fromkeys(_open_misses(runtime, group, jobs), runtime.now())
        if spared:
            runtime.store.pruning.keep_from(list(spared.items()))
        going = [job for job in jobs if job.key not in spared]
        progress(deleted := _delete(runtime, group, going, periods) if going else 0)
        if (deleted or spared) and len(jobs) == BATCH:
            groups.append(group)
    return True


def _open_misses(runtime: Runtime, group: ExpiryGroup, jobs: list[Expired]) -> set[str]:
    """The misses that no run has followed. `status` reports them, and would turn healthy if they went."""
    store, found = runtime.store, {job.key for job in jobs}
    if (group.state, group.kind) == (State.SKIPPED, Kind.RULE):
        return store.rules.open_misses(list(found))
    if (group.state, group.kind) == (State.SKIPPED, Kind.CRON):
        newest = store.search.newest([group.name], 1).get(group.name, [])
        return {job.key for job in newest if job.key in found and job.error_class == MISSED}
    return set()


def _period_of(job: Expired, group: ExpiryGroup) -> Period | None:
    """A subject's period, or the one that a given key names for a fan-out that may yet be written."""
    if group.kind == Kind.SUBJECT:
        return _period(job.period or "", job.zone or "UTC")
    parts = keys.subject_and_period(job.key) if group.kind == Kind.KEYED else None
    period = _period(parts[1], "UTC") if parts else None
    return period if period and period.unit != "year" else None  # any four digits would pass for a year


@functools.lru_cache(maxsize=1024)
def _period(label: str, zone: str) -> Period | None:
    with suppress(ValueError):
        return Period.parse(label, zone)
    return None


def _delete(runtime: Runtime, group: ExpiryGroup, jobs: list[Expired], periods: dict[str, Period]) -> int:
    seal = {(job.period or str(periods[job.key]), job.again) for job in jobs if job.period or job.key in periods}
    ran = group.state != State.SKIPPED
    newest = {job.rule_id: job.key for job in sorted(jobs) if job.rule_id and group.state == State.DONE}
    return runtime.store.pruning.delete(
        group,
        [job.key for job in jobs],
        seal=[] if group.kind in (Kind.REPLAY, Kind.RELIST, Kind.AFTER_PERIOD) else list(seal),
        successes=[(id, key.removeprefix(f"{keys.of_rule(group.name, id)}:")) for id, key in newest.items()],
        last_run=max(jobs).key if group.kind == Kind.CRON and ran else None,
    )
