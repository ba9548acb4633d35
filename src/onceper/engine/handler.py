"""What the worker needs to know to run the jobs of one name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onceper.engine.effects import Conclude, Effect
from onceper.inject.injected import Injected
from onceper.model.job import Row
from onceper.model.limits import NO_LIMITS, Limits
from onceper.model.outcome import Result
from onceper.model.policy import Policy
from onceper.schedule import Duration


@dataclass(frozen=True)
class Step:
    """A user's function, with what comes before and after the call."""

    function: Injected
    payload: Callable[[Row], Any] | None = None
    # Turns the function's value into the result. Without it, returning is success.
    conclude: Conclude | None = None
    sequel: Injected | None = None  # what the effect that it returns may call afterwards, with services
    in_thread: bool = False  # even if the function is async, since the other two block
    in_child: Callable[[Any], Result | Effect] | None = None  # It is given the attempt, and makes the call elsewhere.


@dataclass(frozen=True)
class Handler:
    name: str
    policy: Policy
    work: Step
    lookup: Step | None = None
    versions: tuple[int, ...] = (1,)
    limits: Limits = NO_LIMITS
    keep: float | None = None
    backoff: Callable[[int], Duration] | None = None  # the user's, in place of the policy's
    is_cron: bool = False
    after_periods_of: str | None = None  # the job whose `after_period` hook it is
    outlasts_outages: bool = False  # a cron that is not cut off before its worker's lease lapses
    is_stale: Callable[[Row], bool] | None = None  # whether a cron's claimed run has waited too long to be run
    expires: float | None = None  # for the jobs that were given none of their own
    keeps_result: bool = False
    isolate: bool = False
    explain: Callable[[BaseException], str] | None = None  # makes the `output` that the history keeps of an error

    @property
    def ends_with_its_lease(self) -> bool:
        """Once the lease has lapsed, a cron's next tick would start beside its run, and a lookup would say no.

        A delivery needs no cutting off, since it begins to send nothing past its deadline.
        """
        would_be_looked_up = self.policy.has_lookup and not self.policy.delivers
        return would_be_looked_up or (self.is_cron and not self.outlasts_outages)


class BadPayload(Exception):
    """The stored payload cannot be read by today's code."""


class Postponed(Exception):
    """The job is better left to another worker for now."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
