"""`--processes`: a parent that keeps several workers going.

The parent imports none of the user's code and starts no thread, so its children inherit no connection and no lock.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import click

from onceper.cli import logs
from onceper.ops.door import log_process_ended

RESTART_SECONDS = 1
EXIT_SECONDS = 10  # after a stop's timeout: to record outcomes and close services
SIGNALS = (signal.SIGINT, signal.SIGTERM)

# The messages between parent and child. Signals would not do, since a terminal or systemd may send the child one too.
# A child says STARTED before any job can run, and takes that back with FAILED if the rest of its start goes wrong.
STARTED, FAILED, FINISHED, STOP, HURRY = b"s", b"x", b"f", b"t", b"h"


class Child:
    """A worker process, as it sees itself. It stops when the parent says so, or is gone."""

    def __init__(self, number: int, channel: socket.socket, timeout: float) -> None:
        self.number = number
        self.hurry = threading.Event()
        self._channel = channel
        threading.Thread(target=self._obey, args=[timeout], name="onceper-parent", daemon=True).start()

    def report(self, news: bytes) -> None:
        with suppress(OSError):
            self._channel.send(news)

    def _obey(self, timeout: float) -> None:
        """Turn each order into a SIGTERM. Once the parent is gone, stop, and kill this process if that hangs."""
        with suppress(OSError):
            while order := self._channel.recv(1):
                if order == HURRY:
                    self.hurry.set()
                os.kill(os.getpid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(timeout + EXIT_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)


@dataclass
class _Process:
    number: int
    channel: socket.socket
    news: bytes = b""

    def said(self, what: bytes) -> bool:
        with suppress(OSError):
            self.news += self.channel.recv(16, socket.MSG_DONTWAIT)
        return what in self.news

    def has_started(self) -> bool:
        return self.said(STARTED) and not self.said(FAILED)


class Parent:
    """With `restarts`, a child that ends is replaced. One that cannot start ends the command."""

    def __init__(self, count: int, timeout: float, log_format: str | None, *, restarts: bool) -> None:
        self._timeout = timeout
        self._log_format = log_format
        self._restarts = restarts
        self._wanted = dict.fromkeys(range(count), 0.0)  # the children to start, and when
        self._children: dict[int, _Process] = {}
        self._may_start_all = False  # only once one has started, so that a mistake is reported once
        self._signals: list[int] = []
        self._kill_at: float | None = None
        self._status = 0

    def fork(self) -> Child:
        """Returns in each child. In the parent it raises `Exit`, once they have all ended."""
        for each in SIGNALS:
            signal.signal(each, lambda number, frame: self._signals.append(number))
        while self._children or self._wanted:
            if self._signals:
                self._stop()
            for number, at in list(self._wanted.items()):
                may_start = at <= time.monotonic() and (self._may_start_all or not self._children)
                if may_start and (child := self._start(number)):
                    return child
            time.sleep(0.05)
            self._may_start_all |= self._one_is_working()
            self._reap()
        raise click.exceptions.Exit(self._status)

    def _one_is_working(self) -> bool:
        return any(process.has_started() for process in self._children.values())

    def _start(self, number: int) -> Child | None:
        ours, theirs = socket.socketpair()
        sys.stdout.flush()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until the child has dropped our handlers
        try:
            if pid := os.fork():
                theirs.close()
                del self._wanted[number]
                self._children[pid] = _Process(number, ours)
                return None
            for each in SIGNALS:
                signal.signal(each, signal.SIG_DFL)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        # A child learns of the parent's death when the parent's end of its channel closes, so no child may hold one.
        for channel in [ours, *(process.channel for process in self._children.values())]:
            channel.close()
        return Child(number, theirs, self._timeout)

    def _stop(self) -> None:
        if self._kill_at is None:
            self._kill_at = time.monotonic() + self._timeout + EXIT_SECONDS
            self._wanted.clear()
            self._order(STOP)
        if len(self._signals) > 1:
            del self._signals[1:]
            self._order(HURRY)
        if time.monotonic() > self._kill_at:
            for pid in self._children:
                os.kill(pid, signal.SIGKILL)

    def _order(self, order: bytes) -> None:
        for process in self._children.values():
            with suppress(OSError):
                process.channel.send(order)

    def _reap(self) -> None:
        # It waits for any child, since a container's first process also inherits those that the workers leave behind.
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if process := self._children.pop(ended[0], None):
                self._ended(ended[0], process, os.waitstatus_to_exitcode(ended[1]))
                process.channel.close()

    def _ended(self, pid: int, process: _Process, code: int) -> None:
        started, finished = process.has_started(), process.said(FINISHED)
        self._may_start_all |= started
        # While another child shows that the app can start, a kill during a start is a death like any other.
        is_replaceable = started or (code == -signal.SIGKILL and self._one_is_working())
        if self._signals and -code in SIGNALS and (finished or not started):
            # Our own stop ended it while it had no work in hand. Only a drain counts that as unfinished.
            self._status = max(self._status, 0 if self._restarts else 1)
        elif finished and code >= 0 and (self._signals or not self._restarts):
            self._status = max(self._status, code)
        elif is_replaceable and self._restarts and not self._signals:
            self._report(pid, code, "and is replaced")
            self._wanted[process.number] = time.monotonic() + RESTART_SECONDS
        elif not started:
            if code != 2:  # a child that exits with 2 has printed the reason itself
                self._report(pid, code, "before it had started")
            self._status = 2
            self._signals[:1] = [signal.SIGTERM]  # stop the others, as a first signal would
        else:
            self._report(pid, code, "before it had finished")
            self._status = max(self._status, 1)

    def _report(self, pid: int, code: int, sequel: str) -> None:
        with logs.briefly(self._log_format):
            log_process_ended(pid, code, sequel)
