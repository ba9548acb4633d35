"""A job as users see it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from onceper.model import carried, history
from onceper.model.job import HELD, Lane, Part, Row, State
from onceper.model.keys import as_uuid, wire_key
from onceper.model.payloads import plain_text
from onceper.model.progress import RunProgress
from onceper.model.results import as_plain_json
from onceper.model.seen import token
from onceper.support.instants import to_datetime

WAYS_OUT = (
    "It may have happened, so it is not tried again. Find out, then resolve it as happened or not happened. "
    'To settle such jobs unattended, give the job a lookup, dedupes_for= or if_unknown="retry".'
)


@dataclass(frozen=True)
class Entry:
    """One thing that happened to a job."""

    what: str  # "attempt", "lookup", "snooze", "hold", "late", or an operator's "retry", "cancel", "resolve", and so on
    at: datetime  # when it ended
    state: str  # the job's, afterwards
    outcome: str | None = None  # "ok", an error class, or a lookup's answer
    attempt: int | None = None
    started_at: datetime | None = None
    error: str | None = None
    worker: str | None = None
    host: str | None = None
    by: str | None = None  # the operator
    exit_status: int | None = None  # of a crontab's command
    output: str | None = None  # the end of what it wrote, or a Django task's traceback

    @property
    def error_class(self) -> str | None:
        return self.outcome if self.what == "attempt" and self.outcome != "ok" else None

    @property
    def elapsed(self) -> float | None:
        return (self.at - self.started_at).total_seconds() if self.started_at else None


@dataclass(frozen=True)
class JobRecord:
    key: str
    id: int  # never given to another job, as a key is once its job has been pruned
    revision: int  # grows with each change
    name: str
    state: State
    kind: str
    version: int
    attempt: int
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    deadline: datetime | None
    tick: datetime | None
    period: str | None
    zone: str | None  # of its period; under a fan-out with local=True, the subject's own
    subject: str | None
    priority: int
    origin: str | None  # the scheme, host and port that a delivery last went to, or waits for
    set_aside: str | None  # why a queued job is out of the queue: "paused", "resting", "busy", "behind" or "next"
    debounce: str | None  # its label
    progress: RunProgress | None  # what a run last reported
    again: str | None
    rule_id: str | None
    worker: str | None
    error_class: str | None
    error: str | None
    in_doubt_since: datetime | None
    doubted: bool  # a try may have had its effect, and no lookup or person has said otherwise
    fresh_keys: int  # how often it has been retried with `fresh_key`
    history: tuple[Entry, ...] = field(repr=False)
    payload_json: str = field(repr=False)
    carried_json: str | None = field(repr=False)  # the values of `App(carry=)`, by their variables' names
    result_json: str | None = field(repr=False)  # None if no value was kept, and "null" if that value was None
    result: Any = field(repr=False, compare=False)  # in its declared type, if the app has the job's code

    @property
    def attempts(self) -> list[Entry]:
        return [entry for entry in self.history if entry.what == "attempt"]

    @property
    def local_tick(self) -> datetime | None:
        """The tick, on the clock of the job's zone."""
        return self.tick.astimezone(ZoneInfo(self.zone)) if self.tick and self.zone else self.tick

    @property
    def seen(self) -> str:
        """Given to a repair, it makes the repair apply only to the job as it is in this record."""
        return token([(self.id, self.revision)])

    @property
    def idempotency_key(self) -> str:
        return wire_key(self.key, self.version, self.fresh_keys)

    @property
    def idempotency_uuid(self) -> str:
        return as_uuid(self.idempotency_key)

    @property
    def is_email(self) -> bool:
        """Whether it has been on its way to a mail server."""
        return (self.origin or "").startswith("smtp")

    @property
    def payload(self) -> Any:
        return json.loads(self.payload_json)


def moment(instant: float | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)


def _set_aside(row: Row) -> str | None:
    part = Lane.parse(row.lane).part if row.state == State.QUEUED else None
    return str(part) if part in (*HELD, Part.BUSY) else None


def record(row: Row, read_result: Callable[[str], Any] = as_plain_json) -> JobRecord:
    stored = history.entries(row)
    if row.state == State.DONE and (not stored or stored[-1]["state"] != State.DONE):
        success = {"what": "attempt", "at": row.finished_at, "state": row.state, "outcome": row.error_class or "ok"}
        stored.append(success | {"attempt": row.attempt, "started_at": row.started_at, "worker": row.worker})
    entries = [
        {
            name: moment(value) if name in ("at", "started_at") else value
            for name, value in entry.items()
            if name in _ENTRY
        }
        for entry in stored
    ]
    error = f"{(row.error or 'in doubt').rstrip('.')}. {WAYS_OUT}" if row.state == State.UNKNOWN else row.error
    return JobRecord(
        key=row.key,
        id=row.id,
        revision=row.revision,
        name=row.name,
        state=State(row.state),
        kind=row.kind,
        version=row.version,
        attempt=row.attempt,
        created_at=to_datetime(row.created_at),
        run_at=to_datetime(row.run_at),
        started_at=moment(row.started_at),
        finished_at=moment(row.finished_at),
        deadline=moment(row.deadline),
        tick=moment(row.tick),
        period=row.period,
        zone=row.zone,
        subject=row.subject,
        priority=row.priority,
        origin=row.origin,
        set_aside=_set_aside(row),
        debounce=row.debounce,
        progress=RunProgress.restored(row.progress) if row.progress else None,
        again=row.again or None,
        rule_id=row.rule_id,
        worker=row.worker,
        error_class=row.error_class,
        error=error,
        in_doubt_since=moment(row.doubt_since),
        doubted=bool(row.doubted),
        fresh_keys=row.fresh_keys,
        history=tuple(Entry(**entry) for entry in entries),  # type: ignore[arg-type]
        payload_json=plain_text(row.payload),
        carried_json=row.carried and carried.as_plain_json(row.carried),
        result_json=plain_text(row.result) if row.result else None,
        result=read_result(row.result) if row.result else None,
    )


_ENTRY = Entry.__dataclass_fields__
