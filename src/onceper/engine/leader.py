"""Which replica makes the rules' jobs and does the upkeep. That only saves work: two leaders are harmless."""

from collections.abc import Callable

from onceper.engine import log
from onceper.engine.lease import Lease
from onceper.engine.loop import Loop
from onceper.engine.runtime import Runtime
from onceper.store.rows import Rank

LOOK_SECONDS = 0.5
OVERDUE_SECONDS = 10  # then any replica does the leader's work


class Leader:
    """Whoever holds the lock leads. While no such worker is heard from, the oldest that offers stands in.

    That covers a frozen holder, and a pooler, behind which nobody can hold the lock.
    """

    def __init__(self, runtime: Runtime, lease: Lease, on_change: Callable[[], None], *, stands: bool) -> None:
        self.loop = Loop("leader", self.elect)
        self.stands = stands
        self._on_change = on_change
        self._lock = runtime.store.database.leader_lock()
        self._lease = lease

    @property
    def leads(self) -> bool:
        return self._lease.rank != Rank.FOLLOWER

    @property
    def another_leads(self) -> bool:
        return any(worker.leader for worker in self._lease.heard or ())

    def elect(self) -> float:
        if not self.stands:
            return 3600
        lease = self._lease
        rank = Rank.HOLDER if self._lock.hold() else Rank.STAND_IN if self._should_stand_in() else Rank.FOLLOWER
        if rank != lease.rank:
            log.leadership(lease.id, leads=rank != Rank.FOLLOWER)
            lease.rank = rank
            self._on_change()
        return LOOK_SECONDS

    def resign(self) -> None:
        self._lease.rank = Rank.FOLLOWER
        self._lock.release()
        self._on_change()

    def _should_stand_in(self) -> bool:
        lease = self._lease
        if lease.heard is None:
            return False
        rivals = [worker for worker in lease.heard if worker.leader]
        if not self.leads:
            return not rivals
        return all(w.leader != Rank.HOLDER and (w.started_at, w.id) > (lease.started_at, lease.id) for w in rivals)
