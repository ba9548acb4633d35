"""The rows that cross between the store and the engine. Instants are seconds since 1970 UTC."""

from enum import IntEnum, StrEnum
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


class Claim(NamedTuple):
    """A request for up to `limit` due jobs of one lane."""

    lane: Lane
    limit: int
    terms: str
    timeout: float | None
    asks: bool  # a job in doubt is claimed for its lookup, which is no attempt
    since: float = -1e18  # spares the claim the index entries of jobs that are gone, which only a vacuum removes


class Rank(IntEnum):
    FOLLOWER = 0
    STAND_IN = 1
    HOLDER = 2  # of the leader's lock


class Running(NamedTuple):
    name: str
    kind: str
    worker: str
    started_at: float | None
    deadline: float | None


class Failing(NamedTuple):
    """Some of a name's jobs that are being retried."""

    jobs: int
    attempts: int  # that they have spent
    since: float  # the first one's first failure


class WorkerRow(NamedTuple):
    id: str
    host: str
    pid: int
    concurrency: int
    lease: float
    started_at: float
    seen_at: float
    beats: int = 0
    leader: int = 0  # its rank
    trouble: str | None = None  # why one of its chores keeps failing

    def expired(self, now: float) -> bool:
        return self.seen_at + self.lease <= now


class ScheduleRow(NamedTuple):
    """A cron or a fan-out, as the replica that started last described it."""

    name: str
    kind: str
    spec: str
    zone: str
    function: str
    target: str  # the job that a fan-out makes; a cron's own name
    app: str
    cursor: float  # nothing up to this instant is owed
    next_at: float | None
    retired_at: float | None
    id: str  # stays the same through renames
    position: int  # among the app's schedules, as its code lists them
    unit: str | None  # of a fan-out's periods
    carried: str | None  # JSON: the ticks that an earlier spec left owing
    ran_for: str | None  # the occasions of its last few runs, parted by spaces; None if format 1 stored it
    not_before: float | None  # a new kind of period owes no tick before this
    drained: int  # the replica was a drain, so no resident worker need schedule it


class AppRow(NamedTuple):
    """An app that schedules, as the replica that started last described it."""

    id: str
    name: str | None  # from App(name=)
    module: str
    path: str | None = None
    host: str | None = None
    contents: str | None = None  # JSON: its jobs and schedules; None if format 1 stored it
    revision: int = 0


class Version(NamedTuple):
    """A job as it was at one moment."""

    key: str
    id: int
    revision: int

    @classmethod
    def of(cls, row: Row) -> "Version":
        return cls(row.key, row.id, row.revision)


class NameRow(NamedTuple):
    name: str
    version: int
    keep: float | None
    pruned_key: str | None = None
    pruned_state: str | None = None
    earlier_keeps: str | None = None  # JSON: each `keep` that was replaced lately, and until when it still holds
    unscheduled_since: float | None = None  # replicas with this schedule have started since, and none scheduled it


EVERYTHING = "*"  # the name of a pause that holds every name


class PauseRow(NamedTuple):
    name: str
    activity: str
    at: float
    by: str


class RuleState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    FINISHED = "finished"  # its schedule is over
    BROKEN = "broken"  # it could not be read


class RuleRow(NamedTuple):
    id: str
    name: str  # the job's
    key: str | None
    version: int
    payload: str
    schedule: str
    zone: str
    catch_up: str
    attempts: int  # 0: as many as its job states
    created_at: float
    cursor: float  # nothing up to this instant is owed
    next_at: float | None  # None unless it is active
    ends_at: float | None  # its last occurrence, where that takes counting to find
    state: str = "active"
    revision: int = 0
    error: str | None = None
    pruned_success: str | None = None  # how the key of the newest done job that was pruned ends
    overlap: int = 1  # 0: it makes no job while it has one waiting or running
    missed: str | None = None  # the key of its newest occurrence, if that was missed


class DueRule(NamedTuple):
    rule: RuleRow  # without its payload
    payload_size: int


class Minute(NamedTuple):
    minute: int  # since 1970
    started: int = 0
    waited_ms: int = 0  # by all those that started, since they were due
    done: int = 0
    retried: int = 0
    failed: int = 0  # or unknown


COLUMN_TYPES |= dict.fromkeys([*Minute._fields, "job_id"], "bigint")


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
