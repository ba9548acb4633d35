"""A job: its states and kinds, its columns, and what it takes to make one. Instants are seconds since 1970 UTC."""

import functools
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, NamedTuple, TypeVar

from onceper.errors import InvalidInput

T = TypeVar("T")


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


GOING = (State.QUEUED, State.RUNNING)


class Kind(StrEnum):
    """What made a job."""

    JOB = "job"  # enqueue, with a generated key
    KEYED = "keyed"  # enqueue, with a given key
    CRON = "cron"
    RULE = "rule"
    FAN_OUT = "fan_out"  # the job that enumerates
    RELIST = "relist"  # a further listing of a period, under local=True
    REPLAY = "replay"  # stands behind an operator's replay, so that a worker finishes one that is cut off
    SUBJECT = "subject"  # one of the jobs that it makes
    TROUBLE = "trouble"  # a call of a trouble hook
    AFTER_PERIOD = "after_period"  # a call of such a hook


# Why a tick or an occurrence was skipped.
MISSED, OVERLAP = "missed", "overlap"
EXPIRED = "expired"  # the class of a job that was skipped because it had not started in time
MADE_GOOD = "made_good"  # the class of a job that is done because another send was
SECOND_SEND_FIRST = "second_send_first"  # the class of an original that only holds its key
WITHDRAWN = "withdrawn"  # the class of a job that is cancelled because its subject is no longer listed
BAD_ZONE, BAD_SCHEDULE = "bad_zone", "bad_schedule"  # the classes of one that failed for how its subject is listed

# Both marks only save work. A column with neither is read by every claim and written by every change.
Fixed = Annotated[T, "fixed"]  # no transition changes it, so none writes it
Later = Annotated[T, "later"]  # it is None or 0 at revision 0, so a claim of such a job need not read it


class Row(NamedTuple):
    """One job, and the table of its columns. The store builds its SQL from these names and types, in any order.

    To add a column, add it here and to the migrations. If a job can be born with it, add it to `NewJob` too.
    """

    key: Fixed[str]
    id: Fixed[int]  # never given to another job, as a key is once its job has been pruned
    name: Fixed[str]
    version: Fixed[int]  # of the payload
    kind: Fixed[str]
    payload: Fixed[str]
    created_at: Fixed[float]
    max_attempts: Fixed[int | None]  # overrides the handler's, unless it is 0
    priority: Fixed[int]
    trace: Fixed[str | None]  # the W3C traceparent of the span that enqueued it
    depth: Fixed[int]  # how many trouble hooks lie in the chain of jobs that led to it, itself included
    carried: Fixed[Later[str | None]]  # JSON: the values that the app's `carry` variables had at its enqueueing
    debounce: Fixed[Later[str | None]]  # its label

    # What it was scheduled for.
    tick: float | None
    next_tick: Fixed[float | None]  # of a cron or a fan-out: when its schedule was to fire again
    period: Fixed[str | None]
    zone: str | None  # of the period
    subject: Fixed[str | None]
    again: Fixed[str]  # the label of a deliberate second send
    repeats: Fixed[int]  # that second send was asked for although its subject had already been served
    rule_id: Fixed[str | None]
    listed_by: str | None  # the id of the local fan-out whose listings may move or withdraw it
    listed_at: float | None  # when the listing began that gave it its subject's own time

    # Where it stands.
    revision: int  # the fence: each write adds one, and must name the revision that it read
    state: str
    lane: str
    run_at: float
    history: str | None  # JSON: each attempt but a plain success, and each operator's action
    cancelling: Later[int]
    finished_at: Later[float | None]
    error_class: Later[str | None]
    error: Later[str | None]
    result: Later[str | None]  # what it returned, stored as a payload is; only with `result=True`
    progress: Later[str | None]  # JSON: what a run last reported
    expires: Later[float | None]  # seconds after `run_at`. None leaves it to the handler's option, and 0 means never.
    debounce_until: Later[float | None]  # how far later calls may put it off; None once it absorbs no more of them

    # Why it is set aside.
    origin: Later[str | None]  # the scheme, host and port that its handler last asked for
    held_by: Later[str | None]  # the busy origin, or the target of the rest
    release_at: Later[float | None]  # when it must be released, even if the rest goes on
    gives_up_at: Later[float | None]  # when it will have rested for too long

    # Its latest claim.
    worker: str | None
    terms: str | None  # JSON: the policy that it was claimed under, for a worker that must take it back without code
    started_at: float | None
    deadline: float | None

    # What it has used up.
    attempt: int  # runs begun
    spent: Later[int]  # runs that count against the limit of attempts
    lost: Later[int]  # workers that died under it
    asked: Later[int]  # lookups that could not tell
    failing_since: Later[float | None]  # while it is being retried

    # Whether it may have happened.
    sending: Later[int]  # the mark: its request may be leaving
    fresh_keys: Later[int]  # how often an operator has given it a new idempotency key
    first_sent_at: Later[float | None]
    destination: Later[str | None]  # a digest of the URL last sent to
    doubt_since: Later[float | None]
    doubted: Later[int]  # a try may have had its effect, and nobody has said otherwise; it outlasts the job's end
    only_asking: Later[int]  # it had ended before it got a lookup, so a "yes" may close it but a "no" must not send it


