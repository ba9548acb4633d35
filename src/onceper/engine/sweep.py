"""A change to each job that a filter finds, in batches, so that no transaction is long."""

from collections.abc import Callable

from onceper.engine.runtime import Runtime
from onceper.model.job import Change, Row, State
from onceper.store.search import Filter

BATCH = 500


def sweep(runtime: Runtime, where: Filter, decide: Callable[[list[Row], float], list[Change]]) -> bool:
    """`decide` gets a batch, without payloads, and the time. Returns false if a write did not apply."""
    store = runtime.store
    found, missed = store.search.keys(where), 0
    for start in range(0, len(found), BATCH):
        now = runtime.now()
        rows = store.jobs.get(found[start : start + BATCH], payloads=False)
        if changes := decide(list(rows.values()), now):
            missed += len(changes) - len(store.jobs.exchange(changes=changes).written)
            runtime.wake(row.lane for row, _ in changes if row.state == State.QUEUED)
    return not missed
