"""Turning payloads into queued rows."""

import itertools
import marshal
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol, TypeVar

from onceper.engine import tracing
from onceper.engine.effects import current
from onceper.engine.runtime import Runtime
from onceper.engine.subjects import Calendar, spelled_by
from onceper.errors import InvalidInput, Refused
from onceper.model import history, keys
from onceper.model.job import Kind, Lane, NewJob
from onceper.model.ticks import Timer
from onceper.schedule import Duration, seconds
from onceper.store.database import Session
from onceper.store.jobs import NewJobs
from onceper.store.periods import SUBJECT_COLUMNS, PeriodRef
from onceper.support.threads import from_caller

T = TypeVar("T")

CHUNK_JOBS = 2000
CHUNK_BYTES = 4 << 20


class Enqueued(NamedTuple):
    key: str
    created: bool  # false if a job with this key exists, in any state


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

    def add(
        self,
        payload: str,
        key: str | None,
        *,
        at: datetime | None = None,
        delay: Duration | None = None,
        connection: object = None,
        by: str | None = None,
    ) -> Enqueued:
        """Queue a payload that is already JSON. `by` is the operator, if one did it."""
        whole_key = self._generated() if key is None else keys.given(self.lane.name, key)
        job = self._new(key is not None, at, delay, whole_key, payload)
        if by:
            job = job._replace(history=history.begun(job.created_at, what="enqueue", by=by))
        session = self.runtime.joined(connection)
        if key is not None and keys.subject_and_period(whole_key):
            created = self._insert(job, [(whole_key, payload)], self._calendars([whole_key], session), session)
        else:
            created = self.runtime.store.jobs.add(NewJobs.like(job), session)
        if created and not session:
            self.runtime.wake([str(self.lane)])
        return Enqueued(whole_key, bool(created))

    def add_many(
        self,
        payloads: Iterable[T],
        encode: Callable[[T], str],
        key: Callable[[T], str] | None,
        *,
        at: datetime | None,
        delay: Duration | None,
        connection: object,
    ) -> int:
        if isinstance(payloads, str | bytes | Mapping) or not (key is None or callable(key)):
            raise InvalidInput("enqueue_many takes an iterable of payloads, and as key= a function of a payload")
        self._new(key is not None, at, delay)  # which checks them, before the first payload is read
        import tempfile

        # The chunks wait on disk until the last payload has passed, so memory stays flat.
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as spool:
            chunk: list[tuple[str, str]] = []
            sizes, size = [], 0
            samples: dict[str, str] = {}  # one key for each label that may be a period
            for index, payload in enumerate(from_caller(payloads)):
                try:
                    text = encode(payload)
                    whole_key = keys.given(self.lane.name, key(payload)) if key else self._generated()
                except InvalidInput as error:
                    raise InvalidInput(f"item {index}: {error}") from None
                chunk.append((whole_key, text))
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
                rows.sort(key=lambda row: row[0])  # in one order everywhere, so that two callers cannot deadlock
                added += self._insert(self._new(key is not None, at, delay), rows, calendars, session)
                if not session:
                    self.runtime.wake([str(self.lane)])
        return added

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
        rows: Sequence[tuple[str, str]],
        calendars: list[Calendar],
        session: Session | None,
    ) -> int:
        store, plain, subjects = self.runtime.store, [], []
        for key, payload in rows:
            if calendars and (columns := spelled_by(key, calendars)):
                subjects.append((key, *columns, payload))
            else:
                plain.append((key, payload))
        added = store.jobs.add(NewJobs.like(like, ("key", "payload"), plain), session) if plain else 0
        if subjects:
            like = like._replace(kind=Kind.SUBJECT)
            added += store.periods.add(NewJobs.like(like, SUBJECT_COLUMNS, subjects), session)
        return added

    def _generated(self) -> str:
        return f"{self.lane.name}:{keys.unique()}"

    def _new(
        self, keyed: bool, at: datetime | None, delay: Duration | None, key: str = "", payload: str = ""
    ) -> NewJob:
        if at is not None and delay is not None:
            raise InvalidInput("give at= or delay=, not both")
        if at is not None and not isinstance(at, datetime):
            raise InvalidInput(f"at must be a datetime, not {type(at).__name__}")
        if at is not None and at.utcoffset() is None:
            raise InvalidInput("at is a naive datetime: give it a time zone, as in datetime.now(UTC)")
        if at is not None and not 1970 < at.year < 9999:
            raise InvalidInput("at must be in the years 1971 to 9998")
        wait = 0 if delay is None else seconds(delay, "delay")
        now, kind = self.runtime.now(), Kind.KEYED if keyed else Kind.JOB
        attempt = current.get()
        # What a trouble hook enqueues may fail and call the hook again, so it must know how long that chain is.
        depth = attempt.claimed.depth if attempt else 0
        run_at = at.timestamp() if at else round(now + wait, 6)
        return NewJob(key, self.lane, kind, now, run_at, payload, trace=tracing.traceparent(), depth=depth)
