"""A SQLite database in memory that other connections of this process share, as in Django's tests."""

import sqlite3

from onceper.errors import DatabaseError, InvalidInput
from onceper.store.address import MEMORY
from onceper.store.database import Session
from onceper.store.drivers.locks import FileLock
from onceper.store.drivers.sqlite import Handle, Sqlite


class SharedMemory(Sqlite):
    def __init__(self, uri: str) -> None:
        super().__init__(MEMORY, migrate=True)
        self._uri = uri

    def adopt(self, session: Session, driver: object) -> Session:
        if file := session("PRAGMA database_list")[0][2]:
            raise InvalidInput(f"connection: it is open on {file}, but the jobs live in {self.label}")
        self._migrate_in(session)
        return session

    def leader_lock(self) -> FileLock:
        """Connections to it never wait for each other, so a worker's writes would make the user's fail at random."""
        raise DatabaseError(
            "a worker cannot share Django's in-memory SQLite database: "
            'give the database a "TEST": {"NAME": "test.sqlite3"}, or use onceper.testing.sandbox'
        )

    def _connect(self, handle: Handle) -> None:
        handle.connection = sqlite3.connect(self._uri, uri=True, isolation_level=None, check_same_thread=False)
        handle("PRAGMA read_uncommitted = ON")  # Without it, a read fails while the user's transaction is open.
