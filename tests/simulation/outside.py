"""What is true outside the product: what the receiver got and did, and what lookups and operators said."""

from collections import defaultdict
from dataclasses import dataclass

TIMEOUT, WINDOW = 10, 60

# What a receiver does with a request: whether it acts, and its status. None is silence.
MOODS = {
    "acts, then crashes": (True, 500),
    "accepts": (True, 200),
    "is busy": (False, 429),
    "acts in silence": (True, None),
    "acts at the last moment": (True, None),
    "drops it": (False, None),
    "crashes": (False, 500),
    "refuses": (False, 400),
}
REFUSALS = (400, 429)


@dataclass
class Send:
    at: float
    acts_at: float | None
    status: int | None
    cleared: bool = False  # by a lookup or an operator


class Ledger:
    """A job is its key and its payload, since a key that was pruned may be given to a new job."""

    def __init__(self):
        self.sends = defaultdict(list)
        self.vouched = set()  # an operator said that these happened
        self.broken = []  # noted, since the product catches what its handlers raise

    def require(self, holds, promise, detail):
        if not holds:
            self.broken.append(f"{promise}: {detail}")

    def open(self, job):
        """The sends that had, or for all anyone knows may have had, their effect."""
        return [send for send in self.sends[job] if send.status not in REFUSALS and not send.cleared]

    def acted(self, job, now):
        return any(send.acts_at is not None and send.acts_at <= now for send in self.sends[job])

    def receive(self, kind, job, mood, now, deadline):
        earlier = self.open(job)
        deduped = kind == "window" and earlier and deadline <= earlier[0].at + WINDOW
        self.require(not earlier or deduped or kind == "repeatable", "no second send on a guess", (job, now, earlier))
        acts, status = MOODS[mood]
        acts_at = deadline if mood == "acts at the last moment" else now
        self.sends[job].append(Send(now, acts_at if acts else None, status))
        return status

    def look_up(self, job, now):
        """A true answer. Its "no" says nothing of a request that the receiver is still working on."""
        if self.acted(job, now):
            return True
        for send in self.sends[job]:
            send.cleared |= send.acts_at is None
        return False

    def resolve(self, job, happened):
        """An operator's word counts even when it is wrong."""
        if happened:
            self.vouched.add(job)
        else:
            for send in self.sends[job]:
                send.cleared = True
