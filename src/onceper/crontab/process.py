"""Runs one command in a process group of its own, which does not outlive a run that is cut off or its worker."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from onceper.support.threads import spawn

TAIL_BYTES = 4096
LOOK_SECONDS = 0.05

# The guard reads a pipe that the worker holds open. If that closes without a word, the worker has died.
_GUARD = 'read group || exit; read word && exit; kill -s TERM -- "-$group" && sleep 2 && kill -s KILL -- "-$group"'
# The command names its group to the guard itself, so that it is never running and unguarded.
_LAUNCH = 'echo $$ >&2; exec "$@" 2>&1'


class Ended(NamedTuple):
    code: int  # negative for a signal
    tail: bytes
    size: int  # of all its output
    cut: bool
    left_behind: bool  # a background process still holds its output


class _Output:
    def __init__(self, pipe: IO[bytes]) -> None:
        self.tail, self.size, self.open = b"", 0, True
        self._pipe = pipe
        self._selector = selectors.PollSelector()
        self._selector.register(pipe, selectors.EVENT_READ)

    def read(self, wait: float) -> bool:
        if not self.open or not self._selector.select(wait):
            return False
        chunk = os.read(self._pipe.fileno(), 65536)
        self.tail, self.size, self.open = (self.tail + chunk)[-TAIL_BYTES:], self.size + len(chunk), bool(chunk)
        return self.open


def execute(
    argv: Sequence[bytes], given: bytes, env: Mapping[bytes, bytes], grace: Callable[[], float | None]
) -> Ended:
    """Run it in its HOME until it exits, or until `grace` gives the seconds between SIGTERM and SIGKILL."""
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD], bufsize=0, stdin=pipe, stdout=null, stderr=null, env={}, start_new_session=True
    ) as guard:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _LAUNCH, "sh", *argv],
            stdin=pipe if given else null,
            stdout=pipe,
            stderr=guard.stdin,
            env=env,
            cwd=env[b"HOME"].decode(errors="surrogateescape"),
            start_new_session=True,
        )
        assert process.stdout and guard.stdin
        with process.stdout:
            if stdin := process.stdin:
                spawn(lambda: _feed(stdin, given))
            ended = _follow(process, _Output(process.stdout), grace)
            if ended.left_behind:
                _discard(process.stdout)
        with suppress(BrokenPipeError):
            guard.stdin.write(b"ended\n")
    return ended


def _follow(process: "subprocess.Popen[bytes]", output: _Output, grace: Callable[[], float | None]) -> Ended:
    wait = None
    while process.poll() is None and (wait := grace()) is None:
        if not output.read(LOOK_SECONDS) and not output.open:
            with suppress(subprocess.TimeoutExpired):
                process.wait(LOOK_SECONDS)
    if wait is not None:
        deadline = time.monotonic() + wait
        _signal(process, signal.SIGTERM)
        while (process.poll() is None or _signal(process, 0)) and time.monotonic() < deadline:
            deadline = min(deadline, time.monotonic() + (grace() or 0))
            if not output.read(LOOK_SECONDS) and not output.open:
                time.sleep(0.01)
        _signal(process, signal.SIGKILL)
    code = process.wait()
    for _ in range(17):  # what the largest pipe holds, and no more: a background process may write for ever
        if not output.read(LOOK_SECONDS):
            break
    return Ended(code, output.tail, output.size, wait is not None, output.open)


def _signal(process: "subprocess.Popen[bytes]", number: int) -> bool:
    """Returns whether anything was left in the group."""
    try:
        os.killpg(process.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _discard(pipe: IO[bytes]) -> None:
    """Without a reader, a background process would die at its next write. This reader outlives the worker."""
    null = subprocess.DEVNULL
    reader = subprocess.Popen(["cat"], stdin=pipe, stdout=null, stderr=null, env={}, start_new_session=True)
    spawn(reader.wait)


def _feed(stdin: IO[bytes], given: bytes) -> None:
    with suppress(BrokenPipeError), stdin:
        stdin.write(given)
