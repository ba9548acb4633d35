"""Checkpoints for the versions of SQLite that have the WAL-reset bug (sqlite.org/wal.html#walresetbug).

There a checkpoint can lose commits if another connection restarts the log just as it begins. Only a writer restarts
the log, so on those versions we turn SQLite's own checkpoints off, and make ours while holding the write lock.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from onceper.store.database import Session

LOG_BYTES = 4 << 20  # about the 1,000 pages after which SQLite would checkpoint


def has_reset_bug(version: tuple[int, ...]) -> bool:
    is_fixed = version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)
    return not is_fixed


def take_over(writer: Session) -> None:
    writer("PRAGMA wal_autocheckpoint = 0")
    # A restart then cuts the log's file back to this size, so a larger file means a log that is due a checkpoint.
    writer(f"PRAGMA journal_size_limit = {LOG_BYTES}")


def checkpoint_if_due(path: Path, writer: Session) -> None:
    """Call it after a commit. That commit stands whatever happens here, and the next one tries again."""
    with suppress(OSError, sqlite3.Error):
        if os.stat(f"{path}-wal").st_size <= LOG_BYTES:
            return
        writer("BEGIN IMMEDIATE")
        try:
            # A connection cannot checkpoint inside its own transaction. The modes that take the write lock themselves
            # will not do either, since they go ahead without it when it is busy.
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0)) as other:
                other.execute("PRAGMA wal_checkpoint(PASSIVE)")
        finally:
            writer("ROLLBACK")
