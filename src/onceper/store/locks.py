"""The lock that elects a leader on SQLite. The system frees it when its process ends."""

import fcntl
import os
from pathlib import Path


class FileLock:
    def __init__(self, path: Path | None) -> None:
        """With no path the database is private, and its one app leads."""
        self._path = path
        self._file: int | None = None

    def hold(self) -> bool:
        if self._path and self._file is None:
            try:
                self._file = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666)
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                self.release()
                return False
        return True

    def release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough while a forked child has the file open
            os.close(file)
