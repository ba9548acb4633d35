"""One record for each attempt, with its statements, log lines and error."""

import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from onceper.model.job import Kind, Row
from onceper.model.outcome import SUCCESSES, Cause, Result
from onceper.support.instants import to_datetime
from onceper.support.redact import redact, redact_sql, shortened

MAX_RUNS = 100  # of crons, and as many again of other jobs
MAX_ENTRIES = 500  # statements in a run, and as many log lines
MAX_ENTRY_CHARS = 4000
MAX_CHARS = 100_000  # in a run's statements, and as many in its log lines
MAX_STACK_CHARS = 20_000

_PACKAGE = f"{Path(__file__).parents[2]}/"
_running: ContextVar["RunRecord | None"] = ContextVar("onceper_record", default=None)


def current() -> "RunRecord | None":
    """The run that this code belongs to. A task that outlives its run belongs to none."""
    record = _running.get()
    return record if record and record.outcome is None else None


@dataclass(slots=True)
class Statement:
    at: float  # seconds into the run
    text: str
    where: str  # the line that ran it
    duration: float = 0.0
    error: str | None = None  # the class alone, since a database's message can quote values


@dataclass(slots=True)
class LogLine:
    at: float
    text: str
    level: str
    logger: str


@dataclass(eq=False)
class RunRecord:
    id: str
    key: str
    name: str
    attempt: int
    is_cron: bool
    created_at: float  # of its job, whose key a later job may have too
    started_at: datetime
    statements: list[Statement] = field(default_factory=list)
    logs: list[LogLine] = field(default_factory=list)
    left_out: int = 0
    state: str = "running"  # then "ok" or "error"
    outcome: str | None = None
    error: str | None = None
    stack: str | None = None
    pid: int = field(default_factory=os.getpid)
    began: float = field(default_factory=time.time)  # on the real clock, which other processes share
    ended: float | None = None

    def __post_init__(self) -> None:
        self.on_entry: Callable[[Statement | LogLine], None] = lambda entry: None
        self._room = {Statement: MAX_CHARS, LogLine: MAX_CHARS}
        self._lock = threading.RLock()

    @classmethod
    def of(cls, row: Row) -> "RunRecord":
        started_at = to_datetime(row.started_at or row.run_at)
        return cls(uuid4().hex, row.key, row.name, row.attempt, row.kind == Kind.CRON, row.created_at, started_at)

    @property
    def by_hand(self) -> bool:
        return self.key.rpartition(":")[2].startswith("now-")

    @property
    def elapsed(self) -> float:
        return (self.ended or time.time()) - self.began

    @property
    def timeline(self) -> list[Statement | LogLine]:
        entries: list[Statement | LogLine] = [*self.statements, *self.logs]
        return sorted(entries, key=lambda entry: entry.at)

    def add(self, entry: Statement | LogLine) -> None:
        kind = type(entry)
        entries: list[Any] = self.statements if kind is Statement else self.logs
        with self._lock:
            if len(entries) >= MAX_ENTRIES or self._room[kind] <= 0:
                self.left_out += 1
                return
            ellipsis = " …" if len(entry.text) > MAX_ENTRY_CHARS else ""
            redacted = redact_sql if kind is Statement else redact
            entry.text = redacted(shortened(entry.text, 2 * MAX_ENTRY_CHARS))[:MAX_ENTRY_CHARS] + ellipsis
            self._room[kind] -= len(entry.text)
            entries.append(entry)
            self.on_entry(entry)

    def end(self, result: Result) -> None:
        self.ended = time.time()
        is_fine = result.cause in (*SUCCESSES, Cause.SNOOZED, Cause.HAPPENED, Cause.NOT_HAPPENED)
        self.stack = _stack(result.error) if result.error and not is_fine else None
        self.error = result.detail
        self.outcome = result.word
        self.state = "ok" if is_fine else "error"


def _stack(error: BaseException) -> str:
    """The error's traceback without our own frames, unless it has no others."""
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(_PACKAGE)] or trace.stack
    text = redact("".join(shortened(part, MAX_STACK_CHARS) for part in trace.format()).rstrip())
    half = MAX_STACK_CHARS // 2
    return text if len(text) <= MAX_STACK_CHARS else f"{text[:half]}\n…\n{text[-half:]}"


@contextmanager
def recording(record: RunRecord) -> Iterator[None]:
    token = _running.set(record)
    yield
    _running.reset(token)
