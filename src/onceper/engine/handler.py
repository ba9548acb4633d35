"""What the worker needs to know to run the jobs of one name."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onceper.engine.policy import Policy
from onceper.engine.result import Result
from onceper.services import Injected
from onceper.store.rows import Row

if TYPE_CHECKING:
    from onceper.engine.attempt import Attempt


@dataclass(frozen=True)
class Step:
    """A user's function, with what comes before and after the call."""

    function: Injected
    payload: Callable[[Row], Any] | None = None
    # Turns the function's value into the result. Without it, returning is success.
    conclude: Callable[["Attempt", Any], Result | Awaitable[Result]] | None = None
    in_thread: bool = False  # even if the function is async, since the other two block


@dataclass(frozen=True)
class Handler:
    name: str
    policy: Policy
    work: Step
    lookup: Step | None = None
    versions: tuple[int, ...] = (1,)
    concurrency: int | None = None  # across all replicas
    spacing: float | None = None  # seconds between two starts, across all replicas
    keep: float | None = None
    is_cron: bool = False
    outlasts_outages: bool = False  # a cron that is not cut off before its worker's lease lapses
    is_stale: Callable[[Row], bool] | None = None  # whether a cron's claimed run has waited too long to be run
