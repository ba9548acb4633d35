"""How PostgreSQL's workers hear of new jobs at once.

Nothing is ever announced inside a user's transaction. A transaction that notifies holds a server-wide lock until it is
on disk, and cannot be prepared for a two-phase commit. So its id is announced from outside, and listeners watch for
its end.
"""

import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from onceper.store.database import NOTIFY_GAP, Database, Prepared, pack
from onceper.store.drivers.pool import Connection

CHANNEL = "onceper"
QUIET_SECONDS = 0.5  # between a listener's looks at whether it should stop
WATCH_SECONDS = 0.015  # between its looks at the transactions that it waits for
LONGEST_WATCH = 60  # seconds; the jobs of a longer transaction are left to the workers' polls
RELISTEN_SECONDS = 15


class _Awaited(NamedTuple):
    transaction: str
    lane: str


class Announcer:
    """Holds back the notices of a lane that has only just been announced."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def lane_to_announce(self, lanes: Iterable[str]) -> str | None:
        """It is empty if there are several, and None if there is none."""
        now = time.monotonic()
        due = [lane for lane in lanes if now >= self._quiet_until.get(lane, 0)]
        self._quiet_until |= dict.fromkeys(due, now + NOTIFY_GAP)
        return "" if len(due) > 1 else next(iter(due), None)


def notice(lane: str, transaction: str | None) -> str:
    return f"{transaction or ''} {lane}"


class Listener:
    def __init__(self, database: Database, connection: Connection, heard: Callable[[str], None]) -> None:
        self._db = database
        self._connection = connection
        self._heard = heard
        self._awaited: dict[_Awaited, float] = {}  # until when

    def run(self, stop: threading.Event) -> None:
        relisten_at = look_at = 0.0
        while not stop.is_set():
            now = time.monotonic()
            if now >= relisten_at:  # Repeating it reveals a connection that has gone silent.
                relisten_at = now + RELISTEN_SECONDS
                self._connection.execute(f"LISTEN {CHANNEL}")
                self._heard("")
            if self._awaited and now >= look_at:
                look_at = now + WATCH_SECONDS
                self._look_at_transactions(now)
            patience = max(0, look_at - time.monotonic()) if self._awaited else QUIET_SECONDS
            for received in self._connection.notifies(timeout=patience, stop_after=1):
                self._read(received.payload)

    def _read(self, text: str) -> None:
        escapes = self._connection.escapes
        transaction, _, lane = (escapes.restored(text) if escapes else text).partition(" ")
        if transaction.isdecimal():
            self._awaited[_Awaited(transaction, lane)] = time.monotonic() + LONGEST_WATCH
        else:
            self._heard(lane)

    def _look_at_transactions(self, now: float) -> None:
        sql = Prepared(f"""SELECT id FROM {self._db.rows(id=str)}
            WHERE pg_visible_in_snapshot(CAST(id AS xid8), pg_current_snapshot())""")
        ids = pack([[one.transaction] for one in self._awaited])
        ended = {transaction for (transaction,) in self._db.read(sql, {"rows": ids}, urgent=True)}
        for one, until in list(self._awaited.items()):
            if one.transaction in ended or now > until:
                del self._awaited[one]
                self._heard(one.lane)
