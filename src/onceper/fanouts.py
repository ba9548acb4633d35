"""Fan-outs: a job for each period, which lists the subjects and makes a job for each."""

import itertools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypedDict

from onceper import keys, otel
from onceper.definition import Built, Definition, Setting, check_catch_up, check_options, duration, one_of
from onceper.engine import history, outcome
from onceper.engine.attempt import Attempt, cut_off
from onceper.engine.handler import Handler, Step
from onceper.engine.policy import Policy
from onceper.engine.result import OK, Result, Verdict
from onceper.engine.run import Run
from onceper.engine.runtime import Runtime
from onceper.engine.subjects import Filled, Filler, ListingCancelled, Subjects
from onceper.engine.ticks import CatchUp, Timer
from onceper.enqueueing import CHUNK_JOBS
from onceper.errors import InvalidInput, Permanent, Refused
from onceper.functions import Mistakes
from onceper.inject.injected import Injected
from onceper.jobs import Job
from onceper.schedule import UNITS, Duration, Period, Schedule, Unit, parse
from onceper.store.rows import Kind, Row
from onceper.threads import Loops

FIRST_CHUNK = 16  # chunks grow from this, so that the first jobs start while the listing goes on
TICKS_CHECKED = 800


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
        self.reasons += [f"item {position}: {error}"][: 3 - len(self.reasons)]

    def __str__(self) -> str:
        return f"{self.count} of the subjects got no job ({'; '.join(self.reasons)})"


class FanOut(Definition):
    def __init__(
        self, job: Job[Any], spec: str | Schedule, unit: Unit, function: Callable[..., Any], options: FanOutOptions
    ) -> None:
        super().__init__(function, options.get("name"))
        self.noun = f'fan-out "{spec}" on'
        self.job = job
        self.spec = spec
        self.unit = unit
        self.options = options

    def build(self, setting: Setting, mistakes: Mistakes) -> Built | None:
        schedule, catch_up = None, self.options.get("catch_up", "latest")
        check_options(self.options, FanOutOptions.__optional_keys__, mistakes)
        with mistakes.caught():
            check_catch_up(catch_up)
        with mistakes.caught():
            one_of(self.unit, UNITS, "period")
            schedule = self._schedule(setting)
        first = next((p for p in self.function.parameters if p.name != "self"), None)
        leading = first.name if first and first.annotation is first.empty and first.default is first.empty else None
        function = Injected(self.function, setting.provided, mistakes, [Period, Run], leading)
        policy = Policy(
            timeout=duration(self.options.get("timeout"), "timeout", mistakes), repeatable=True, tell=setting.tell
        )
        if not schedule:
            return None
        timer = Timer(self.name, schedule, self.function.path, self.where, catch_up, self.job.name, unit=self.unit)
        return Built(Handler(self.name, policy, Step(function, period_of, self._conclude, in_thread=True)), timer)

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

    def _conclude(self, attempt: Attempt, listed: Any) -> Result:
        row, rejects = attempt.claimed, Rejects()
        replays = row.kind == Kind.REPLAY
        by = next((entry.get("by") for entry in history.entries(row)), None) if replays else None
        filler = self.filler(attempt.place.runtime, period_of(row), row.tick, row.again, by, row.key)
        try:
            for chunk in self.chunks(listed, attempt.place.loops, rejects, attempt.cancelled.future()):
                if replays:
                    filler.replay(chunk, Filled(), failed_by=row.created_at)
                else:
                    filler.add(chunk)
                if attempt.cancelled.reason:
                    raise CancelledError
        except ListingCancelled:
            return cut_off(outcome.CANCELLED)
        except Refused as error:
            raise Permanent(str(error)) from None
        except CancelledError:
            if not attempt.cancelled.reason:
                raise
        if attempt.cancelled.reason:  # even at the end, since the function may have seen it and stopped short
            return cut_off(attempt.cancelled.reason)
        if rejects.count:
            return Result(Verdict.PERMANENT, "bad_subject", str(rejects))
        if replays:
            filler.replayed_whole(row.name)
        return OK

    def filler(
        self, runtime: Runtime, period: Period, tick: float | None, again: str, by: str | None, listing: str = ""
    ) -> Filler:
        return Filler(runtime, self.job.lane, period, tick, again, by, listing, otel.columns())

    def chunks(
        self, listed: Any, loops: Loops, rejects: Rejects, until: Future[None] | None = None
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
                    loops.run(_take(source, size, taken), until=until)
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
