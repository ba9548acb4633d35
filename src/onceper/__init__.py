"""Scheduled work that happens once: per tick, per rule occurrence, per customer and period."""

from onceper.app import App
from onceper.crons import CronLock, MemoryCronLock
from onceper.delivery.request import Request
from onceper.engine.run import Run
from onceper.errors import (
    BuildError,
    CronRunning,
    DatabaseError,
    InvalidInput,
    JobLost,
    NotFound,
    OnceperError,
    Permanent,
    Refused,
    Retry,
    Unknown,
)
from onceper.events import Event
from onceper.jobs import Enqueued, Job
from onceper.ops.records import JobRecord
from onceper.ops.rules import Rule
from onceper.schedule import Period, SpecError
from onceper.store.rows import State

__all__ = [
    "App",
    "BuildError",
    "CronLock",
    "CronRunning",
    "DatabaseError",
    "Enqueued",
    "Event",
    "InvalidInput",
    "Job",
    "JobLost",
    "JobRecord",
    "MemoryCronLock",
    "NotFound",
    "OnceperError",
    "Period",
    "Permanent",
    "Refused",
    "Request",
    "Retry",
    "Rule",
    "Run",
    "SpecError",
    "State",
    "Unknown",
]
