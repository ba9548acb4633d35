"""Hands each lookup the jobs that ended `unknown` under code that had none.

The receiver may not remember that far back, so only a "yes" counts.
"""

from collections.abc import Iterable

from onceper.engine.handler import Handler
from onceper.engine.runtime import Runtime
from onceper.engine.sweep import sweep
from onceper.model import transitions
from onceper.model.job import Change, Row, State
from onceper.store.search import Filter

OVERLAP_SECONDS = 60  # A job's end may be committed some time after the instant that it records.


class OldDoubts:
    """It looks at them all once, and then at the newest: during a deploy, the old workers go on making them."""

    def __init__(self, runtime: Runtime, handlers: Iterable[Handler]) -> None:
        self._runtime = runtime
        self._handlers = {handler.name: handler for handler in handlers if handler.lookup}
        self._unseen_since: dict[str, float] = {}

    def hand_over(self) -> None:
        if not self._handlers:
            return
        runtime, began = self._runtime, self._runtime.now()
        totals = runtime.store.search.totals()
        in_doubt = {total.name for total in totals if total.state == State.UNKNOWN and total.jobs}
        for name, handler in self._handlers.items():
            if name not in in_doubt or self._hand_to(handler):
                self._unseen_since[name] = began - OVERLAP_SECONDS

    def _hand_to(self, handler: Handler) -> bool:
        """Returns false if a write did not apply."""
        settle = handler.policy.settle or 0

        def asking(rows: list[Row], now: float) -> list[Change]:
            readable = (row for row in rows if row.version in handler.versions)
            return [Change(new) for row in readable if (new := transitions.for_a_new_lookup(row, settle, now))]

        where = Filter(handler.name, (State.UNKNOWN,), ended_since=self._unseen_since.get(handler.name))
        return sweep(self._runtime, where, asking)
