"""A process that is forked once, before the worker has threads, and from then on forks the children and guards them.

A child forked by the worker itself would inherit whatever locks its other threads held just then. And a child cannot
guard itself, since a handler may hold the interpreter for good. This process has one thread, and runs no handler.
"""

import gc
import os
import select
import signal
import socket
import stat
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from onceper.support.processes import kill_family, signal_at_parents_death

LOOK_MILLISECONDS = 100
EXIT_SECONDS = 5  # how long a killed process may take to be gone
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Lines(NamedTuple):
    """One end of the two sockets that each child has."""

    channel: socket.socket  # between the worker and the child
    leash: socket.socket  # between the worker and the server, which sends the child's exit code on it

    def kill(self) -> None:
        """In the worker: have the child killed, with all that it has started."""
        with suppress(OSError):
            self.leash.shutdown(socket.SHUT_WR)

    def exit_code(self, timeout: float = EXIT_SECONDS) -> int | None:
        """In the worker: wait until the child is gone. None if it is not, or if the server is gone too."""
        with suppress(OSError, ValueError):
            self.leash.settimeout(timeout)
            return int(self.leash.recv(16))
        return None

    def close(self) -> None:
        """Other forks of the process may hold copies, so closing alone would not be seen at the other end."""
        for line in self:
            _hang_up(line)


class ForkServer:
    """The worker's side. Each child calls `serve` with its channel."""

    def __init__(self, serve: Callable[[socket.socket], None]) -> None:
        self._control, theirs = socket.socketpair()
        worker = os.getpid()
        flush_output()
        self._pid = os.fork()
        if not self._pid:
            self._control.close()
            _exit_after(lambda: _Server(theirs, worker, serve).run())
        theirs.close()

    def fork(self) -> Lines:
        """Raises OSError if the server has died."""
        ours, theirs = map(Lines._make, zip(socket.socketpair(), socket.socketpair(), strict=True))
        with theirs.channel, theirs.leash:
            try:
                socket.send_fds(self._control, [b"+"], [line.fileno() for line in theirs])
            except OSError:
                ours.close()
                raise
        return ours

    def close(self) -> None:
        """It kills the children that are left."""
        _hang_up(self._control)
        with suppress(ChildProcessError):  # The program may wait for all of its children itself.
            os.waitpid(self._pid, 0)


class _Server:
    def __init__(self, control: socket.socket, worker: int, serve: Callable[[socket.socket], None]) -> None:
        self._control = control
        self._worker = worker
        self._serve = serve
        self._children: dict[int, Lines] = {}
        self._killed: set[int] = set()

    def run(self) -> None:
        _leave_the_worker()
        try:
            while os.getppid() == self._worker and self._pass():
                self._reap()
        finally:
            for pid in self._children:
                kill_family(pid)

    def _pass(self) -> bool:
        """Wait for a word from the worker, and act on it. Returns false once the worker has hung up."""
        leashes = {lines.leash.fileno(): pid for pid, lines in self._children.items() if pid not in self._killed}
        poll = select.poll()
        for descriptor in (self._control.fileno(), *leashes):
            poll.register(descriptor, select.POLLIN)
        for descriptor, _ in poll.poll(2 if self._killed else LOOK_MILLISECONDS):
            if descriptor in leashes:
                kill_family(leashes[descriptor])
                self._killed.add(leashes[descriptor])
                continue
            word, descriptors, _, _ = socket.recv_fds(self._control, 1, len(Lines._fields))
            if not word:
                return False
            self._fork(Lines._make(socket.socket(fileno=one) for one in descriptors))
        return True

    def _fork(self, lines: Lines) -> None:
        try:
            pid = os.fork()
        except OSError:  # The worker sees the channel close.
            return lines.close()
        if not pid:
            _exit_after(lambda: self._be_a_child(lines))
        with suppress(OSError):  # Both set the group, so that it is there whichever goes on first.
            os.setpgid(pid, pid)
        self._children[pid] = lines
        return None

    def _be_a_child(self, own: Lines) -> None:
        os.setpgid(0, 0)
        signal_at_parents_death(signal.SIGKILL)
        for line in (self._control, own.leash, *(line for lines in self._children.values() for line in lines)):
            line.close()
        own.channel.set_inheritable(False)
        os.register_at_fork(after_in_child=_heed_stop_signals)
        self._serve(own.channel)

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            if pid not in self._killed:
                kill_family(pid)
            self._killed.discard(pid)
            lines = self._children.pop(pid)
            with suppress(OSError):
                lines.leash.send(b"%d" % os.waitstatus_to_exitcode(status))
            lines.close()


def _leave_the_worker() -> None:
    """Only the worker says when a run ends, although a terminal or systemd sends its signal to every process."""
    os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # With SIG_IGN, the programs that a handler starts would ignore it too.
    _cut_inherited_connections()
    _forget_sqlalchemys_connections()
    gc.freeze()  # A collection would copy the worker's memory into each child, and run finalizers that are not ours.


def _heed_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def _cut_inherited_connections() -> None:
    """Two processes on one connection would read each other's answers, and a copy would keep a port open.

    Each is replaced by one whose other end has closed, so a client that still has it finds out and connects anew.
    """
    closed, other_end = socket.socketpair()
    other_end.close()
    default_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(None)  # With one, looking at a socket would make it non-blocking, for the worker too.
    with closed:
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                if descriptor > 2 and _is_connection(descriptor):
                    os.dup2(closed.fileno(), descriptor, inheritable=False)
    socket.setdefaulttimeout(default_timeout)


def _is_connection(descriptor: int) -> bool:
    """A socket pair has no address. It is a pipe between processes, which may be meant for a child."""
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        return False
    with socket.socket(fileno=os.dup(descriptor)) as copy:
        return copy.type == socket.SOCK_STREAM and bool(copy.getsockname() or copy.getpeername())


def _forget_sqlalchemys_connections() -> None:
    """Its pools do not check a connection before they lend it, so each child's first job would fail."""
    if module := sys.modules.get("sqlalchemy.engine"):
        for engine in [one for one in gc.get_objects() if issubclass(type(one), module.Engine)]:
            engine.dispose(close=False)


def _hang_up(line: socket.socket) -> None:
    with line, suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # It may be closed, or be None.
            stream.flush()


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """A fork must never return into the program that it was forked from."""
    status = 1
    try:
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        flush_output()
        os._exit(status)
