"""Which replica makes the rules' jobs and does the upkeep. That only saves work: two leaders are harmless."""

from collections.abc import Callable

from onceper.engine import log
from onceper.engine.cluster.lease import Lease
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.store.workers import Rank

LOOK_SECONDS = 0.5
OVERDUE_SECONDS = 10  # Any replica does work that the leader has left undone for this long.


class Leader:
    """Whoever holds the lock leads. While no such worker is heard from, the oldest that offers stands in.

    That covers a frozen holder, and a pooler, behind which nobody can hold the lock.
    """

    def __init__(self, runtime: Runtime, lease: Lease, on_change: Callable[[], None], *, is_candidate: bool) -> None:
        self.routine = Routine("leader", self.elect)
        self.is_candidate = is_candidate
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
        if not self.is_candidate:
            return 3600
        lease = self._lease
        if self._lock.hold():
            rank = Rank.HOLDER
        elif self._should_stand_in():
            rank = Rank.STAND_IN
        else:
            rank = Rank.FOLLOWER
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
        if lease.heard is None:  # We have not yet seen who else is there.
            return False
        rivals = [worker for worker in lease.heard if worker.leader]
        if not self.leads:
            return not rivals
        # A stand-in gives way to the lock's holder, and to an older stand-in.
        if any(rival.leader == Rank.HOLDER for rival in rivals):
            return False
        return all((rival.started_at, rival.id) > (lease.started_at, lease.id) for rival in rivals)
