"""Recurring rules, and the jobs that a due one makes."""

from enum import StrEnum
from typing import NamedTuple


class RuleState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    FINISHED = "finished"  # its schedule is over
    BROKEN = "broken"  # it could not be read


class RuleRow(NamedTuple):
    id: str
    name: str  # the job's
    key: str | None
    version: int
    payload: str
    schedule: str
    zone: str
    catch_up: str
    attempts: int  # 0: as many as its job states
    created_at: float
    cursor: float  # nothing up to this instant is owed
    next_at: float | None  # None unless it is active
    ends_at: float | None  # its last occurrence, where that takes counting to find
    state: str = "active"
    revision: int = 0
    error: str | None = None
    pruned_success: str | None = None  # how the key of the newest done job that was pruned ends
    overlap: int = 1  # 0: it makes no job while it has one waiting or running
    missed: str | None = None  # the key of its newest occurrence, if that was missed
