"""The rows that cross between the store and the engine. Instants are seconds since 1970 UTC."""

from enum import StrEnum
from typing import NamedTuple


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


class Kind(StrEnum):
    """What made a job."""

    JOB = "job"  # enqueue, with a generated key
    KEYED = "keyed"  # enqueue, with a given key
    CRON = "cron"
    RULE = "rule"
    FAN_OUT = "fan_out"  # the job that enumerates
    REPLAY = "replay"  # stands behind an operator's replay, so that a worker finishes one that is cut off
    SUBJECT = "subject"  # one of the jobs that it makes
    TROUBLE = "trouble"  # a call of a trouble hook


# Why a tick or an occurrence was skipped.
MISSED, OVERLAP = "missed", "overlap"


class Row(NamedTuple):
    """One job. The fields from `revision` up to `name` are the ones that change."""

    key: str
    id: int  # never given to another job, as a key is once its job has been pruned
    kind: str
    payload: str
    created_at: float
    tick: float | None
    period: str | None
    zone: str | None  # of the period
    subject: str | None
    again: str  # the label of a deliberate second send
    repeats: int  # that second send was asked for although its subject had already been served
    rule_id: str | None
    max_attempts: int | None  # overrides the handler's, unless it is 0
    trace: str | None  # the W3C traceparent of the span that enqueued it
    depth: int  # how many trouble hooks lie in the chain of jobs that led to it, itself included
    next_tick: float | None  # of a cron or a fan-out: when its schedule was to fire again

    revision: int  # the fence: each write adds one, and must name the revision that it read
    run_at: float
    history: str | None  # JSON: each attempt but a plain success, and each operator's action
    # Until a job's second claim, the fields from here on follow from its first, which need not read them.
    state: str
    lane: str
    attempt: int  # runs begun
    spent: int  # runs that count against the limit of attempts
    lost: int  # workers that died under it
    asked: int  # lookups that could not tell
    worker: str | None
    terms: str | None  # what a worker without the handler must know to take the job back
    started_at: float | None
    deadline: float | None
    sending: int
    first_sent_at: float | None
    destination: str | None  # a digest of the URL last sent to
    doubt_since: float | None
    doubted: int  # a try may have had its effect, and no lookup or person has said otherwise; it outlasts the job's end
    only_asking: int  # it had ended before it got a lookup, so a "yes" may close it but a "no" must not send it
    failing_since: float | None  # while it is being retried
    cancelling: int
    finished_at: float | None
    error_class: str | None
    error: str | None

    name: str
    version: int


MUTABLE = slice(Row._fields.index("revision"), Row._fields.index("name"))


class Mark(NamedTuple):
    key: str
    id: int
    revision: int  # as it was read
    deadline: float
    sending: int
    first_sent_at: float
    destination: str

    def on(self, row: Row) -> Row:
        fields: list[object] = list(row)
        fields[MUTABLE.start], fields[_MARKED] = self.revision + 1, self[3:]
        return tuple.__new__(Row, fields)


_MARKED = slice(Row._fields.index("deadline"), Row._fields.index("destination") + 1)
_REAL = """created_at tick run_at started_at deadline first_sent_at doubt_since failing_since finished_at
    at cursor next_at retired_at keep microsecond kept_from not_before until next_tick"""
_WHOLE = """version max_attempts revision attempt spent lost asked sending cancelling doubted only_asking position
    repeats drained"""
COLUMN_TYPES = dict.fromkeys(_REAL.split(), "double precision") | dict.fromkeys(_WHOLE.split(), "integer")


class Lane(NamedTuple):
    """A queue: the waiting jobs of one name and payload version. Those that lost their worker wait apart."""

    name: str
    version: int = 1
    suspect: bool = False

    def __str__(self) -> str:
        return f"{self.name}:{self.version}{':suspect' * self.suspect}"

    @classmethod
    def parse(cls, text: str) -> "Lane":
        name, version, *suspect = text.split(":")
        return cls(name, int(version), bool(suspect))


class Version(NamedTuple):
    """A job as it was at one moment."""

    key: str
    id: int
    revision: int

    @classmethod
    def of(cls, row: Row) -> "Version":
        return cls(row.key, row.id, row.revision)


COLUMN_TYPES |= dict.fromkeys(["minute", "started", "waited_ms", "done", "retried", "failed", "job_id"], "bigint")


class Total(NamedTuple):
    """How many jobs are alike in all these fields. An absent period, label or class is empty."""

    name: str
    kind: str
    period: str
    again: str
    state: str
    error_class: str
    jobs: int
    pruned: int
