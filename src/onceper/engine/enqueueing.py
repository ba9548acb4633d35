"""Turning payloads into queued rows."""

import itertools
import marshal
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter
from typing import Protocol, TypeVar

from onceper.engine import tracing
from onceper.engine.carry import Carry
from onceper.engine.effects import current
from onceper.engine.results import Enqueued as Enqueued
from onceper.engine.runtime import Runtime
from onceper.engine.subjects import Calendar, spelled_by
from onceper.errors import InvalidInput, Refused
from onceper.model import history, keys
from onceper.model.job import Kind, Lane, NewJob, checked_priority
from onceper.model.ticks import Timer
from onceper.schedule import Duration, seconds
from onceper.store.database import Session
from onceper.store.jobs import NewJobs
from onceper.store.periods import SUBJECT_COLUMNS, PeriodRef
from onceper.support.threads import from_caller

T = TypeVar("T")

CHUNK_JOBS = 2000
CHUNK_BYTES = 4 << 20
DEBOUNCE_DELAYS = 10  # A debounced job runs at the latest this many times its first delay after the first call.

_Item = tuple[str, str, str | None]  # a job's key, payload and subject


class FanOuts(Protocol):
    """What this code knows of its fan-outs."""

    def calendars(self, job: str) -> Mapping[str, Calendar]:
        """Those of a job's fan-outs, by their names."""

    def stored_timers(self) -> tuple[str, Mapping[str, Timer]]: ...


