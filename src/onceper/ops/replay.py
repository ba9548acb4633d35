"""Making up for a period: list its subjects here, and queue what is missing or failed."""

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onceper.engine import enrolment
from onceper.engine.repairs import operator
from onceper.engine.run import Cancellation, Run
from onceper.engine.subjects import Filled, Filler, Subjects, own_jobs, recognise_keyed_jobs
from onceper.errors import InvalidInput, NotFound, Refused
from onceper.fanouts import FanOut, Rejects
from onceper.jobs import Job
from onceper.model import history, keys, local_times, transitions
from onceper.model.job import Kind, Lane, NewJob, Row
from onceper.model.local_times import When
from onceper.ops.period_names import PeriodName, period_named
from onceper.ops.words import left_alone, plural
from onceper.registry import Registry
from onceper.schedule import Period
from onceper.store.jobs import NewJobs

MAX_LABEL_BYTES = 100
TAKE_OVER_SECONDS = 30  # how long a replay may make no progress before a worker takes it over


@dataclass(frozen=True)
class Listing:
    """One fan-out's tick in one period."""

    registry: Registry
    fan_out: FanOut
    period: Period
    tick: float | None  # under local=True, when the period begins anywhere

    def run(self, key: str, subject: str | None = None, when: When | None = None) -> Run:
        """A run that has no row, for calling a user's function outside a worker."""
        zone, tick, *_ = when or When(self.period.zone.key, self.tick)
        row = Row._make([None] * len(Row._fields))._replace(
            key=key,
            version=self.fan_out.job.version,
            attempt=1,
            kind=Kind.SUBJECT,
            tick=tick,
            period=str(self.period),
            zone=zone,
            subject=subject,
            listed_at=self.tick if when and self.fan_out.is_local else None,
        )
        return Run(row, self.registry.runtime, Cancellation())

    @contextmanager
    def calling(self, name: str, run: Run, first: object, *, commits: bool = True) -> Iterator[Any]:
        """Yields what a user's function returns, while its services are open."""
        function = self.registry.build().handlers[name].work.function
        given = {Run: run, Period: run.period}
        with self.registry.services.for_one_call(function, given, commits=commits) as services:
            value = function(services, given, first)
            yield self.registry.event_loop.run(_awaited(value)) if inspect.isawaitable(value) else value

    def chunks(self, rejects: Rejects) -> Iterator[Subjects]:
        name, times = self.fan_out.name, self.fan_out.times(self.period, self.tick, is_local=self.fan_out.is_local)
        with self.calling(name, self.run(f"{name}:{self.period}"), self.period) as listed:
            yield from self.fan_out.chunks(listed, times, self.registry.event_loop, rejects)


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def listings(registry: Registry, job: str | Job[Any], label: PeriodName) -> list[Listing]:
    found, fan_outs = [], registry.fan_outs_of(job)
    for fan_out in fan_outs:
        schedule = registry.build().timers[fan_out.name].schedule
        period = period_named(label, fan_out.unit, schedule.zone, registry.runtime.clock.now())
        if period.unit == fan_out.unit:
            tick = local_times.opens_at(period) if fan_out.is_local else local_times.first_tick(schedule, period)
            found.append(Listing(registry, fan_out, period, tick))
    if not found:
        example = Period.containing(registry.runtime.clock.now(), fan_outs[0].unit, "UTC")
        raise InvalidInput(
            f"{label} is a {period.unit}, but {fan_outs[0].job.name} goes by {example.unit}, as in {example}"
        )
    if len(labels := {str(listing.period) for listing in found}) > 1:
        if exact := [listing for listing in found if str(listing.period) == str(label)]:
            return exact
        raise InvalidInput(f"{label} could mean {' or '.join(sorted(labels))}: name the fan-out, or write the label")
    return found


@dataclass
class Replayed(Filled):
    period: str = ""  # its label
    rejects: Rejects = field(default_factory=Rejects)
    seen: str | None = None  # of a preview: given to the replay, it keeps that from queueing more than was counted

    @property
    def queued(self) -> int:
        return self.new + self.retried


def told(done: Replayed) -> list[str]:
    """What came of a replay, a sentence for each outcome."""
    queued = f"Queued {plural(done.queued)}: {done.new:,} new, {done.retried:,} that had failed."
    is_empty = not (done.queued or done.left or done.rejects.count)
    return [queued, *(["The fan-out lists no subject that is due a job."] if is_empty else left_alone(done.left))]


class _Counted(NamedTuple):
    """What a preview counted, and when."""

    jobs: int
    at: float

    def __str__(self) -> str:
        return f"{self.jobs}@{self.at!r}"

    @classmethod
    def parse(cls, seen: str) -> "_Counted":
        jobs, _, at = seen.partition("@")
        try:
            return cls(int(jobs), float(at))
        except ValueError:
            raise InvalidInput("seen must be the text that a preview gave, unchanged") from None


