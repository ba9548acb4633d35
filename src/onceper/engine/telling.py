"""The jobs that tell the app's trouble hooks what went wrong."""

import json
from collections.abc import Sequence

from onceper.engine.policy import Policy
from onceper.store.jobs import Change, NewJobs
from onceper.store.rows import Kind, Lane, Row, State


def change(row: Row, now: float) -> Change:
    """The write for a row's new state, with the jobs that tell someone if it ended in trouble."""
    if row.state not in (State.FAILED, State.UNKNOWN) or row.kind == Kind.TROUBLE or row.only_asking:
        return Change(row)
    return Change(row, telling(row.key, row.revision, Policy.from_terms(row.terms).tell, now))


def telling(key: str, revision: int, hooks: Sequence[str], now: float) -> list[NewJobs]:
    shared = {"kind": Kind.TROUBLE, "payload": json.dumps(key), "created_at": now, "run_at": now}
    return [
        NewJobs({**shared, "key": f"{name}:{key}:{revision}", "name": name, "lane": str(Lane(name))}) for name in hooks
    ]