MAX_PRIORITY = 100


def checked_priority(value: object, what: str = "priority") -> int:
    if isinstance(value, bool) or not isinstance(value, int) or abs(value) > MAX_PRIORITY:
        raise InvalidInput(f"{what} must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}, not {value!r}")
    return int(value)


class Part(StrEnum):
    """Which of its name's lanes a queued job waits in. Keeping them apart means that a claim passes over nothing."""

    PLAIN = ""  # it has no subject
    TURNS = "turns"  # it has a subject, and is due
    LATER = "later"  # it has a subject or a debounce label, and is moved to another lane once it is due
    # The others are due, but set aside until something releases them.
    BUSY = "busy"  # its origin has as many requests in flight as it may
    RESTING = "resting"  # its subject or its origin rests
    PAUSED = "paused"  # its subject is paused
    BEHIND = "behind"  # it is ordered, and an earlier job of its subject has long to wait
    NEXT = "next"  # an earlier job with its debounce label has not ended


HELD = (Part.RESTING, Part.PAUSED, Part.BEHIND, Part.NEXT)  # no free worker would get these going


class Lane(NamedTuple):
    """A queue of jobs of one name and payload version. Those that lost their worker wait apart, as suspects."""

    name: str
    version: int = 1
    suspect: bool = False
    part: Part = Part.PLAIN
    priority: int = 0  # of a plain lane; in the others, each job's own orders it among its subject's

    def __str__(self) -> str:
        return _spelled(self)

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def parse(text: str) -> "Lane":
        name, version, *rest = text.split(":")
        lane = Lane(name, int(version), "suspect" in rest)
        if not rest or rest[-1] == "suspect":
            return lane
        return lane._replace(part=Part(rest[-1])) if rest[-1].isalpha() else lane._replace(priority=int(rest[-1]))

    def beside(self, part: Part) -> "Lane":
        return Lane(self.name, self.version, self.suspect, part)

    def for_job(self, has_subject: bool, priority: int, is_due: bool, is_debounced: bool = False) -> "Lane":
        if is_debounced:  # Leaving that lane is where it is checked against the earlier jobs with its label.
            return self.beside(Part.LATER)
        if has_subject:
            return self.beside(Part.TURNS if is_due else Part.LATER)
        return Lane(self.name, self.version, self.suspect, Part.PLAIN, priority)


@functools.lru_cache(maxsize=4096)
def _spelled(lane: Lane) -> str:
    words = (lane.name, lane.version, lane.suspect and "suspect", lane.part, lane.priority)
    return ":".join(str(word) for word in words if word)


class NewJob(NamedTuple):
    """A job to insert. Each field is a column of `Row`, with that column's default, unless it says otherwise."""

    key: str
    lane: Lane  # its name and version; `placed` is the lane that is stored
    kind: str
    created_at: float
    run_at: float
    payload: str = "null"
    max_attempts: int | None = None
    priority: int = 0
    trace: str | None = None
    depth: int = 0
    history: str | None = None

    # Few jobs have these. One that has any is born at revision 1, which makes its claim read the whole row.
    carried: str | None = None
    expires: float | None = None
    debounce: str | None = None
    debounce_until: float | None = None
    revision: int = 0

    tick: float | None = None
    next_tick: float | None = None
    period: str | None = None
    zone: str | None = None
    subject: str | None = None
    again: str = ""
    repeats: int = 0
    rule_id: str | None = None
    listed_by: str | None = None
    listed_at: float | None = None
    # Only a unique index reads these two. It allows a schedule one job for each occasion, under whatever key.
    schedule_id: str | None = None
    occasion: str | None = None

    # For a job that is born finished, or running.
    state: str = State.QUEUED
    finished_at: float | None = None
    error_class: str | None = None
    error: str | None = None
    worker: str | None = None
    terms: str | None = None
    started_at: float | None = None
    deadline: float | None = None
    attempt: int = 0

    @property
    def placed(self) -> Lane:
        is_due = self.run_at <= self.created_at
        return self.lane.for_job(self.subject is not None, self.priority, is_due, self.debounce is not None)

    def skipped(self, error_class: str, why: str) -> "NewJob":
        """A record that it was not run."""
        return self._replace(state=State.SKIPPED, finished_at=self.created_at, error_class=error_class, error=why)

    def failed(self, error_class: str, why: str) -> "NewJob":
        return self.skipped(error_class, why)._replace(state=State.FAILED)


class Change(NamedTuple):
    """A job as it should be. It is written only if the stored revision is still `row.revision`."""

    row: Row
    followers: Sequence[NewJob] = ()  # inserted with the change, or not at all


class Follower(NamedTuple):
    """A job that is inserted only with the one that it tells of. The two have the same `created_at`."""

    cause: str  # that job's key
    job: NewJob


class Version(NamedTuple):
    """A job as it was at one moment."""

    key: str
    id: int
    revision: int

    @classmethod
    def of(cls, row: Row) -> "Version":
        return cls(row.key, row.id, row.revision)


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
