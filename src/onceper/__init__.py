"""Scheduled work that happens once: per tick, per rule occurrence, per customer and period."""

import importlib
from typing import TYPE_CHECKING

from onceper.app import App
from onceper.crons import CronLock, MemoryCronLock
from onceper.delivery.call import Call
from onceper.delivery.email import Email
from onceper.delivery.request import Request
from onceper.delivery.response import Response
from onceper.engine.enqueueing import Enqueued
from onceper.engine.run import Run
from onceper.errors import (
    BuildError,
    CronRunning,
    DatabaseError,
    InvalidInput,
    JobFailed,
    JobLost,
    NotFound,
    OnceperError,
    Permanent,
    Refused,
    Retry,
    Snooze,
    Unknown,
)
from onceper.fanouts import Subject
from onceper.jobs import Job
from onceper.model.job import State
from onceper.schedule import Period, SpecError

_LATER = {"Event": "onceper.events", "JobRecord": "onceper.model.records", "Rule": "onceper.ops.rule_records"}

if TYPE_CHECKING:
    from onceper.events import Event
    from onceper.model.records import JobRecord
    from onceper.ops.rule_records import Rule
else:

    def __getattr__(name):
        if name not in _LATER:
            raise AttributeError(f"module 'onceper' has no attribute {name!r}")
        return getattr(importlib.import_module(_LATER[name]), name)


__all__ = [
    "App",
    "BuildError",
    "Call",
    "CronLock",
    "CronRunning",
    "DatabaseError",
    "Email",
    "Enqueued",
    "Event",
    "InvalidInput",
    "Job",
    "JobFailed",
    "JobLost",
    "JobRecord",
    "MemoryCronLock",
    "NotFound",
    "OnceperError",
    "Period",
    "Permanent",
    "Refused",
    "Request",
    "Response",
    "Retry",
    "Rule",
    "Run",
    "Snooze",
    "SpecError",
    "State",
    "Subject",
    "Unknown",
]
