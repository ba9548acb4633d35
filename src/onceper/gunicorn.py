"""Runs an app in each of gunicorn's workers, and nowhere else that imports it."""

import pkgutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

from onceper.app import App
from onceper.engine.process import require_real_threads
from onceper.engine.routine import Routine
from onceper.errors import InvalidInput, Refused
from onceper.support.threads import in_thread

# This much of gunicorn's graceful_timeout is left for recording the runs that were cut off, before the master kills us.
MARGIN_SECONDS = 3
_PLAIN_WORKERS = ("gunicorn.workers.sync", "gunicorn.workers.gthread")


def run_in_workers(name: str) -> Callable[[Any], None]:
    """For gunicorn.conf.py: `post_worker_init = run_in_workers("jobs:app")`.

    It takes a name, since what the master imports is shared by the workers and is not reloaded on SIGHUP.
    """
    if not isinstance(name, str):
        raise InvalidInput('run_in_workers takes the name of the app, as in "jobs:app"')

    def post_worker_init(worker: Any) -> None:
        _require_a_plain_worker(worker)
        app = pkgutil.resolve_name(name if ":" in name else f"{name}:app")
        if not isinstance(app, App):
            raise InvalidInput(f"{name} is a {type(app).__name__}, not an onceper App")
        app.build()
        app.ops.check_shared("gunicorn")
        # The stop must happen inside `run`. In the `worker_exit` hook a worker can no longer tell the master that it is
        # alive, so a long stop would be aborted.
        worker.run = _AppBesideRequests(app, worker).run

    return post_worker_init


def _require_a_plain_worker(worker: Any) -> None:
    """Other workers serve from an event loop, and may end the process by a signal before the runs have finished."""
    require_real_threads()
    if not any(kind.__module__ in _PLAIN_WORKERS for kind in type(worker).__mro__):
        raise Refused(
            f"run_in_workers is for gunicorn's sync and gthread workers, not {type(worker).__name__}: remove it, and "
            "give an ASGI app `lifespan=app.lifespan`, or start `onceper run` in a process of its own"
        )


class _AppBesideRequests:
    def __init__(self, app: App, worker: Any) -> None:
        self._app = app
        self._worker = worker
        self._serve = worker.run
        self._told_to_stop_at: float | None = None
        self._lock = threading.Lock()
        # The app starts on a thread, and keeps trying: gunicorn halts when a worker fails to boot, as in an outage.
        self._routine = Routine("start", self._pass)

    def run(self) -> None:
        self._routine.start()
        try:
            self._serve()
        except BaseException:  # a quick shutdown, or a request that timed out
            self._stop(0)
            raise
        spent = time.monotonic() - self._told_to_stop_at if self._told_to_stop_at else 0
        allowed = self._worker.cfg.graceful_timeout
        margin = min(MARGIN_SECONDS, allowed / 2)
        self._stop(max(0, allowed - margin - spent))

    def _pass(self) -> float:
        with self._lock:
            if self._worker.alive and not self._routine.stopping.is_set():
                self._app.start()
            elif not self._told_to_stop_at:
                # The last requests may still use the services, so the stop itself waits until they are answered.
                self._told_to_stop_at = time.monotonic()
                self._app.wind_down()
        return 0.1

    def _stop(self, timeout: float) -> None:
        def stop() -> None:
            with self._lock:
                self._app.stop(timeout)

        self._routine.stop()
        stopped = in_thread(stop)
        while not wait([stopped], 0.25).done:
            self._worker.notify()
        stopped.result()
