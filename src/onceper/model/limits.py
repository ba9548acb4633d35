"""How many of a name's jobs may start, and how many of one subject's. These limits hold across all replicas."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from onceper.model.job import Lane, Part

BURST_SECONDS = 0.05  # how much unused rate may be caught up on
LONG_WAIT = 60  # for an ordered job: if it has longer to wait, those behind it are set aside


@dataclass(frozen=True)
class Limit:
    """The database stores, for whatever has a rate, the instant at which that rate next allows a start."""

    concurrency: int | None = None
    spacing: float | None = None  # seconds between two starts

    def __bool__(self) -> bool:
        return bool(self.concurrency or self.spacing)

    def room(self, wanted: int, running: int, stored: float, now: float) -> int:
        """How many of the wanted jobs may start now."""
        if self.spacing:
            wanted = min(wanted, math.floor((now - self.free_from(stored, now)) / self.spacing + 1e-3) + 1)
        if self.concurrency:
            wanted = min(wanted, self.concurrency - running)
        return max(wanted, 0)

    def after(self, started: int, stored: float, now: float) -> float:
        """The instant to store once so many have started."""
        return self.free_from(stored, now) + started * self.spacing if self.spacing and started else stored

    def free_from(self, stored: float, now: float) -> float:
        clock_went_back = stored > now + (self.spacing or 0) + 1  # since no start puts it that far ahead
        is_fresh = stored < now - BURST_SECONDS - (self.spacing or 0)  # so nothing has been waiting for its turn
        return now if clock_went_back or is_fresh else max(stored, now - BURST_SECONDS)


@dataclass(frozen=True)
class Limits:
    of_name: Limit = Limit()
    of_subject: Limit = Limit()
    ordered: bool = False
    settle: float = 0  # how long an ordered job that ended `unknown` still holds back the next

    def __bool__(self) -> bool:
        return bool(self.of_name or self.of_subject)


NO_LIMITS = Limits()


class First(NamedTuple):
    """Of a subject's jobs that have not ended, the one that was enqueued first."""

    key: str
    lane: str
    run_at: float
    unknown_at: float | None  # when one of the subject's jobs last ended `unknown`

    def has_long_to_wait(self, now: float) -> bool:
        part = Lane.parse(self.lane).part
        return part is Part.RESTING or (part is Part.LATER and self.run_at > now + LONG_WAIT)
