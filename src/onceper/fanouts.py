"""Fan-outs: a job for each period, which lists the subjects and makes a job for each."""

import itertools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypedDict

from onceper.definition import FAN_OUT, Built, Definition, Setting, one_of
from onceper.engine import tracing
from onceper.engine.effects import Underway
from onceper.engine.enqueueing import CHUNK_JOBS
from onceper.engine.handler import Handler, Step
from onceper.engine.run import Run
from onceper.engine.runtime import Runtime
from onceper.engine.subjects import Filled, Filler, ListingCancelled, Subjects
from onceper.errors import InvalidInput, Permanent, Refused
from onceper.inject.injected import Injected
from onceper.jobs import Job
from onceper.model import history, keys
from onceper.model.job import Kind, Row
from onceper.model.outcome import OK, Cause, Result, cut_off
from onceper.model.policy import Policy
from onceper.model.ticks import CatchUp, Timer
from onceper.schedule import UNITS, Duration, Period, Schedule, Unit, parse
from onceper.support.functions import Mistakes
from onceper.support.threads import EventLoop

FIRST_CHUNK = 16  # chunks grow from this, so that the first jobs start while the listing goes on
TICKS_CHECKED = 800  # of a schedule, for two that fall in one period
REASONS_KEPT = 3


class FanOutOptions(TypedDict, total=False):
    name: str
    catch_up: CatchUp
    timeout: Duration | None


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

    def __init__(
        self, job: Job[Any], spec: str | Schedule, unit: Unit, function: Callable[..., Any], options: FanOutOptions
    ) -> None:
        super().__init__(function, options)
        self.noun = f'fan-out "{spec}" on'
        self.job = job
        self.spec = spec
        self.unit = unit

    def build(self, setting: Setting, mistakes: Mistakes) -> Built | None:
        options, schedule = self.checked_options(mistakes), None
        with mistakes.caught():
            one_of(UNITS)(self.unit, "period")
            schedule = self._schedule(setting)
        function = Injected(self.function, setting.provided, mistakes, [Period, Run], self._bare_first_parameter())
        if not schedule:
            return None
        policy = Policy(timeout=options.get("timeout"), repeatable=True, trouble_hooks=setting.trouble_hooks)
        catch_up = options.get("catch_up", "latest")
        timer = Timer(self.name, schedule, self.function.path, self.where, catch_up, self.job.name, unit=self.unit)
        work = Step(function, period_of, self._conclude, in_thread=True)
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

    def _conclude(self, attempt: Underway, listed: Any) -> Result:
        row, rejects = attempt.claimed, Rejects()
        is_replay = row.kind == Kind.REPLAY
        by = next((entry.get("by") for entry in history.entries(row)), None) if is_replay else None
        filler = self.filler(attempt.runtime, period_of(row), row.tick, row.again, by, row.key)
        try:
            for chunk in self.chunks(listed, attempt.event_loop, rejects, attempt.cancelled.future()):
                if is_replay:
                    filler.replay(chunk, Filled(), failed_by=row.created_at)
                else:
                    filler.add(chunk)
                if attempt.cancelled.reason:
                    raise CancelledError
        except ListingCancelled:
            return cut_off(Cause.CANCELLED)
        except Refused as error:
            raise Permanent(str(error)) from None
        except CancelledError:
            if not attempt.cancelled.reason:
                raise
        # Even a listing that reached its end may be incomplete, if the function saw the cancellation and returned.
        if attempt.cancelled.reason:
            return cut_off(attempt.cancelled.reason)
        if rejects.count:
            return Result(Cause.PERMANENT, "bad_subject", str(rejects))
        if is_replay:
            filler.replayed_whole(row.name)
        return OK

    def filler(
        self, runtime: Runtime, period: Period, tick: float | None, again: str, by: str | None, listing: str = ""
    ) -> Filler:
        return Filler(
            runtime, self.job.lane, period, tick, again, by, listing, tracing.traceparent(), self.job.priority
        )

    def chunks(
        self, listed: Any, event_loop: EventLoop, rejects: Rejects, until: Future[None] | None = None
    ) -> Iterator[Subjects]:
        """What the function listed, a chunk at a time. A bad subject is set aside, and the others go on."""
        if isinstance(listed, str | bytes) or not isinstance(listed, Iterable | AsyncIterable):
            raise TypeError(f"a fan-out must yield or return its subjects, and this returned a {type(listed).__name__}")
        source = aiter(listed) if isinstance(listed, AsyncIterable) else iter(listed)
        codec = self.job.codec
        is_untyped = codec.takes_anything
        size, position = FIRST_CHUNK, 0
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
            for subject in list(taken):
                try:
                    text = keys.subject_text(subject)
                    chunk[text] = codec.encode(_plain(subject, text) if is_untyped else subject)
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
