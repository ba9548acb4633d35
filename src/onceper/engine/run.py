"""What a handler can know about, and do with, the run that it is in."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from onceper.engine.runtime import Runtime
from onceper.errors import JobLost
from onceper.model.job import Row
from onceper.model.keys import as_uuid, wire_key
from onceper.model.outcome import Cause
from onceper.model.progress import RunProgress
from onceper.model.results import AWAITED
from onceper.schedule import Duration, Period, seconds
from onceper.support.instants import to_datetime
from onceper.support.threads import twin
from onceper.support.threads.event_loop import wrapped

_lock = threading.Lock()


class Cancellation:
    """Set when the run should end: at its timeout, at a stop, or when an operator cancels it.

    A handler that saw it set and then returns counts as cut off. One that never looked has done its work.
    """

    __slots__ = ("_future", "noticed", "reason", "refresh")

    def __init__(self) -> None:
        self.reason: Cause | None = None
        self.noticed = False
        self.refresh: Callable[[], None] | None = None  # sets it, if the thread that would have done so is late
        self._future: Future[None] | None = None  # few runs ever wait, so it is made on demand

    def is_set(self) -> bool:
        if refresh := self.refresh:
            refresh()
        self.noticed = self.reason is not None
        return self.noticed

    __bool__ = is_set

    def wait(self, timeout: Duration | None = None) -> bool:
        """Block until it is set, or for `timeout` at most. In an async handler, `await run.cancelled`."""
        with suppress(TimeoutError):
            self.future().result(None if timeout is None else seconds(timeout, "timeout"))
        return self.is_set()

    def __await__(self) -> Generator[Any, None, bool]:
        yield from wrapped(self.future()).__await__()
        return self.is_set()

    def trigger(self, reason: Cause) -> bool:
        with _lock:
            if self.reason:
                return False
            self.reason = reason
            if self._future:
                self._future.set_result(None)
            return True

    def future(self) -> Future[None]:
        with _lock:
            if not self._future:
                self._future = Future()
                self._future.set_running_or_notify_cancel()
                if self.reason:
                    self._future.set_result(None)
            return self._future


class Run:
    """Annotate a handler's parameter with it to be given one."""

    __slots__ = ("_completing", "_keeps_result", "_progress", "_row", "_runtime", "cancelled")

    def __init__(self, row: Row, runtime: Runtime, cancelled: Cancellation, keeps_result: bool = False) -> None:
        self._row = row
        self._keeps_result = keeps_result
        self._runtime = runtime
        self.cancelled = cancelled
        self._completing = False  # a transaction of the handler's has marked the job done
        self._progress: RunProgress | None = None

    def __repr__(self) -> str:
        return f"<Run {self.key} attempt {self.attempt}>"

    @property
    def key(self) -> str:
        return self._row.key

    @property
    def name(self) -> str:
        """The name of the job or the cron."""
        return self._row.name

    @property
    def idempotency_key(self) -> str:
        """The key as a delivery sends it: what a lookup asks the receiver about."""
        return wire_key(self._row.key, self._row.version, self._row.fresh_keys)

    @property
    def idempotency_uuid(self) -> str:
        """The same key as the text of a UUID, for receivers that take nothing else."""
        return as_uuid(self.idempotency_key)

    @property
    def attempt(self) -> int:
        return self._row.attempt

    @property
    def version(self) -> int:
        """The version that the payload was stored in."""
        return self._row.version

    @property
    def rule_id(self) -> str | None:
        return self._row.rule_id

    @property
    def subject(self) -> str | None:
        return self._row.subject

    # The types of these two leave None out, since a handler knows how it is scheduled.

    @property
    def tick(self) -> "datetime | Any":
        """The scheduled instant, in UTC or, under `local=True`, in the subject's zone. None for an enqueued job."""
        row = self._row
        if row.tick is None:
            return None
        return to_datetime(row.tick).astimezone(ZoneInfo(row.zone) if row.zone and row.listed_at else UTC)

    @property
    def period(self) -> "Period | Any":
        """The period that holds the tick. None unless a fan-out made the job."""
        return Period.parse(self._row.period, self._row.zone) if self._row.period and self._row.zone else None

    def progress(self, done: float, total: float | None = None, note: str | None = None) -> None:
        """Say how far the run has come. It never waits: the worker stores the latest report about once a second."""
        self._progress = RunProgress.checked(done, total, note)

    def _with_progress(self, row: Row) -> Row:
        return row._replace(progress=self._progress.stored()) if self._progress else row

    def complete_in(self, connection: object) -> None:
        """Mark the job done inside the connection's transaction, so that its effects there happen exactly once.

        Raises `JobLost` if the job is no longer this run's. Let that roll the transaction back.
        """
        store, row = self._runtime.store, self._with_progress(self._row)
        if self._keeps_result:
            row = row._replace(result=AWAITED)
        if not store.jobs.complete(store.join(connection, atomic=True), row, self._runtime.clock.time()):
            raise JobLost(f"{self.key} is no longer held by this run: roll the transaction back")
        self._completing = True

    acomplete_in = twin(complete_in)
