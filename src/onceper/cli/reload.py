"""`run --reload`: a parent that runs the worker, and starts it anew when its source changes.

The worker is the same command line in a new process, since `manage.py` has imported the project before we get a say.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

import click

from onceper.cli.processes import EXIT_SECONDS
from onceper.support.processes import how_it_ended, signal_at_parents_death
from onceper.support.redact import printable

_MARK = "ONCEPER_RELOADER"  # In the worker's environment, it holds the parent's process id.
_QUIET_MILLISECONDS = 300  # Changes that follow each other within this time, as in a checkout, cause one restart.


def is_the_worker() -> bool:
    if os.environ.pop(_MARK, None) != str(os.getppid()):
        return False
    signal_at_parents_death(signal.SIGTERM)
    return True


class Reloader:
    def __init__(self, folders: Sequence[Path], timeout: float) -> None:
        self._folders = folders
        self._timeout = timeout
        self._worker: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()
        self._is_asked_to_stop = False  # the present worker

    def run(self) -> None:
        """Until a signal. A worker that ends by itself, as on a syntax error, is started again at the next change."""
        import watchfiles

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        changes = watchfiles.watch(
            *self._folders,
            watch_filter=watchfiles.PythonFilter(),
            debounce=_QUIET_MILLISECONDS,
            stop_event=self._stopping,
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        try:
            self._start()
            for changed in changes:
                if changed:
                    self._restart(sorted({file for _, file in changed}))
                elif self._worker and self._worker.poll() is not None:
                    _say(f"the worker {how_it_ended(self._worker.returncode)}, and starts again at the next change")
                    self._worker = None
        finally:
            self._stop()

    def _on_signal(self, number: int, frame: object) -> None:
        """A second one is passed on, and so ends the worker's wait for its runs."""
        if not self._stopping.is_set():
            self._stopping.set()
        elif self._worker and self._is_asked_to_stop:
            self._worker.send_signal(signal.SIGTERM)

    def _restart(self, files: list[str]) -> None:
        others = f" and {len(files) - 1} more" * (len(files) > 1)
        _say(f"{os.path.relpath(files[0])}{others} changed, so the worker restarts")
        self._stop()
        _forget_compiled(files)
        if not self._stopping.is_set():
            self._start()

    def _start(self) -> None:
        # In a session of its own it does not get the terminal's Ctrl-C too, which would count as a second signal.
        command, env = [sys.executable, *sys.orig_argv[1:]], os.environ | {_MARK: str(os.getpid())}
        self._worker, self._is_asked_to_stop = subprocess.Popen(command, env=env, start_new_session=True), False

    def _stop(self) -> None:
        if worker := self._worker:
            worker.send_signal(signal.SIGTERM)
            self._is_asked_to_stop = True
            try:
                worker.wait(self._timeout + EXIT_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(worker.pid, signal.SIGKILL)
                worker.wait()
            self._worker = None


def _forget_compiled(files: Iterable[str]) -> None:
    """Python would take a file for unchanged if it was saved twice in one second, with the same length."""
    for file in files:
        with suppress(OSError):
            os.unlink(cache_from_source(file))


def _say(text: str) -> None:
    click.echo(f"reload: {printable(text)}", err=True)
