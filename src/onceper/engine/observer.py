"""How tracing, development records and framework clean-up get around each attempt."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from onceper.engine.result import Result
from onceper.store.rows import Row


class Watch(Protocol):
    """One attempt, as an observer follows it. Neither method may raise."""

    def stage(self) -> AbstractContextManager[object]:
        """Wraps the run's time on a thread, and its time on the loop. A run may have one, or both in turn."""

    def end(self, result: Result) -> None: ...


Observer = Callable[[Row], Watch]  # called with the claimed row, on the worker's thread
