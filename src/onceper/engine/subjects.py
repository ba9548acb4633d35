"""Making a subject's job for a period, whether a listing, a replay or `enqueue` asks for it."""

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from onceper.engine import relisting, repairs
from onceper.engine.runtime import Runtime
from onceper.engine.second_sends import stands_in_the_way
from onceper.errors import Refused
from onceper.model import history, keys
from onceper.model.edits import stored_schedule
from onceper.model.job import GOING, SECOND_SEND_FIRST, Kind, Lane, NewJob, Row, State, Version
from onceper.model.local_times import Stamp, When, first_tick
from onceper.model.ticks import ScheduleRow, Timer
from onceper.schedule import Period, Schedule, Unit
from onceper.store.jobs import NewJobs
from onceper.store.listings import Listing
from onceper.store.periods import SUBJECT_COLUMNS, Copy, PeriodRef

BATCH = 2000

Subjects = dict[str, tuple[str, When]]  # the payload and the time of each subject

_WHY_LEFT = {
    State.DONE: "already done",
    State.QUEUED: "still waiting",
    State.RUNNING: "still running",
    State.UNKNOWN: "in doubt",
    State.CANCELLED: "cancelled",
}


class Calendar(NamedTuple):
    """The periods of one fan-out."""

    schedule: Schedule
    unit: Unit

    @classmethod
    def of(cls, row: ScheduleRow) -> "Calendar | None":
        schedule = stored_schedule(row)
        return cls(schedule, cast(Unit, row.unit)) if schedule and row.unit else None

    @functools.lru_cache(maxsize=1024)  # noqa: B019  a batch of keys names the same few periods over and over
    def columns(self, label: str) -> tuple[str, str | None, float | None] | None:
        """The period, zone and tick of a job whose key ends in this label."""
        period = self._period(label)
        return (label, period.zone.key, first_tick(self.schedule, period)) if period else None

    def _period(self, label: str) -> Period | None:
        """The period with exactly this label, if it is of this calendar's kind."""
        try:
            period = Period.parse(label, self.schedule.zone)
            period.end  # noqa: B018  the year 9999 has none
        except (ValueError, OverflowError):
            return None
        return period if (period.unit, str(period)) == (self.unit, label) else None


class ListingCancelled(Refused):
    """An operator has cancelled the job that lists the subjects."""


@dataclass
class Filled:
    new: int = 0
    retried: int = 0
    left: Counter[str] = field(default_factory=Counter)  # how many were left alone, by reason


