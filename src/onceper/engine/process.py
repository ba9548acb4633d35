"""What the process does to an app: it is sent a signal, it forks, or it exits."""

import atexit
import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from onceper.errors import Refused
from onceper.support.threads.green import green_threads

T = TypeVar("T")


class _Callbacks(NamedTuple):
    at_exit: Callable[[Any], None]
    after_fork: Callable[[Any], None]


_watched: weakref.WeakKeyDictionary[Any, _Callbacks] = weakref.WeakKeyDictionary()
_displaced_handlers: dict[int, Any] = {}  # the signal handlers from before `stop_signals`
_inherited: list[object] = []


class StopSignals:
    """Whether SIGINT or SIGTERM has come once, and whether one has come again."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self.repeated = threading.Event()

    def handle(self, number: int, frame: object) -> None:
        self.received.append(number)
        # A handler can be interrupted by the next signal, so only one call may take the event's lock.
        if len(self.received) == 2:
            self.repeated.set()


@contextmanager
def stop_signals() -> Iterator[StopSignals]:
    """Catch SIGINT and SIGTERM during the block. Only the main thread can, so on another none is ever received."""
    signals = StopSignals()
    if threading.current_thread() is not threading.main_thread():
        yield signals
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        _displaced_handlers[number] = signal.signal(number, signals.handle)
    try:
        yield signals
    finally:
        _restore_handlers()


def require_real_threads() -> None:
    if library := green_threads():
        raise Refused(
            f"a worker needs real threads, and {library} has patched this process's: only enqueue here, and start "
            f"`onceper run` in a process of its own that does not use {library}"
        )


def watch(app: T, *, at_exit: Callable[[T], None], after_fork: Callable[[T], None]) -> None:
    """Call these with the app when the process exits, and in each forked child. That does not keep the app alive."""
    _watched[app] = _Callbacks(at_exit, after_fork)


def never_collect(inherited: object) -> None:
    """For what a forked child has of its parent's. Collecting a service would run its clean-up in the child."""
    _inherited.append(inherited)


def _restore_handlers() -> None:
    while _displaced_handlers:
        signal.signal(*_displaced_handlers.popitem())


def _at_exit() -> None:
    for app, callbacks in list(_watched.items()):
        callbacks.at_exit(app)


def _after_fork() -> None:
    for app, callbacks in list(_watched.items()):
        callbacks.after_fork(app)
    # Nothing in the child waits for the signals, so with our handlers SIGTERM would no longer end it.
    _restore_handlers()


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
