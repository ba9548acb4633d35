"""Turning payloads into queued rows."""

import itertools
import marshal
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from onceper import keys, otel
from onceper.engine import history
from onceper.engine.attempt import current
from onceper.engine.runtime import Runtime
from onceper.errors import InvalidInput, Refused
from onceper.schedule import Duration, seconds
from onceper.store.database import Session
from onceper.store.jobs import NewJobs
from onceper.store.rows import Kind, Lane
from onceper.threads import from_caller

T = TypeVar("T")

CHUNK_JOBS = 2000
CHUNK_BYTES = 4 << 20


class Enqueued(NamedTuple):
    key: str
    created: bool  # false if a job with this key exists, in any state


def enqueue(
    runtime: Runtime,
    lane: Lane,
    payload: str,
    key: str | None,
    *,
    at: datetime | None = None,
    delay: Duration | None = None,
    connection: object = None,
    by: str | None = None,
) -> Enqueued:
    """Queue a payload that is already JSON. `by` is the operator, if one did it."""
    whole_key = _generated(lane) if key is None else keys.given(lane.name, key)
    shared = _shared(runtime, lane, key is not None, at, delay)
    shared["key"], shared["payload"] = whole_key, payload
    if by:
        shared["history"] = history.begun(shared["created_at"], what="enqueue", by=by)
    session = runtime.joined(connection)
    if key is not None:
        _check_unsealed(runtime, lane, {keys.period_in(whole_key)}, session)
    created = runtime.store.jobs.add(NewJobs(shared), session)
    if created and not session:
        runtime.wake([shared["lane"]])
    return Enqueued(shared["key"], bool(created))


def enqueue_many(
    runtime: Runtime,
    lane: Lane,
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
    _shared(runtime, lane, key is not None, at, delay)  # which checks them, before the first payload is read
    import tempfile

    # The chunks wait on disk until the last payload has passed, so memory stays flat.
    with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as spool:
        chunk: list[tuple[str, str]] = []
        sizes, size, periods = [], 0, set()
        for index, payload in enumerate(from_caller(payloads)):
            try:
                text = encode(payload)
                chunk.append((keys.given(lane.name, key(payload)) if key else _generated(lane), text))
            except InvalidInput as error:
                raise InvalidInput(f"item {index}: {error}") from None
            size += len(text)
            if key:
                periods.add(keys.period_in(chunk[-1][0]))
            if len(chunk) == CHUNK_JOBS or size > CHUNK_BYTES:
                sizes.append(spool.write(marshal.dumps(chunk)))
                chunk, size = [], 0
        spool.seek(0)
        session = runtime.joined(connection)
        _check_unsealed(runtime, lane, periods, session)
        added = 0
        for rows in itertools.chain((marshal.loads(spool.read(n)) for n in sizes), [chunk] if chunk else []):
            rows.sort(key=lambda row: row[0])  # in one order everywhere, so that two callers cannot deadlock
            shared = _shared(runtime, lane, key is not None, at, delay)
            added += runtime.store.jobs.add(NewJobs(shared, ("key", "payload"), rows), session)
            if not session:
                runtime.wake([str(lane)])
    return added


def _check_unsealed(runtime: Runtime, lane: Lane, periods: set[str | None], session: Session | None) -> None:
    """Once a period is pruned, no row is left to stop a key that names one of its subjects."""
    if any(periods) and (sealed := runtime.store.jobs.sealed_periods(lane.name, session).intersection(periods)):
        raise Refused(
            f"the key names a subject of {min(sealed)}, which has been pruned, so it may have run already: "
            "to run it anyway, replay with again="
        )


def _generated(lane: Lane) -> str:
    return f"{lane.name}:{keys.unique()}"


def _shared(runtime: Runtime, lane: Lane, keyed: bool, at: datetime | None, delay: Duration | None) -> dict[str, Any]:
    if at is not None and delay is not None:
        raise InvalidInput("give at= or delay=, not both")
    if at is not None and not isinstance(at, datetime):
        raise InvalidInput(f"at must be a datetime, not {type(at).__name__}")
    if at is not None and at.utcoffset() is None:
        raise InvalidInput("at is a naive datetime: give it a time zone, as in datetime.now(UTC)")
    if at is not None and not 1970 < at.year < 9999:
        raise InvalidInput("at must be in the years 1971 to 9998")
    wait = 0 if delay is None else seconds(delay, "delay")
    now, kind = runtime.now(), Kind.KEYED if keyed else Kind.JOB
    if (attempt := current.get()) and attempt.row.kind == Kind.TROUBLE:
        kind = Kind.TROUBLE  # or the failure of a hook's own message would call the hook again, for ever
    return {
        "name": lane.name,
        "version": lane.version,
        "lane": str(lane),
        "kind": kind.value,
        "created_at": now,
        "run_at": at.timestamp() if at else round(now + wait, 6),
        **otel.columns(),
    }
