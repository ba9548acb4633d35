"""The lock that elects a leader on SQLite, and what keeps a forked child from holding either kind."""

import fcntl
import os
from pathlib import Path

held: set[int] = set()  # the files and sockets that a leader's lock lives on


def _let_go_in_child() -> None:
    """A child inherits these descriptors, and would keep the lock held after its parent has died.

    Each is pointed at /dev/null instead of being closed, since inherited objects will still close its number.
    """
    while held:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), held.pop(), inheritable=False)


os.register_at_fork(after_in_child=_let_go_in_child)


class FileLock:
    def __init__(self, path: Path | None) -> None:
        """A database in memory has no path. Only one app can use it, so that app always holds the lock."""
        self._path = path
        self._file: int | None = None

    def hold(self) -> bool:
        if self._path and self._file is None:
            try:
                self._file = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666)
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held.add(self._file)
            except OSError:
                self.release()
                return False
        return True

    def release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            held.discard(file)
            os.close(file)
