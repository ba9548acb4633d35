"""The event loop that async handlers and services run on."""

from __future__ import annotations

import threading
from collections.abc import Coroutine
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from onceper.lazy import asyncio

R = TypeVar("R")


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class Loops:
    """The caller's loop if one is lent, else one of our own."""

    def __init__(self) -> None:
        self._lent: asyncio.AbstractEventLoop | None = None
        self._own: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._lent and self._lent.is_closed():
                self._lent = None
            if not self._lent and not self._own:
                self._own = asyncio.new_event_loop()
                threading.Thread(target=self._serve, args=[self._own], name="onceper-loop", daemon=True).start()
            loop = self._lent or self._own
        assert loop
        return loop

    def lend(self, loop: asyncio.AbstractEventLoop) -> None:
        self._lent = loop

    def is_current(self) -> bool:
        return running_loop() in {self._lent, self._own} - {None}

    def run(
        self, coroutine: Coroutine[Any, Any, R], timeout: float | None = None, until: Future[None] | None = None
    ) -> R:
        """Run a coroutine on the loop and wait for it, from another thread. It is cancelled when `until` is done."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self.get())
        if until:
            either: list[Future[Any]] = [future, until]
            wait(either, timeout, FIRST_COMPLETED)
            future.cancel()
        try:
            return future.result(timeout)
        finally:
            future.cancel()

    def close(self) -> None:
        with self._lock:
            own, self._own, self._lent = self._own, None, None
        if own:
            own.call_soon_threadsafe(own.stop)

    @staticmethod
    def _serve(loop: asyncio.AbstractEventLoop) -> None:
        while True:
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt):  # raised in a task that a handler left behind
                continue
            loop.run_until_complete(loop.shutdown_asyncgens())
            return loop.close()