@dataclass(frozen=True)
class Queue:
    """The way into one lane."""

    runtime: Runtime
    lane: Lane
    fan_outs: FanOuts
    carry: Carry
    priority: int = 0  # of the jobs that are given none
    ordered: bool = False
    expires: Duration | None = None  # the job's option, which a debounced job must have in its row

    def add(
        self,
        payload: str,
        key: str | None,
        *,
        subject: str | None = None,
        priority: int | None = None,
        at: datetime | None = None,
        delay: Duration | None = None,
        expires: Duration | None = None,
        debounce: str | None = None,
        connection: object = None,
        by: str | None = None,
    ) -> Enqueued:
        """Queue a payload that is already JSON. `by` is the operator, if one did it."""
        if self.ordered and debounce is not None:
            raise InvalidInput(f"{self.lane.name} is ordered, so its jobs take no debounce=")
        if debounce is not None and expires is None:
            expires = self.expires
        whole_key = self._generated() if key is None else keys.given(self.lane.name, key)
        job = self._new(key is not None, priority, at, delay, expires, whole_key, payload, subject)
        if debounce is not None:
            job = self._debounced(job, debounce)
        if self.ordered:
            _check_has_subject(whole_key, subject)
        if by:
            job = job._replace(history=history.begun(job.created_at, what="enqueue", by=by))
        session = self.runtime.joined(connection)
        if debounce is not None:
            stored_key = self.runtime.store.jobs.debounce(job, session)
            self.runtime.wake([str(job.placed)], session)
            return Enqueued(stored_key, stored_key == whole_key)
        if key is not None and keys.subject_and_period(whole_key):
            created = self._insert(job, [(whole_key, payload, subject)], self._calendars([whole_key], session), session)
        elif created := self.runtime.store.jobs.add(NewJobs.like(job), session):
            self.runtime.wake([str(job.placed)], session)
        return Enqueued(whole_key, bool(created))

    def add_many(
        self,
        payloads: Iterable[T],
        encode: Callable[[T], str],
        key: Callable[[T], str] | None,
        *,
        subject: Callable[[T, str], str | None] | None,
        priority: int | None,
        at: datetime | None,
        delay: Duration | None,
        expires: Duration | None,
        connection: object,
    ) -> int:
        if isinstance(payloads, str | bytes | Mapping) or not (key is None or callable(key)):
            raise InvalidInput("enqueue_many takes an iterable of payloads, and as key= a function of a payload")
        self._new(key is not None, priority, at, delay, expires)  # which checks them, before the first payload is read
        import tempfile

        # The chunks wait on disk until the last payload has passed, so memory stays flat.
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as spool:
            chunk: list[_Item] = []
            sizes, size = [], 0
            samples: dict[str, str] = {}  # one key for each label that may be a period
            for index, payload in enumerate(from_caller(payloads)):
                try:
                    text = encode(payload)
                    whole_key = keys.given(self.lane.name, key(payload)) if key else self._generated()
                    whose = subject(payload, text) if subject else None
                    if self.ordered:
                        _check_has_subject(whole_key, whose)
                except InvalidInput as error:
                    raise InvalidInput(f"item {index}: {error}") from None
                chunk.append((whole_key, text, whose))
                size += len(text)
                if key and (parts := keys.subject_and_period(whole_key)):
                    samples[parts[1]] = whole_key
                if len(chunk) == CHUNK_JOBS or size > CHUNK_BYTES:
                    sizes.append(spool.write(marshal.dumps(chunk)))
                    chunk, size = [], 0
            spool.seek(0)
            session = self.runtime.joined(connection)
            calendars = self._calendars(samples.values(), session) if samples else []
            added = 0
            for rows in itertools.chain((marshal.loads(spool.read(n)) for n in sizes), [chunk] if chunk else []):
                if not self.ordered:
                    rows.sort(key=itemgetter(0))  # in one order everywhere, so that two callers cannot deadlock
                like = self._new(key is not None, priority, at, delay, expires)
                added += self._insert(like, rows, calendars, session)
        return added

    def single_try(self, payload: str, subject: str | None) -> NewJob:
        """A job that the caller will insert and run itself."""
        return self._new(False, None, None, None, None, self._generated(), payload, subject)._replace(max_attempts=1)

    def _calendars(self, whole_keys: Iterable[str], session: Session | None) -> list[Calendar]:
        """Raises if one of the keys is a subject's in a pruned period, where no row is left to stop a second job."""
        store, name = self.runtime.store, self.lane.name
        in_code, stored = self.fan_outs.calendars(name), store.schedules.fan_outs(session)
        ours = [row for row in stored if row.target == name]
        names = [name]
        if not ours and (renamed := [row for row in stored if row.name in in_code]):
            # No worker of this code has started, so the rename has yet to be recorded.
            app, _ = self.fan_outs.stored_timers()
            for row in (row for row in renamed if row.app == app):
                store.renames.link(name, row.target, session)
                names.append(row.target)
        calendars = [*in_code.values(), *filter(None, map(Calendar.of, ours))]
        for _, label, _, tick in filter(None, (spelled_by(key, calendars) for key in whole_keys)):
            if any(store.periods.sealed(PeriodRef(one, label, "", tick), session) for one in names):
                raise Refused(
                    f"the key names a subject of {label}, which has been pruned, so it may have run already: "
                    "to run it anyway, replay with again="
                )
        return calendars

    def _insert(
        self,
        like: NewJob,
        rows: Sequence[_Item],
        calendars: list[Calendar],
        session: Session | None,
    ) -> int:
        store, added = self.runtime.store, 0
        plain, with_subject, of_periods = [], [], []
        for key, payload, subject in rows:
            if calendars and (columns := spelled_by(key, calendars)):
                of_periods.append((key, *columns, payload))
            elif subject is None:
                plain.append((key, payload))
            else:
                with_subject.append((key, payload, subject))
        lanes, someones = [], like._replace(subject="")
        if plain:
            added += store.jobs.add(NewJobs.like(like, ("key", "payload"), plain), session)
            lanes.append(like.placed)
        if with_subject:
            added += store.jobs.add(NewJobs.like(someones, ("key", "payload", "subject"), with_subject), session)
        if of_periods:
            added += store.periods.add(
                NewJobs.like(someones._replace(kind=Kind.SUBJECT), SUBJECT_COLUMNS, of_periods), session
            )
        if with_subject or of_periods:
            lanes.append(someones.placed)
        if added:
            self.runtime.wake(map(str, lanes), session)
        return added

    def _debounced(self, job: NewJob, label: object) -> NewJob:
        if job.kind == Kind.KEYED:
            raise InvalidInput("give key= or debounce=, not both: a key runs once, and a label again and again")
        until = job.created_at + DEBOUNCE_DELAYS * max(0, job.run_at - job.created_at)
        return job._replace(debounce=keys.checked(label, "debounce"), debounce_until=round(until, 6), revision=1)

    def _generated(self) -> str:
        return f"{self.lane.name}:{keys.unique()}"

    def _new(
        self,
        keyed: bool,
        priority: int | None,
        at: datetime | None,
        delay: Duration | None,
        expires: Duration | None,
        key: str = "",
        payload: str = "",
        subject: str | None = None,
    ) -> NewJob:
        if self.ordered and (priority, at, delay) != (None, None, None):
            raise InvalidInput(f"{self.lane.name} is ordered, so its jobs take no priority=, at= or delay=")
        priority = self.priority if priority is None else checked_priority(priority)
        lasts = None if expires is None else seconds(expires, "expires")
        if lasts == 0:
            raise InvalidInput("expires must be longer than zero")
        wait, carried = checked_wait(at, delay), self.carry.values()
        now, kind = self.runtime.now(), Kind.KEYED if keyed else Kind.JOB
        attempt = current.get()
        # What a trouble hook enqueues may fail and call the hook again, so it must know how long that chain is.
        depth = attempt.claimed.depth if attempt else 0
        run_at = at.timestamp() if at else round(now + wait, 6)
        return NewJob(
            key,
            self.lane,
            kind,
            now,
            run_at,
            payload,
            priority=priority,
            subject=subject,
            trace=tracing.traceparent(),
            depth=depth,
            carried=carried,
            expires=lasts,
            revision=1 if carried or lasts else 0,
        )


def checked_wait(at: datetime | None, delay: Duration | None) -> float:
    """Check both ways to say when a job is due, and return the seconds of `delay`."""
    if at is None:
        return 0 if delay is None else seconds(delay, "delay")
    if delay is not None:
        raise InvalidInput("give at= or delay=, not both")
    if not isinstance(at, datetime):
        raise InvalidInput(f"at must be a datetime, not {type(at).__name__}")
    if at.utcoffset() is None:
        raise InvalidInput("at is a naive datetime: give it a time zone, as in datetime.now(UTC)")
    if not 1970 < at.year < 9999:
        raise InvalidInput("at must be in the years 1971 to 9998")
    return 0


def _check_has_subject(key: str, subject: str | None) -> None:
    if subject is None and not keys.subject_and_period(key):
        raise InvalidInput("an ordered job needs a subject, among whose jobs it keeps its place: give it subject=")
