"""Fan-outs: a job for each period, which lists the subjects and makes a job for each."""

import itertools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

from onceper.definition import FAN_OUT, Built, Definition, Setting, one_of
from onceper.engine import relisting, repairs, tracing
from onceper.engine.effects import Underway
from onceper.engine.enqueueing import CHUNK_JOBS
from onceper.engine.handler import Handler, Step
from onceper.engine.local_listing import LocalFiller, Overtaken
from onceper.engine.run import Run
from onceper.engine.runtime import Runtime
from onceper.engine.subjects import Filled, Filler, ListingCancelled, Subjects
from onceper.errors import InvalidInput, Permanent, Refused, Retry
from onceper.inject.injected import Injected
from onceper.jobs import Job
from onceper.model import history, keys
from onceper.model.job import Kind, Row
from onceper.model.local_times import LocalTimes, Stamp, When
from onceper.model.outcome import OK, Cause, Result, cut_off
from onceper.model.policy import Policy
from onceper.model.ticks import CatchUp, Timer
from onceper.schedule import UNITS, Duration, Period, Schedule, Unit, parse
from onceper.support.functions import Mistakes
from onceper.support.threads import EventLoop

FIRST_CHUNK = 16  # chunks grow from this, so that the first jobs start while the listing goes on
TICKS_CHECKED = 800  # of a schedule, for two that fall in one period
REASONS_KEPT = 3
DEFAULT_RELIST = 3600.0

Times = Callable[[str | ZoneInfo | None, str | Schedule | None], When]  # of a subject, by its zone and schedule


@dataclass(frozen=True, slots=True)
class Subject:
    """What a fan-out with `local=True` lists. The zone and the schedule each default to the fan-out's."""

    id: str | int | UUID
    zone: str | ZoneInfo | None = None
    schedule: str | Schedule | None = None


class FanOutOptions(TypedDict, total=False):
    name: str
    catch_up: CatchUp
    timeout: Duration | None
    local: bool
    relist: Duration


@dataclass
class Rejects:
    """The subjects that no job could be made for."""

    count: int = 0
    reasons: list[str] = field(default_factory=list)

    def add(self, position: int, error: Exception) -> None:
        self.count += 1
        if len(self.reasons) < REASONS_KEPT:
            self.reasons.append(f"item {position}: {error}")

    def __str__(self) -> str:
        return f"{self.count} of the subjects got no job ({'; '.join(self.reasons)})"