def replay(
    registry: Registry,
    job: str | Job[Any],
    period: PeriodName,
    subject: object = None,
    *,
    again: str | None = None,
    by: str | None = None,
    preview: bool = False,
    seen: str | None = None,
    progress: Callable[[int], None] = lambda count: None,
) -> Replayed:
    """With `preview`, count what it would do and queue nothing.

    With a preview's `seen`, it leaves the jobs that have failed since, and refuses if more are missing by now.
    """
    counted = None if seen is None else _Counted.parse(seen)
    failed_by = counted.at if counted else None
    if counted and not preview:
        would_queue = replay(registry, job, period, subject, again=again, preview=True, seen=seen).queued
        if would_queue > counted.jobs:
            raise Refused(f"nothing was queued: it would now be {plural(would_queue)}, not {counted.jobs:,}")
    label = "" if again is None else keys.checked(again, "again", MAX_LABEL_BYTES)
    found = listings(registry, job, period)
    names = _prepare(registry, found)
    report, listed = Replayed(period=str(found[0].period)), False
    for listing in _due(found, names):
        name = names[listing.fan_out.name]
        filler = listing.fan_out.filler(registry.runtime, name, listing.period, listing.tick, label, operator(by))
        filler.check_unsealed()
        if subject is None and not preview:
            _replay_whole(listing, filler, report, progress, failed_by)
            continue
        if subject is None:
            chunks = listing.chunks(report.rejects)
        else:
            chunks = _one_subject(listing, filler, keys.subject_text(subject))
        for chunk in chunks:
            listed = True
            filler.replay(chunk, report, preview=preview, failed_by=failed_by)
            progress(len(chunk))
    if subject is not None and not listed:
        raise NotFound(f"{subject!r} has no job to replay for {report.period}, and the fan-out does not list it")
    if preview:
        report.seen = str(_Counted(report.queued, registry.runtime.now()))
    return report


def _prepare(registry: Registry, found: list[Listing]) -> dict[str, str]:
    """Do what a worker of this code does at its start, since none may have started yet.

    Returns the name that the database has for each fan-out.
    """
    runtime = registry.runtime
    app, timers = registry.stored_timers()
    enrolment.link_renamed_jobs(runtime, app, list(timers.values()))
    enrolment.finish_renames(runtime, {*registry.code().jobs, *(timer.name for timer in timers.values())})
    stored = runtime.store.schedules.get([timer.name for timer in timers.values()])
    for timer in (timers[listing.fan_out.name] for listing in found):
        recognise_keyed_jobs(runtime, timer, stored.get(timer.name))
    return {name: timer.name for name, timer in timers.items()}


def _due(found: list[Listing], names: dict[str, str]) -> list[Listing]:
    """Those whose tick has come, or that ran under an earlier spec."""
    first, runtime = found[0], found[0].registry.runtime
    due = [
        listing
        for listing in found
        if (listing.tick and listing.tick <= runtime.now())
        or own_jobs(runtime, names[listing.fan_out.name], str(listing.period))
    ]
    if due:
        return due
    when = f"its tick has not come: it is at {keys.instant(first.tick)}" if first.tick else "it has no tick"
    if first.fan_out.is_local:
        when = f"it has not begun anywhere, and does so at {keys.instant(first.tick or 0)}"
    raise Refused(f"cannot replay {first.period} of {first.fan_out.job.name}: {when}")


def _one_subject(listing: Listing, filler: Filler, subject: str) -> Iterator[Subjects]:
    """With the payload of the job that it has, if today's code reads that, or else as the fan-out lists it."""
    store = filler.runtime.store
    copies = store.periods.copies(filler.ref, [subject]).get(subject, [])
    rows = store.jobs.get([copy.key for copy in copies if not copy.again]).values()
    row = next((row for row in rows if row.version == filler.lane.version), None)
    if row and not transitions.awaits_a_listing(row):
        yield {subject: (row.payload, When(listing.period.zone.key, listing.tick))}
    elif chunk := next((chunk for chunk in listing.chunks(Rejects()) if subject in chunk), None):
        yield {subject: chunk[subject]}


def _replay_whole(
    listing: Listing,
    filler: Filler,
    report: Replayed,
    progress: Callable[[int], None],
    failed_by: float | None,
) -> None:
    """If this process dies halfway, a worker finishes the replay.

    For that it queues a job that would do the same, puts it off again with each chunk, and drops it at the end.
    """
    runtime, periods, now = filler.runtime, filler.runtime.store.periods, filler.runtime.now()
    key = f"{filler.fan_out}:replay:{listing.period}:{keys.unique()}"
    job = NewJob(
        key,
        Lane(filler.fan_out),
        Kind.REPLAY,
        created_at=now,
        run_at=now + TAKE_OVER_SECONDS,
        history=history.begun(now, what="replay", by=filler.by),
        tick=listing.tick,
        period=str(listing.period),
        zone=listing.period.zone.key,
        again=filler.again,
    )
    runtime.store.jobs.add(NewJobs.like(job))
    filler = dataclasses.replace(filler, listing=key)
    begun, rejected_before = False, report.rejects.count
    try:
        for chunk in listing.chunks(report.rejects):
            begun = True
            periods.postpone_replay(key, runtime.now() + TAKE_OVER_SECONDS)
            filler.replay(chunk, report, failed_by=failed_by)
            progress(len(chunk))
    except BaseException as error:
        if begun and not isinstance(error, Refused):
            error.add_note(f"A worker will finish this replay. To stop that: onceper cancel {key}")
        else:
            periods.drop_replay(key)
        raise
    filler.reached_end()
    if report.rejects.count == rejected_before:
        filler.replayed_whole()
    periods.drop_replay(key)
