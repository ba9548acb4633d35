"""A name's `concurrency` and `rate`, which hold across all replicas."""

import math
from dataclasses import dataclass

BURST_SECONDS = 0.05  # how much unused rate a name may catch up on


@dataclass(frozen=True)
class Limits:
    """The database stores, for each limited name, the instant at which its rate next allows a start."""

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
        return wanted

    def after(self, started: int, stored: float, now: float) -> float:
        """The instant to store once so many have started."""
        return self.free_from(stored, now) + started * self.spacing if self.spacing and started else stored

    def free_from(self, stored: float, now: float) -> float:
        clock_went_back = stored > now + (self.spacing or 0) + 1  # since no start puts it that far ahead
        return now if clock_went_back else max(stored, now - BURST_SECONDS)


NO_LIMITS = Limits()
