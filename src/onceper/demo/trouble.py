"""How the demo's receiver behaves, and what it counts. It never drops a repeat."""

from collections import Counter
from collections.abc import Callable

from onceper.testing import Received, Reply

BAD_ADDRESS = "customer-2"
_SPREAD = 20  # each kind of trouble comes about this many times

# What some customers' first request gets. A 500 comes before or after acting, and the sender cannot tell which.
_FIRST_REPLIES = {
    3: ("429", Reply(429, headers={"Retry-After": 1})),
    4: ("500", Reply(500, acts=False)),
    5: ("500", Reply(500, acts=True)),
    6: ("late", Reply(200, delay=60)),
}


class Trouble:
    """A receiver's script. Halfway, it accepts a digest and has its sender killed before the reply can leave."""

    def __init__(self, customers: int, kill: Callable[[int], None]) -> None:
        self.customers = [f"customer-{number}" for number in range(1, customers + 1)]
        self.accepted: Counter[tuple[str, str]] = Counter()  # by week and customer, whatever key they came with
        self.refused: set[tuple[str, str]] = set()
        self.caused: Counter[str] = Counter()
        self.halfway = max(1, customers // 2)
        self._stride = max(10, customers // _SPREAD)
        self._seen: set[tuple[str, str]] = set()
        self._kill = kill

    def __call__(self, request: Received) -> Reply:
        body = request.json
        digest = body["week"], body["customer"]
        if body["customer"] == BAD_ADDRESS:
            self.refused.add(digest)
            return Reply(410)
        reply, place = Reply(200), int(body["customer"].rpartition("-")[2]) % self._stride
        if digest not in self._seen and place in _FIRST_REPLIES:
            kind, reply = _FIRST_REPLIES[place]
            self.caused[kind] += 1
        self._seen.add(digest)
        if reply.acts or reply.status == 200:
            self.accepted[digest] += 1
            if len(self.accepted) == self.halfway and self.accepted[digest] == 1:
                self._kill(int(request.headers["X-Sender-Pid"]))
        return reply
