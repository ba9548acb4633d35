"""How long finished jobs are kept."""

import json
import math
from typing import NamedTuple

from onceper.model.job import Kind, State, Total
from onceper.schedule import Period


class NameRow(NamedTuple):
    name: str
    version: int
    keep: float | None
    pruned_key: str | None = None
    pruned_state: str | None = None
    earlier_keeps: str | None = None  # JSON: each `keep` that was replaced lately, and until when it still holds
    unscheduled_since: float | None = None  # replicas with this schedule have started since, and none scheduled it
    settle: float | None = None  # the wait before its lookup is asked; None if it has no lookup
    drained_by: str | None = None  # the app whose drains work on it
    drained_versions: str | None = None  # JSON: the payload versions that they read, and no resident worker does


DAY = 86400


SHORT_KEEP, LONG_KEEP = 7 * DAY, 90 * DAY


SHORTER_KEEP_WAITS = 7 * DAY


MIN_TICK_KEEP = 3600  # so that the key still stops a replica that reaches the tick late


_LONGEST = {"day": 25 * 3600, "week": 7 * DAY + 3600, "month": 32 * DAY, "quarter": 93 * DAY, "year": 367 * DAY}


def kept_for(total: Total, keep: float | None, period: str) -> float:
    """`period` is any label of the fan-out that makes this name's jobs, or empty."""
    if total.kind == Kind.FAN_OUT or total.state in (State.QUEUED, State.RUNNING, State.UNKNOWN):
        return math.inf
    if total.kind == Kind.CRON:
        return max(keep or SHORT_KEEP, MIN_TICK_KEEP)
    if total.state == State.FAILED:
        return math.inf
    if total.kind == Kind.RELIST:
        return DAY
    if total.kind in (Kind.JOB, Kind.REPLAY):
        return keep or SHORT_KEEP
    return max(keep or LONG_KEEP, 2 * _LONGEST[Period.parse(period, "UTC").unit] if period else 0)


def earlier_keeps(name: NameRow | None, now: float) -> list[tuple[float | None, float]]:
    """Each `keep` that other code had lately, and until when it still holds."""
    return [(keep, until) for keep, until in json.loads((name and name.earlier_keeps) or "[]") if until > now]
