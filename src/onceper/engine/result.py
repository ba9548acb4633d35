"""What one run of a job came to, before any policy is applied to it."""

from enum import Enum, auto
from typing import NamedTuple


class Verdict(Enum):
    OK = auto()
    RETRY = auto()  # it did not happen, and may work later
    ERROR = auto()  # the handler raised something that says nothing certain about its effect
    PERMANENT = auto()  # it did not happen, and never will
    DOUBT = auto()  # it may have happened
    CUT = auto()  # the run was cut off, so only the row can tell whether it may have happened
    UNSTARTED = auto()  # claimed, then handed back before it could have any effect
    MISSED = auto()  # a tick that waited too long to be run
    HOLD = auto()  # in doubt from an earlier attempt, with no safe way to try again
    HAPPENED = auto()  # the three answers of a lookup
    NOT_HAPPENED = auto()
    CANNOT_TELL = auto()
    TOO_EARLY = auto()  # it said no, but this worker cannot vouch that the wait for that has really passed


class Result(NamedTuple):
    verdict: Verdict
    error_class: str | None = None
    detail: str | None = None  # safe to store and log
    after: float | None = None  # seconds that the handler or the receiver asked us to wait
    delay: float | None = None  # what the job's own `backoff` function chose
    host: str | None = None
    error: BaseException | None = None  # for the stack in the log
    exit_status: int | None = None  # of a command; these two go into the history, on success too
    output: str | None = None  # safe to store and print


OK = Result(Verdict.OK)