class FanOut(Definition):
    kind = FAN_OUT
    # The build sets these two.
    schedule: Schedule
    relist: float | None

    def __init__(
        self, job: Job[Any], spec: str | Schedule, unit: Unit, function: Callable[..., Any], options: FanOutOptions
    ) -> None:
        super().__init__(function, options)
        self.noun = f'fan-out "{spec}" on'
        self.job = job
        self.spec = spec
        self.unit = unit
        self.is_local = options.get("local") is True

    def build(self, setting: Setting, mistakes: Mistakes) -> Built | None:
        options, schedule = self.checked_options(mistakes), None
        with mistakes.caught():
            one_of(UNITS)(self.unit, "period")
            schedule = self._schedule(setting)
        function = Injected(self.function, setting.provided, mistakes, [Period, Run], self._bare_first_parameter())
        if "relist" in options and not self.is_local:
            mistakes.add("relist= is for a fan-out with local=True; any other lists once a period")
        if self.is_local and self.job.options.get("ordered"):
            mistakes.add(f"{self.job.name} is ordered, so its jobs cannot wait for their own times under local=True")
        if not schedule:
            return None
        self.schedule = schedule
        self.relist = options.get("relist", DEFAULT_RELIST) if self.is_local else None
        policy = Policy(timeout=options.get("timeout"), repeatable=True, trouble_hooks=setting.trouble_hooks)
        catch_up = options.get("catch_up", "latest")
        timer = Timer(
            self.name,
            schedule,
            self.function.path,
            self.where,
            catch_up,
            self.job.name,
            unit=self.unit,
            relist=self.relist,
        )
        work = Step(function, self._begin, self._conclude, in_thread=True)
        return Built(Handler(self.name, policy, work), timer)

    def _bare_first_parameter(self) -> str | None:
        """A first parameter with no annotation and no default gets the period."""
        first = next(iter(self.own_parameters), None)
        return first.name if first and first.annotation is first.empty and first.default is first.empty else None

    def _schedule(self, setting: Setting) -> Schedule:
        schedule = parse(self.spec, setting.zone)
        if schedule.local or (setting.zone is None and str(schedule).startswith("@every")):
            raise ValueError("its periods need a business zone: pass zone= to App, or put CRON_TZ= before the spec")
        if missing := schedule.missing_day:
            raise ValueError(
                f"{missing}, so that month's run would never happen: "
                "for the last day of each month write L, or in an RRULE BYMONTHDAY=-1"
            )
        tick, last = schedule.next(datetime(2024, 1, 1, tzinfo=UTC)), None
        for _ in range(TICKS_CHECKED):
            if not tick:
                break
            period = Period.containing(tick, self.unit, schedule.zone)
            if period == last:
                raise ValueError(f"it fires twice in {period}, and a fan-out runs once a {self.unit}")
            tick, last = schedule.next(tick), period
        return schedule

    def _begin(self, row: Row) -> Period:
        period = period_of(row)
        if row.kind != Kind.REPLAY and (relist := self._relist_of(period, row)):
            relisting.begin(self.job.owner.runtime, row, self.job.name, period, relist)
        return period

    def _relist_of(self, period: Period, listing: Row | None) -> float | None:
        """None unless the period is a local one. Today's spec says nothing about one of a kind that it had before."""
        if period.unit != self.unit:
            return None
        return self.relist or (relisting.relist_of(listing) if listing else None)

    def _conclude(self, attempt: Underway, listed: Any) -> Result:
        row, period, rejects = attempt.claimed, period_of(attempt.claimed), Rejects()
        is_replay = row.kind == Kind.REPLAY
        by = next((entry.get("by") for entry in history.entries(row)), None) if is_replay else None
        filler = self.filler(attempt.runtime, row.name, period, row.tick, row.again, by, row)
        if row.kind == Kind.RELIST and (period.unit != self.unit or attempt.runtime.store.periods.sealed(filler.ref)):
            return OK  # the fan-out has since changed its kind of period, or the period is long over
        times, replayed = self.times(period, row.tick, is_local=isinstance(filler, LocalFiller)), Filled()
        try:
            for chunk in self.chunks(listed, times, attempt.event_loop, rejects, attempt.cancelled.future()):
                if is_replay:
                    filler.replay(chunk, replayed, failed_by=row.created_at)
                else:
                    filler.fill(chunk)
                if attempt.cancelled.reason:
                    raise CancelledError
            # Even a listing that reached its end may be incomplete, if the function saw the cancellation and returned.
            if attempt.cancelled.reason:
                raise CancelledError
            filler.reached_end()
            if rejects.count:
                return Result(Cause.PERMANENT, "bad_subject", str(rejects))
            if replayed.left[repairs.HELD]:  # No operator is there to read that.
                raise Retry("an open transaction holds some of the jobs that it would queue again")
            if is_replay:
                filler.replayed_whole()
            else:
                filler.listed_whole()
        except Overtaken:
            return OK
        except ListingCancelled:
            return cut_off(Cause.CANCELLED)
        except Refused as error:
            raise Permanent(str(error)) from None
        except CancelledError:
            if not attempt.cancelled.reason:
                raise
            return cut_off(attempt.cancelled.reason)
        return OK

    def filler(
        self,
        runtime: Runtime,
        stored_name: str,
        period: Period,
        tick: float | None,
        again: str,
        by: str | None,
        listing: Row | None = None,
    ) -> Filler:
        """`listing` is the job that lists, unless an operator's process does."""
        stored = runtime.store.schedules.get([stored_name]).get(stored_name)
        began_at = listing.started_at if listing and listing.started_at else runtime.now()
        stamp = Stamp(stored.id if stored else stored_name, began_at)
        key, trace = listing.key if listing else "", tracing.traceparent()
        plain = Filler(
            runtime, self.job.lane, period, tick, stored_name, stamp, again, by, key, trace, self.job.priority
        )
        if not (relist := self._relist_of(period, listing)):
            return plain
        hooks = self.job.owner.trouble_hooks
        return LocalFiller(**vars(plain), relist=relist, created_at=stored.since if stored else 0, trouble_hooks=hooks)

    def times(self, period: Period, tick: float | None, *, is_local: bool) -> Times:
        """Unless the period is local, all its subjects have the fan-out's own tick."""
        if is_local:
            return LocalTimes(self.schedule, period).of
        same = When(period.zone.key, tick)
        return lambda zone, schedule: same

    def chunks(
        self, listed: Any, times: Times, event_loop: EventLoop, rejects: Rejects, until: Future[None] | None = None
    ) -> Iterator[Subjects]:
        """What the function listed, a chunk at a time. A bad subject is set aside, and the others go on."""
        if isinstance(listed, str | bytes) or not isinstance(listed, Iterable | AsyncIterable):
            raise TypeError(f"a fan-out must yield or return its subjects, and this returned a {type(listed).__name__}")
        source = aiter(listed) if isinstance(listed, AsyncIterable) else iter(listed)
        codec = self.job.codec
        is_untyped = codec.takes_anything
        size, position, usual = FIRST_CHUNK, 0, times(None, None)
        while True:
            taken: list[Any] = []
            failure = None
            try:
                if isinstance(source, AsyncIterator):
                    event_loop.run(_take(source, size, taken), until=until)
                else:
                    taken.extend(itertools.islice(source, size))
            except Exception as error:
                failure = error  # those listed before it still get their jobs
            chunk: Subjects = {}
            for item in list(taken):
                try:
                    subject, when = self._with_time(item, times) if isinstance(item, Subject) else (item, usual)
                    text = keys.subject_text(subject)
                    chunk.setdefault(text, (codec.encode(_plain(subject, text) if is_untyped else subject), when))
                except InvalidInput as error:
                    rejects.add(position, error)
                position += 1
            if chunk:
                yield chunk
            if failure:
                raise failure
            if len(taken) < size:
                return
            size = min(2 * size, CHUNK_JOBS)

    def _with_time(self, subject: Subject, times: Times) -> tuple[object, When]:
        if not self.is_local and (subject.zone is not None or subject.schedule is not None):
            raise InvalidInput("a Subject with a zone or a schedule needs local=True on its fan-out")
        return subject.id, times(subject.zone, subject.schedule)


def period_of(row: Row) -> Period:
    return Period.parse(row.period or "", row.zone or "UTC")


def _plain(subject: object, text: str) -> int | str:
    """What a handler that declares no type gets for a subject, which may be a UUID or a member of an enum."""
    return int(subject) if isinstance(subject, int) else text


async def _take(source: AsyncIterator[Any], count: int, taken: list[Any]) -> None:
    async for item in source:
        taken.append(item)
        if len(taken) == count:
            break
