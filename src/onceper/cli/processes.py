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

# What passes between the two. A signal would not do, since a terminal or systemd may send the child one as well.
STARTED, FINISHED, STOP, HURRY = b"s", b"f", b"t", b"h"


class Child:
    """A worker process, as it sees itself. It stops when the parent says so, or is gone."""

    def __init__(self, number: int, line: socket.socket, timeout: float) -> None:
        self.number = number
        self.hurry = threading.Event()
        self._line = line
        threading.Thread(target=self._obey, args=[timeout], name="onceper-parent", daemon=True).start()

    def report(self, news: bytes) -> None:
        with suppress(OSError):
            self._line.send(news)

    def _obey(self, timeout: float) -> None:
        with suppress(OSError):
            while order := self._line.recv(1):
                if order == HURRY:
                    self.hurry.set()
                os.kill(os.getpid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(timeout + EXIT_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)


@dataclass
class _Process:
    number: int
    line: socket.socket
    news: bytes = b""

    def said(self, what: bytes) -> bool:
        with suppress(OSError):
            self.news += self.line.recv(16, socket.MSG_DONTWAIT)
        return what in self.news


class Parent:
    """With `restarts`, a child that ends is replaced. One that cannot start ends the command."""

    def __init__(self, count: int, timeout: float, log_format: str | None, *, restarts: bool) -> None:
        self._timeout = timeout
        self._log_format = log_format
        self._restarts = restarts
        self._wanted = dict.fromkeys(range(count), 0.0)  # the children to start, and when
        self._children: dict[int, _Process] = {}
        self._proven = False  # until one has started it is alone, so that a mistake is reported once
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
                if at <= time.monotonic() and (self._proven or not self._children) and (child := self._start(number)):
                    return child
            time.sleep(0.05)
            self._proven |= any(process.said(STARTED) for process in self._children.values())
            self._reap()
        raise click.exceptions.Exit(self._status)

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
        for line in [ours, *(process.line for process in self._children.values())]:
            line.close()  # or our death would not close it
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
                process.line.send(order)

    def _reap(self) -> None:
        # Any child, since as a container's first process we also inherit what the workers leave behind.
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if process := self._children.pop(ended[0], None):
                self._ended(ended[0], process, os.waitstatus_to_exitcode(ended[1]))
                process.line.close()

    def _ended(self, pid: int, process: _Process, code: int) -> None:
        started, finished = process.said(STARTED), process.said(FINISHED)
        if self._signals and -code in SIGNALS and (finished or not started):
            self._status = max(self._status, int(not self._restarts))  # our own stop, while it had no work in hand
        elif finished and code >= 0 and (self._signals or not self._restarts):
            self._status = max(self._status, code)
        elif not started:
            if code != 2:  # with which it has given the reason itself
                self._report(pid, code, "before it had started")
            self._status = 2
            self._signals[:1] = [signal.SIGTERM]
        elif self._restarts and not self._signals:
            self._report(pid, code, "and is replaced")
            self._wanted[process.number] = time.monotonic() + RESTART_SECONDS
        else:
            self._report(pid, code, "before it had finished")
            self._status = max(self._status, 1)

    def _report(self, pid: int, code: int, sequel: str) -> None:
        with logs.briefly(self._log_format):
            log_process_ended(pid, code, sequel)
