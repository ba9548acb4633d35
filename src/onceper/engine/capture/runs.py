"""One record for each attempt, kept in this process's memory."""

import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from onceper.engine.middleware import Observed
from onceper.model.job import Kind, Row
from onceper.model.outcome import SUCCESSES, Cause, Result
from onceper.support.instants import to_datetime
from onceper.support.redact import redact, shortened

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


class RunRecord:
    def __init__(self, row: Row) -> None:
        self.id = uuid4().hex
        self.key = row.key
        self.name = row.name
        self.attempt = row.attempt
        self.by_hand = row.key.rpartition(":")[2].startswith("now-")
        self.started_at = to_datetime(row.started_at or row.run_at)
        self.statements: list[Statement] = []
        self.logs: list[LogLine] = []
        self.left_out = 0
        self.state = "running"  # then "ok" or "error"
        self.outcome: str | None = None
        self.error: str | None = None
        self.stack: str | None = None
        self._began = time.perf_counter()
        self._ended: float | None = None
        self._room = {Statement: MAX_CHARS, LogLine: MAX_CHARS}
        self._lock = threading.RLock()

    @property
    def elapsed(self) -> float:
        return (self._ended or time.perf_counter()) - self._began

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
            entry.text = redact(shortened(entry.text, 2 * MAX_ENTRY_CHARS))[:MAX_ENTRY_CHARS] + ellipsis
            self._room[kind] -= len(entry.text)
            entries.append(entry)

    def end(self, result: Result) -> None:
        self._ended = time.perf_counter()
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


class Records:
    """The middleware. Crons' runs are kept apart, so that a burst of jobs does not push them out."""

    def __init__(self) -> None:
        self._crons: deque[RunRecord] = deque(maxlen=MAX_RUNS)
        self._jobs: deque[RunRecord] = deque(maxlen=MAX_RUNS)

    @contextmanager
    def __call__(self, run: Observed) -> Iterator[None]:
        record = RunRecord(run.row)
        (self._crons if run.row.kind == Kind.CRON else self._jobs).append(record)
        token = _running.set(record)
        yield
        _running.reset(token)
        record.end(run.result)

    def cron_runs(self) -> list[RunRecord]:
        """Newest first."""
        return list(self._crons.copy())[::-1]

    def for_key(self, key: str) -> list[RunRecord]:
        """The attempts at one job, oldest first."""
        return [record for record in (*self._crons.copy(), *self._jobs.copy()) if record.key == key]
