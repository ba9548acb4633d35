"""The database and the clock of one app. Nothing is opened before its first use."""

import os
import threading
from collections.abc import Callable, Iterable

from onceper.engine.clock import Clock
from onceper.engine.waiters import Waiters
from onceper.errors import DatabaseError
from onceper.store import Store
from onceper.store.address import MEMORY, Address
from onceper.store.database import Session


class Runtime:
    def __init__(self, address: Address | None, clock: Clock | None = None, *, migrate: bool = True) -> None:
        self.address = address
        self.clock = clock or Clock()
        self.migrate = migrate
        self.listeners: list[Callable[[str], None]] = []  # this process's workers, and those who wait for results
        self._waiters = Waiters(self)
        self._store: Store | None = None
        self._lock = threading.Lock()

    @property
    def named(self) -> Address:
        """The database's address, or "" if none is named anywhere."""
        address = self.address or os.environ.get("ONCEPER_DATABASE_URL", "")
        return address.strip() if isinstance(address, str) else address

    @property
    def store(self) -> Store:
        if not self._store:
            if not (address := self.named):
                raise DatabaseError(
                    'no database is named: pass one to App, such as App("postgresql://...") or App("jobs.db"), '
                    "or set ONCEPER_DATABASE_URL. All replicas must share it, or each would do the same work"
                )
            with self._lock:
                self._store = self._store or Store(address, migrate=self.migrate)
        return self._store

    @property
    def shared_name(self) -> str | None:
        """What other processes know the database by, or None if they cannot reach it."""
        label = self.store.database.label if self.named else MEMORY
        return None if label.endswith(MEMORY) else label

    @property
    def waiters(self) -> Waiters:
        if self._waiters.process != os.getpid():
            self._waiters = Waiters(self)
        return self._waiters

    def joined(self, connection: object) -> Session | None:
        """The caller's transaction that a write belongs in, or None if it commits by itself."""
        return None if connection is None else self.store.join(connection)

    def now(self) -> float:
        self.clock.follow(self.store.database.server_time)
        return self.clock.time()

    def wake(self, lanes: Iterable[str], after: Session | None = None) -> None:
        """Tell the workers everywhere of new work. They would find it by themselves, a little later.

        `after` is the user's transaction that has made the work, which nobody sees until that commits.
        """
        lanes = set(lanes)
        for lane in () if after else lanes:
            for listener in self.listeners:
                listener(lane)
        try:
            self.store.database.notify(lanes, after)
        except DatabaseError:
            return

    def close(self) -> None:
        self.waiters.stop_if_unused()
        if self._store:
            self._store.database.close()