@dataclass(frozen=True)
class Filler:
    """Gives subjects their jobs in one period."""

    runtime: Runtime
    lane: Lane
    period: Period
    tick: float | None
    fan_out: str  # its name in the database
    stamp: Stamp
    again: str = ""
    by: str | None = None  # the operator who replays
    listing: str = ""  # the key of the job whose cancellation stops this
    trace: str | None = None
    priority: int = 0

    @property
    def ref(self) -> PeriodRef:
        return PeriodRef(self.lane.name, str(self.period), self.again, self.tick)

    def fill(self, subjects: Subjects) -> None:
        """What a listing does with each chunk of its subjects."""
        self.add(subjects)

    def reached_end(self) -> None:
        """The fan-out's function has given its last subject, although some may have been bad."""
        if not self.again:
            self.runtime.store.periods.await_end(self.ref)

    def listed_whole(self) -> None:
        self.runtime.store.listings.record_whole(Listing(self.ref, self.stamp, self.listing))

    def add(self, subjects: Subjects, *, repeats: bool = False) -> int:
        """Make the jobs that are missing, and count them."""
        blank = self._blank()
        jobs = self._jobs(subjects, blank._replace(again=self.again, repeats=int(repeats)))
        originals = None
        if self.again:
            why = f"the second send {self.again!r} was made before it"
            originals = self._jobs(subjects, blank._replace(history=None).skipped(SECOND_SEND_FIRST, why))
        filled = self.runtime.store.periods.fill(self.ref, jobs, self.listing, originals)
        if filled.sealed:
            raise self._pruned()
        if filled.cancelled:
            raise self._cancelled()
        if filled.keys:
            self.runtime.wake([str(blank.placed)])
        return len(filled.keys)

    def replay(
        self, subjects: Subjects, report: Filled, *, preview: bool = False, failed_by: float | None = None
    ) -> None:
        """Make the jobs that are missing, and queue again those that failed: with `failed_by`, no later than that."""
        self.check_unsealed()
        copies = self.runtime.store.periods.copies(self.ref, list(subjects))
        missing: Subjects = {}
        served: Subjects = {}  # they get a second send although an earlier one is done
        failed: list[str] = []
        for subject, listed in subjects.items():
            own = next((copy for copy in copies.get(subject, []) if copy.again == self.again), None)
            if reason := _why_left(own, copies.get(subject, []), failed_by):
                report.left[reason] += 1
            elif own:
                failed.append(own.key)
            elif any(copy.state == State.DONE for copy in copies.get(subject, [])):
                served[subject] = listed
            else:
                missing[subject] = listed
        new, retried, held = (wanted := len(missing) + len(served)), len(failed), 0
        if not preview:
            new = self.add(missing) + (self.add(served, repeats=True) if served else 0)
            rows = self.runtime.store.jobs.get(failed, payloads=False).values() if failed else ()
            repaired = repairs.apply(self.runtime, repairs.REPLAY, list(map(Version.of, rows)), by=self.by)
            retried, held = repaired.changed, repaired.left[repairs.HELD]
        report.new += new
        report.retried += retried
        overtaken = wanted - new + len(failed) - retried - held
        report.left += Counter({"queued by someone else just now": overtaken, repairs.HELD: held})

    def replayed_whole(self) -> None:
        """A replay has reached the end of the fan-out's listing, and so has done the work of the period's own job."""
        store = self.runtime.store
        store.periods.mark_listed(self.ref)
        if not self.again:
            own = filter(self._replay_may_close, own_jobs(self.runtime, self.fan_out, str(self.period)))
            repairs.apply(self.runtime, repairs.LISTED, [Version.of(row) for row in own], by=self.by)
            # One that waits for a retry still has it, since a replay moves and withdraws no job.
            relisting.close_earlier(self.runtime, self.fan_out, str(self.period), self.stamp.began_at, (State.FAILED,))

    def _replay_may_close(self, listing: Row) -> bool:
        return True

    def check_unsealed(self) -> None:
        if self.runtime.store.periods.sealed(self.ref):
            raise self._pruned()

    def _blank(self) -> NewJob:
        """What the jobs of one chunk share."""
        now = self.runtime.now()
        noted = history.begun(now, what="replay", by=self.by) if self.by else None
        job = NewJob("", self.lane, Kind.SUBJECT, now, now, subject="", priority=self.priority, trace=self.trace)
        return job._replace(history=noted)

    def _jobs(self, subjects: Subjects, like: NewJob) -> NewJobs:
        return NewJobs.like(like, SUBJECT_COLUMNS, self._rows(subjects, like.again))

    def _rows(self, subjects: Subjects, again: str) -> list[tuple[str, str, str, str, float | None, str]]:
        name, label = self.lane.name, str(self.period)
        return sorted(
            (keys.of_subject(name, subject, label, again), subject, label, when.zone, when.tick, payload)
            for subject, (payload, when) in subjects.items()
        )

    def _cancelled(self) -> ListingCancelled:
        return ListingCancelled(f"the listing of {self.period} for {self.lane.name} was cancelled")

    def _pruned(self) -> Refused:
        what, label = (f"the second send {self.again!r}", "another") if self.again else (self.period, "an `again`")
        return Refused(
            f"{what} of {self.lane.name} has been pruned, so nothing records who got it; "
            f"to send it regardless, replay with {label} label"
        )


def own_jobs(runtime: Runtime, fan_out: str, period: str) -> list[Row]:
    """The fan-out's own job for a period, under each name that the fan-out has had."""
    names = [fan_out, *(other for name, other in runtime.store.renames.all() if name == fan_out)]
    return list(runtime.store.jobs.get([f"{name}:{period}" for name in names]).values())


def _why_left(own: Copy | None, copies: list[Copy], failed_by: float | None) -> str | None:
    """Why a replay leaves a subject alone. `own` is its job under the replay's label."""
    if own and own.state not in (State.FAILED, State.SKIPPED):
        return _WHY_LEFT[State(own.state)]
    if going := next((copy for copy in copies if copy.state in GOING), None):
        return _WHY_LEFT[State(going.state)]
    if own and (other := next((copy for copy in copies if stands_in_the_way(copy, own)), None)):
        return f"another send is {_WHY_LEFT[State(other.state)].removeprefix('already ')}"
    if own and failed_by is not None and (own.finished_at or 0) > failed_by:
        return "it has failed since"
    return None


def spelled_by(key: str, calendars: list[Calendar]) -> tuple[str, str, str | None, float | None] | None:
    """The subject, period, zone and tick of the job whose key this is, if it is a subject's."""
    if not (parts := keys.subject_and_period(key)):
        return None
    subject, label = parts
    for calendar in calendars:
        if columns := calendar.columns(label):
            return subject, *columns
    return None


def recognise_keyed_jobs(runtime: Runtime, fan_out: Timer, stored: ScheduleRow | None) -> None:
    """Jobs that were enqueued with a subject's key before this fan-out was stored become their subjects' jobs."""
    store = runtime.store
    if not fan_out.unit or (stored and (stored.unit, stored.target) == (fan_out.unit, fan_out.target)):
        return
    if not store.search.totals(fan_out.target, Kind.KEYED):
        return
    calendar, last = Calendar(fan_out.schedule, fan_out.unit), f"{fan_out.target}:"
    while found := store.periods.keys_with_three_parts(fan_out.target, last, BATCH):
        if rows := [(key, *columns) for key in found if (columns := spelled_by(key, [calendar]))]:
            store.periods.make_subjects(rows)
        last = found[-1]
