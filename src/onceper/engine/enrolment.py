"""Tells the database which app this code is, and which of its schedules and jobs have been renamed."""

import dataclasses
from collections.abc import Collection, Sequence

from onceper.engine import log, relisting, subjects
from onceper.engine.runtime import Runtime
from onceper.model import edits, identity, keys
from onceper.model.identity import Code, Identity
from onceper.model.job import Kind, State
from onceper.model.ticks import ScheduleRow, Timer, tick_of
from onceper.schedule import Period
from onceper.store.search import Filter
from onceper.support.instants import to_datetime

BATCH = 2000

# What a name that is gone leaves for its successor: all that may still run, or that someone may want to run again.
_UNFINISHED = (State.QUEUED, State.FAILED, State.UNKNOWN, State.CANCELLED, State.SKIPPED)
_HANDED_OVER: dict[str, tuple[str, ...]] = {
    Kind.SUBJECT: _UNFINISHED,
    Kind.FAN_OUT: _UNFINISHED,
    Kind.RELIST: _UNFINISHED,
    Kind.REPLAY: _UNFINISHED,
    Kind.CRON: (State.QUEUED,),
}


def recognise(runtime: Runtime, code: Code, *, record: bool = False) -> Identity:
    """With `record`, the app's row is brought up to date, unless it has never had a schedule."""
    store = runtime.store
    while True:
        apps, live = store.apps.all(), {name for name, _ in store.workers.live_names(runtime.now())}
        found = identity.identify(code, apps, store.schedules.get(), live)
        if not record or found.app in apps or (found.is_new and not code.timers):
            return found
        if store.apps.put(found.app, apps):
            for name, own in found.names.items() if found.is_new else ():
                log.name_taken(name, own)
            return found


def under_own_names(timers: Sequence[Timer], found: Identity) -> list[Timer]:
    def renamed(timer: Timer) -> Timer:
        name = found.names.get(timer.name, timer.name)
        return dataclasses.replace(timer, name=name, target=timer.target if timer.unit else name)

    return [renamed(timer) if timer.name in found.names else timer for timer in timers]


def link_renamed_jobs(runtime: Runtime, app: str, timers: Sequence[Timer]) -> None:
    """Before this code makes any subject's job: a fan-out that had another job is still the same fan-out."""
    store, fan_outs = runtime.store, {timer.name: timer for timer in timers if timer.unit}
    if not fan_outs:
        return
    targets = {timer.target: timer for timer in fan_outs.values()}
    for row in store.schedules.fan_outs(None):
        if row.app == app and (timer := fan_outs.get(row.name)) and timer.target != row.target:
            # Its jobs under the old name must be known as subjects' jobs, or they would stop nothing.
            subjects.recognise_keyed_jobs(runtime, dataclasses.replace(timer, target=row.target), row)
            store.renames.link(timer.target, row.target)
            _take_over(runtime, row.target, timer.target)
    for name, other in store.renames.all():
        if name < other and name in targets and other in targets:  # a job was split in two, or an old name reused
            now = to_datetime(runtime.now())
            both = [targets[name], targets[other]]
            ends = [Period.containing(now, timer.unit, timer.schedule.zone).end for timer in both if timer.unit]
            store.renames.end(name, other, max(ends).timestamp())


def register(runtime: Runtime, app: str, code: Code, names: Collection[str]) -> dict[str, ScheduleRow]:
    """Store and return the rows of the schedules with these names."""
    store, timers = runtime.store, code.timers
    stored = store.schedules.get()
    now = runtime.now()  # after the read, or a cursor that has moved meanwhile would seem to come from a wrong clock
    before = _with_last_runs(runtime, stored, timers)
    enrolled, rows = edits.enrolled(timers, before, app, now, renames=not code.origin.shares_names), {}
    for timer in (timer for timer in timers if timer.name in names):
        name = timer.name
        rows[name], renamed_from = enrolled[name]
        if renamed_from:
            _take_over(runtime, renamed_from, name)
        if name in stored and stored[name].cursor > now:
            store.schedules.forget_missed_after(name, now)
        subjects.recognise_keyed_jobs(runtime, timer, stored.get(name))
        if earlier := before.get(renamed_from or name):
            relisting.after_deploy(runtime, timer, earlier)
    if changed := [row for row in rows.values() if row != stored.get(row.name)]:
        store.schedules.put(changed)
    return rows


def _with_last_runs(runtime: Runtime, rows: dict[str, ScheduleRow], timers: Sequence[Timer]) -> dict[str, ScheduleRow]:
    """Format 1 stored neither a schedule's last occasion nor its kind of period. Its jobs tell both."""
    lacking = [row for row in rows.values() if row.ran_for is None]
    if not lacking:
        return rows
    store, found = runtime.store, dict(rows)
    newest, names = store.search.newest([row.name for row in lacking], 60), store.names.all()
    units = {name: timer.unit for timer in timers if timer.unit for name in (timer.name, timer.target)}
    for row in lacking:
        jobs = [job for job in newest.get(row.name, []) if job.kind == row.kind and not keys.is_by_hand(job.key)]
        if row.kind == Kind.FAN_OUT:
            period = max(jobs, key=lambda job: job.created_at).period if jobs else None
            unit = Period.parse(period, "UTC").unit if period else units.get(row.name) or units.get(row.target)
            found[row.name] = row._replace(unit=unit, ran_for=period or "")
            continue
        ran = [job.key for job in jobs if job.state != State.SKIPPED]
        last = ran[0] if ran else names[row.name].pruned_key if row.name in names else None
        if last and not keys.is_by_hand(last) and (schedule := edits.stored_schedule(row)):
            tick = tick_of(schedule, None, keys.tick_in(last.partition(":")[2]).timestamp())
            found[row.name] = row._replace(ran_for=tick.occasion if tick.spans else "")
    return found


def _take_over(runtime: Runtime, old: str, new: str) -> None:
    """The old name stays paused too, for as long as a replica has it."""
    names = runtime.store.names
    pauses = [pause._replace(name=new, by=f"{pause.by}, as {old}") for pause in names.pauses() if pause.name == old]
    if pauses:
        names.pause(pauses)
    runtime.store.subject_pauses.copy(old, new)
    log.renamed(old, new, paused=bool(pauses))


def finish_renames(runtime: Runtime, ours: Collection[str]) -> None:
    """Once no worker has a former name of ours, take over its unfinished jobs and drop its pause."""
    store = runtime.store
    pairs = [(old, new) for old, new in store.renames.all() if new in ours and old not in ours]
    in_use = store.workers.known_names() if pairs else set()
    for old, new in pairs:
        if old in in_use:
            continue
        for kind, states in _HANDED_OVER.items():
            where = Filter(old, states, kind=kind)
            while (found := store.search.keys(where, BATCH)) and store.renames.hand_over(old, new, found):
                runtime.wake([""])
        if activities := [pause.activity for pause in store.names.pauses() if pause.name == old]:
            store.names.resume(old, activities, runtime.now())
