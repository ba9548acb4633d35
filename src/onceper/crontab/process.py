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
_CHUNK_BYTES = 65536
_LAST_READS = 17  # These empty the largest pipe. There is a limit, since a background process may write for ever.

# The guard reads a pipe that the worker holds open. If that closes without a word, the worker has died.
_GUARD = 'read group || exit; read word && exit; kill -s TERM -- "-$group" && sleep 2 && kill -s KILL -- "-$group"'
# The command names its group to the guard itself, so that it is never running and unguarded.
_LAUNCH = 'echo $$ >&2; exec "$@" 2>&1'


class Ended(NamedTuple):
    code: int  # negative for a signal
    tail: bytes
    size: int  # of all its output
    cut: bool  # We ended it.
    left_behind: bool  # A background process still holds its output open.


class _Output:
    def __init__(self, pipe: IO[bytes]) -> None:
        self.tail = b""
        self.size = 0
        self.open = True
        self._pipe = pipe
        self._selector = selectors.PollSelector()
        self._selector.register(pipe, selectors.EVENT_READ)

    def read(self, wait: float) -> bool:
        """Wait that long for output, and tell whether any came."""
        if not self.open or not self._selector.select(wait):
            return False
        chunk = os.read(self._pipe.fileno(), _CHUNK_BYTES)
        self.tail = (self.tail + chunk)[-TAIL_BYTES:]
        self.size += len(chunk)
        self.open = bool(chunk)
        return self.open


def execute(
    argv: Sequence[bytes], given: bytes, env: Mapping[bytes, bytes], grace: Callable[[], float | None]
) -> Ended:
    """Run a command in its HOME, with `given` as its input.

    `grace` is asked again and again. It answers None to let the command run on, or else the seconds that the command
    gets between SIGTERM and SIGKILL.
    """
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
    seconds = None
    while process.poll() is None:
        seconds = grace()
        if seconds is not None:
            _end(process, output, seconds, grace)
            break
        output.read(LOOK_SECONDS)
        if not output.open:
            with suppress(subprocess.TimeoutExpired):
                process.wait(LOOK_SECONDS)
    code = process.wait()
    for _ in range(_LAST_READS):
        if not output.read(LOOK_SECONDS):
            break
    return Ended(code, output.tail, output.size, cut=seconds is not None, left_behind=output.open)


def _end(
    process: "subprocess.Popen[bytes]", output: _Output, seconds: float, grace: Callable[[], float | None]
) -> None:
    """Ask the whole group to end, and kill what is left of it after that many seconds."""
    deadline = time.monotonic() + seconds
    _signal(process, signal.SIGTERM)
    while (process.poll() is None or _signal(process, 0)) and time.monotonic() < deadline:
        deadline = min(deadline, time.monotonic() + (grace() or 0))  # A stop may shorten the wait.
        output.read(LOOK_SECONDS)
        if not output.open:
            time.sleep(0.01)
    _signal(process, signal.SIGKILL)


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
