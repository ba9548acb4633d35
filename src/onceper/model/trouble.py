"""The jobs that tell the app's trouble hooks what went wrong. Each is written with the record that it tells of."""

import json
from collections.abc import Sequence

from onceper.model import history, keys
from onceper.model.job import MISSED, Change, Follower, Kind, Lane, NewJob, Row, State
from onceper.model.policy import Policy

# A hook may enqueue a job that fails and so calls the hook again. The chain ends after this many calls.
MAX_DEPTH = 3
SOON_SECONDS = 3600


def is_worth_telling(missed: float, next_tick: float | None) -> bool:
    """A missed tick is not, if the next one makes up for it within the hour."""
    return next_tick is None or next_tick - missed > SOON_SECONDS


def change(row: Row, now: float) -> Change:
    """The write for a row's new state, with the jobs that tell someone if it ended in trouble."""
    if not _is_trouble(row) or row.kind == Kind.TROUBLE or row.depth >= MAX_DEPTH:
        return Change(row)
    # A key is used again once its job has been pruned, so the id tells one job's trouble from another's.
    event = f"{row.id}.{row.revision}"
    return Change(row, _calls(Policy.restored(row.terms).trouble_hooks, row.key, event, row.depth + 1, now))


def of_new(key: str, hooks: Sequence[str], now: float) -> list[Follower]:
    """The jobs that tell of one that is born failed or missed at this instant."""
    return [Follower(key, call) for call in _calls(hooks, key, keys.instant(now), 1, now)]


def _is_trouble(row: Row) -> bool:
    if row.state == State.SKIPPED:
        return row.error_class == MISSED and is_worth_telling(row.tick or 0, row.next_tick)
    if row.state == State.UNKNOWN and any(entry.get("what") == "late" for entry in history.entries(row)[-1:]):
        return False  # It was told of at its deadline.
    return row.state in (State.FAILED, State.UNKNOWN) and not row.only_asking


def _calls(hooks: Sequence[str], key: str, event: str, depth: int, now: float) -> list[NewJob]:
    return [
        NewJob(f"{hook}:{key}:{event}", Lane(hook), Kind.TROUBLE, now, now, payload=json.dumps(key), depth=depth)
        for hook in hooks
    ]
