"""Stores what running jobs report of their progress. The last report is stored with the outcome instead."""

import math
from collections.abc import Iterable

from onceper.engine.runtime import Runtime
from onceper.engine.worker.attempt import Attempt

GAP_SECONDS = 1


class ProgressWriter:
    """Used by the worker's thread alone."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._written_at = -math.inf

    def write(self, attempts: Iterable[Attempt], worker: str) -> None:
        moment = self._runtime.clock.monotonic()
        if moment < self._written_at + GAP_SECONDS:
            return
        reported = {one: one.run._with_progress(one.row) for one in attempts if one.run and not one.result}
        changed = {one: row for one, row in reported.items() if row.progress != one.row.progress}
        if not changed:
            return
        written = self._runtime.store.progress.store(list(changed.values()), worker)
        self._written_at = moment
        for attempt, row in changed.items():
            if row.key in written:
                attempt.row = row
