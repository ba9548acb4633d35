"""Hands each lookup, once after a start, the jobs that ended `unknown` under code that had none.

The receiver may not remember that far back, so only a "yes" counts.
"""

from collections.abc import Iterable

from onceper.engine.handler import Handler
from onceper.engine.runtime import Runtime
from onceper.engine.sweep import sweep
from onceper.model import transitions
from onceper.model.job import Change, Row, State
from onceper.store.search import Filter


class OldDoubts:
    def __init__(self, runtime: Runtime, handlers: Iterable[Handler]) -> None:
        self._runtime = runtime
        self._waiting = [handler for handler in handlers if handler.lookup]

    def hand_over(self) -> None:
        for handler in list(self._waiting):
            if self._hand_to(handler):
                self._waiting.remove(handler)

    def _hand_to(self, handler: Handler) -> bool:
        """Returns false if a write did not apply."""
        settle = handler.policy.settle or 0

        def asking(rows: list[Row], now: float) -> list[Change]:
            readable = (row for row in rows if row.version in handler.versions)
            return [Change(new) for row in readable if (new := transitions.for_a_new_lookup(row, settle, now))]

        return sweep(self._runtime, Filter(handler.name, (State.UNKNOWN,)), asking)
