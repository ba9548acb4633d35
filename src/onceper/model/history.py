"""What happened to a job, kept in its own row: each attempt but a plain success, each lookup, each repair."""

import json
from typing import Any

from onceper.model.job import Row, State

MAX_ENTRIES = 60


def entries(row: Row) -> list[dict[str, Any]]:
    try:
        found = json.loads(row.history or "[]")
    except ValueError:
        return []
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []


def begun(now: float, **entry: object) -> str:
    """The history of a job that an operator makes."""
    return json.dumps([{"at": now, "state": State.QUEUED, **entry}], separators=(",", ":"))


def noted(row: Row, now: float, **entry: object) -> Row:
    """The row with one more entry, which records the state that it is now in. The middle goes first when full."""
    kept = [*entries(row), {"at": now, "state": row.state} | {k: v for k, v in entry.items() if v is not None}]
    del kept[10 : 10 + max(0, len(kept) - MAX_ENTRIES)]
    return row._replace(history=json.dumps(kept, separators=(",", ":")))
