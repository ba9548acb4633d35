"""The crons and fan-outs that the database or this code knows, and asking the workers to run one."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from onceper.engine.enqueueing import Enqueued
from onceper.engine.repairs import operator
from onceper.errors import CronRunning, NotFound, Refused
from onceper.model import edits, keys
from onceper.model.job import Kind, Lane, Row, State
from onceper.model.pauses import holds
from onceper.model.records import JobRecord, moment, record
from onceper.model.retention import NameRow
from onceper.model.ticks import ScheduleRow, run_by_hand, schedule_of
from onceper.registry import Registry
from onceper.store.jobs import NewJobs
from onceper.support.suggest import nearest


@dataclass(frozen=True)
class CronRecord:
    name: str
    kind: str  # "cron" or "fan_out"
    spec: str
    zone: str
    function: str
    target: str  # the job that a fan-out makes
    local: bool  # a fan-out with local=True, whose next run is the start of its next period anywhere
    retired: bool  # no worker has it in its code any more
    paused: bool  # a pause holds it, so it will not run at `next_run_at`
    next_run_at: datetime | None
    last_run_at: datetime | None  # the tick of the last run that started, which the next four are about too
    last_started_at: datetime | None  # its tick, once it has been pruned
    last_outcome: State | None
    last_error: str | None
    last_key: str | None  # None once that run has been pruned
    recent: tuple[JobRecord, ...]  # newest first, with skipped and missed ticks

    @property
    def description(self) -> str:
        with suppress(ValueError):
            return schedule_of(self.spec, "UTC").describe()
        return self.spec


class _LastRun(NamedTuple):
    at: datetime | None = None
    outcome: State | None = None
    error: str | None = None
    key: str | None = None
    started_at: datetime | None = None


def schedules(registry: Registry) -> dict[str, ScheduleRow]:
    """As stored, and for one that no replica has started with yet, as this code would store it."""
    stored, now = registry.runtime.store.schedules.get(), registry.runtime.now()
    if not registry.build().timers:
        return stored
    app, timers = registry.stored_timers()
    unknown = [timer for timer in timers.values() if timer.name not in stored]
    return {name: enrolled.row for name, enrolled in edits.enrolled(unknown, {}, app, now).items()} | stored


def all_crons(registry: Registry) -> list[CronRecord]:
    return crons(registry, list(schedules(registry).values()))


def crons_in_code(registry: Registry) -> list[CronRecord]:
    """With this code's schedules, which may have been edited since a replica last stored them."""
    if not registry.build().timers:
        return []
    stored, now = registry.runtime.store.schedules.get(), registry.runtime.now()
    app, timers = registry.stored_timers()
    return crons(registry, [one.row for one in edits.enrolled(list(timers.values()), stored, app, now).values()])


def crons(registry: Registry, rows: list[ScheduleRow], recent: int = 10) -> list[CronRecord]:
    """The records of these schedules. Their recent ticks include those from before a rename."""
    store = registry.runtime.store
    names_of = {row.name: [row.name] for row in rows}
    for name, other in store.renames.all():
        if name in names_of:
            names_of[name].append(other)
    ticks = store.search.newest(sorted({name for names in names_of.values() for name in names}), recent)
    # Skipped and missed ticks may hide the last run, so it is looked for further back.
    hidden = [name for name, jobs in ticks.items() if not any(job.started_at for job in jobs)]
    runs = ticks | (store.search.newest(hidden, 1, started=True) if hidden else {})
    name_rows, pauses = store.names.all(), store.names.pauses()
    found = []
    for row in sorted(rows):
        names, retired = names_of[row.name], row.retired_at is not None
        started = [job for job in _newest_first(runs, names) if job.started_at]
        last = _last_run(started[0] if started else None, [name_rows[name] for name in names if name in name_rows])
        found.append(
            CronRecord(
                name=row.name,
                kind=row.kind,
                spec=row.spec,
                zone=row.zone,
                function=row.function,
                target=row.target,
                local=bool(row.local),
                retired=retired,
                paused=any(holds(pause.name, pause.activity, row.kind, (row.name, row.target)) for pause in pauses),
                next_run_at=None if retired else moment(row.next_at),
                last_run_at=last.at,
                last_started_at=last.started_at or last.at,
                last_outcome=last.outcome,
                last_error=last.error,
                last_key=last.key,
                recent=tuple(map(record, _newest_first(ticks, names)[:recent])),
            )
        )
    return found


def _newest_first(jobs: dict[str, list[Row]], names: list[str]) -> list[Row]:
    own = [job for name in names for job in jobs.get(name, ())]
    return sorted(own, key=lambda job: job.key.partition(":")[2], reverse=True)  # after its name, a key sorts by time


def _last_run(kept: Row | None, names: list[NameRow]) -> _LastRun:
    """Failed runs are kept for longer than others, so one that has been pruned may be the newer."""
    runs = (
        [_LastRun(moment(kept.tick), State(kept.state), kept.error, kept.key, moment(kept.started_at))] if kept else []
    )
    for name in names:
        if name.pruned_key and name.pruned_state:
            runs.append(_LastRun(keys.tick_in(name.pruned_key.partition(":")[2]), State(name.pruned_state)))
    return max(runs, key=lambda run: run.at.timestamp() if run.at else 0, default=_LastRun())


def _named(registry: Registry, name: str) -> ScheduleRow:
    known = schedules(registry)
    if name in registry.build().timers:
        name = registry.stored_timers()[1][name].name
    if name not in known:
        raise NotFound(f"there is no cron named {name!r}{nearest(name, known)}")
    return known[name]


def queue_run(registry: Registry, name: str, by: str | None = None, key: str | None = None) -> Enqueued:
    """Have a worker that has the cron in its code run it now; with a `key`, once for that key."""
    runtime, cron, occasion = registry.runtime, _named(registry, name), keys.asked_for(key)
    store, now, name = runtime.store, runtime.now(), cron.name
    if cron.kind != Kind.CRON:
        raise Refused(f"{name} is a fan-out, which runs once a period: replay a period of {cron.target}")
    while True:
        if occasion and (earlier := store.jobs.on_occasions([(cron.id, occasion)])):
            return Enqueued(earlier[cron.id, occasion], False)
        if worker := store.jobs.running_crons().get(cron.id):
            raise CronRunning(f"{name} is still running, on worker {worker}")
        if (name, 1) not in store.workers.live_names(now):
            raise Refused(f"no live worker has {name} in its code")
        if (lane := str(Lane(name))) in store.jobs.lanes():
            raise CronRunning(f"{name} already has a run waiting")
        job = run_by_hand(name, now, cron.id, occasion, operator(by))
        if store.jobs.add(NewJobs.like(job)):
            runtime.wake([lane])
            return Enqueued(job.key, True)


def retire(registry: Registry, name: str) -> None:
    """Stop expecting the ticks of a schedule that was removed for good. Code that has it brings it back."""
    runtime, row = registry.runtime, _named(registry, name)
    if row.name in runtime.store.workers.live_schedules(runtime.now()):
        raise Refused(f"a live worker has {name} in its code: remove it there, or pause it")
    runtime.store.schedules.retire_one(row.name, runtime.now())
