"""The crons and fan-outs that the database or this code knows, and asking the workers to run one."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from onceper.engine.enqueueing import Enqueued
from onceper.engine.repairs import operator
from onceper.errors import CronRunning, NotFound, Refused
from onceper.model import edits, keys
from onceper.model.job import Kind, Lane, State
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
    next_run_at: datetime | None
    last_run_at: datetime | None
    last_outcome: State | None
    recent: tuple[JobRecord, ...]  # newest first, with skipped and missed ticks

    @property
    def description(self) -> str:
        with suppress(ValueError):
            return schedule_of(self.spec, "UTC").describe()
        return self.spec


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
    timers = registry.build().timers
    return crons(registry, [row for name, row in schedules(registry).items() if name in timers])


def crons(registry: Registry, rows: list[ScheduleRow], recent: int = 10) -> list[CronRecord]:
    """The records of these schedules. Their recent ticks include those from before a rename."""
    store = registry.runtime.store
    names_of = {row.name: [row.name] for row in rows}
    for name, other in store.renames.all():
        if name in names_of:
            names_of[name].append(other)
    ticks = store.search.newest(sorted({name for names in names_of.values() for name in names}), recent)
    name_rows = store.names.all()
    found = []
    for row in sorted(rows):
        names = names_of[row.name]
        own_ticks = [job for name in names for job in ticks.get(name, ())]
        own_ticks.sort(key=lambda job: job.key.partition(":")[2], reverse=True)  # after its name, a key sorts by time
        pruned = [last for name in names if (last := _last_pruned(name_rows.get(name)))]
        found.append(_cron_record(row, tuple(map(record, own_ticks[:recent])), max(pruned, default=None)))
    return found


def _cron_record(
    row: ScheduleRow, recent: tuple[JobRecord, ...], last_pruned: tuple[datetime, State] | None
) -> CronRecord:
    last_run = next(((job.tick, job.state) for job in recent if job.started_at), last_pruned)
    last_run_at, last_outcome = last_run or (None, None)
    retired = row.retired_at is not None
    return CronRecord(
        name=row.name,
        kind=row.kind,
        spec=row.spec,
        zone=row.zone,
        function=row.function,
        target=row.target,
        local=bool(row.local),
        retired=retired,
        next_run_at=None if retired else moment(row.next_at),
        last_run_at=last_run_at,
        last_outcome=last_outcome,
        recent=recent,
    )


def _last_pruned(name: NameRow | None) -> tuple[datetime, State] | None:
    if not (name and name.pruned_key and name.pruned_state):
        return None
    return keys.tick_in(name.pruned_key.partition(":")[2]), State(name.pruned_state)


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
