"""What one run of a job came to, before any policy is applied to it."""

from enum import StrEnum, auto
from typing import NamedTuple

from onceper.model.job import Part


class Cause(StrEnum):
    """Why a run ended. A job's next state follows from this, never from an error's class or words."""

    # It has done its work.
    OK = auto()
    NOTHING_TO_SEND = auto()  # a delivery's handler returned None

    # It did not happen.
    UNREACHABLE = auto()  # no connection was made
    WITHHELD = auto()  # the request could not leave in good time after its mark, so it was kept back
    RETRY = auto()  # it may work later
    ASKED_TO_RETRY = auto()  # the handler raised `Retry`, so any wait that it gave replaces the backoff
    PERMANENT = auto()  # it never will
    SNOOZED = auto()  # the handler raised `Snooze`, which is no failure

    # Nothing is known for certain.
    ERROR = auto()  # the handler raised something that says nothing about its effect
    DOUBT = auto()  # something left, and it may have had its effect
    UNJUDGED = auto()  # the receiver accepted it, and `on_response` failed to say whether that is a success

    # The run was cut off, so only the row can tell whether it may have happened.
    TIMEOUT = auto()
    STOPPED = auto()
    CANCELLED = auto()
    WORKER_LOST = auto()

    # Nothing was tried.
    UNSTARTED = auto()  # claimed, then handed back before it could have any effect
    MISSED = auto()  # a tick, or a job that expires, waited too long to be run
    HOLD = auto()  # in doubt from an earlier attempt, with no safe way to try again

    RESTED_OUT = auto()  # its receiver has rested for a day

    # A lookup has answered.
    HAPPENED = auto()
    NOT_HAPPENED = auto()
    CANNOT_TELL = auto()
    TOO_EARLY = auto()  # it said no, but this worker cannot vouch that the wait for that has really passed


SUCCESSES = frozenset({Cause.OK, Cause.NOTHING_TO_SEND})
ANSWERS = frozenset({Cause.HAPPENED, Cause.NOT_HAPPENED, Cause.CANNOT_TELL, Cause.TOO_EARLY})
CUT_OFF = {
    Cause.TIMEOUT: "the run was still going at its timeout",
    Cause.STOPPED: "the worker was stopped before the run ended",
    Cause.CANCELLED: "an operator cancelled the run",
    Cause.WORKER_LOST: "the worker stopped renewing its lease during the run",
}


class Parking(NamedTuple):
    """Where a delivery that may not leave yet is to wait. The fields after `part` are columns of its row."""

    part: Part
    origin: str
    held_by: str
    release_at: float | None = None
    gives_up_at: float | None = None


class Result(NamedTuple):
    cause: Cause
    error_class: str | None = None  # for people, who filter jobs by it
    detail: str | None = None  # safe to store and log
    after: float | None = None  # seconds that the handler or the receiver asked us to wait
    delay: float | None = None  # what the job's own `backoff` function chose
    host: str | None = None
    error: BaseException | None = None  # for the stack in the log
    parking: Parking | None = None  # with UNSTARTED
    exit_status: int | None = None  # of a command; these two go into the history, on success too
    output: str | None = None  # safe to store and print
    value: str | None = None  # with OK: what a job with `result=True` returned, as it is stored

    @property
    def word(self) -> str:
        """The result in one word, for logs and records."""
        return self.cause.value if self.cause in ANSWERS else self.error_class or self.cause.value

    @property
    def is_plain_success(self) -> bool:
        """Whether `done` and the value are all that there is to record."""
        return self.cause is Cause.OK and self.exit_status is None and self.detail is None


OK = Result(Cause.OK)
UNSTARTED = Result(Cause.UNSTARTED)
NOTHING_TO_SEND = Result(Cause.NOTHING_TO_SEND, "nothing_to_send")
OVERDUE = Result(Cause.DOUBT, "timeout", "it was still going on its thread at the deadline, and may yet succeed")
WITHHELD = Result(Cause.WITHHELD, "withheld", "nothing was sent: the database or the event loop was too slow")


def cut_off(reason: Cause) -> Result:
    return Result(reason, reason.value, CUT_OFF[reason])
