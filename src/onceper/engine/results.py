"""Waiting for a job's result."""

from typing import Any, NamedTuple, Protocol

from onceper.engine.runtime import Runtime
from onceper.errors import JobFailed, NotFound, Refused
from onceper.model.job import Row, State
from onceper.model.records import JobRecord
from onceper.model.results import AWAITED, NOT_KEPT
from onceper.schedule import Duration, seconds
from onceper.support.redact import storable
from onceper.support.threads import EventLoop, twin
from onceper.support.threads.event_loop import wrapped


class Code(Protocol):
    """What waiting needs of the app."""

    event_loop: EventLoop

    @property
    def runtime(self) -> Runtime: ...

    def record(self, row: Row) -> JobRecord: ...

    def keeps_result(self, name: str) -> bool | None:
        """None if the app has nothing of this name."""


class _Pair(NamedTuple):
    key: str
    created: bool


class Enqueued(_Pair):
    """A job's `key`, and whether it was `created`. That is false if the key was taken, or a waiting job absorbed it."""

    _code: Code | None = None

    def of(self, code: Code) -> "Enqueued":
        self._code = code
        return self

    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the value of a job that has `result=True`. Raises `JobFailed` or `TimeoutError`."""
        return result(self._app(), self.key, timeout)

    async def aresult(self, timeout: Duration | None = None) -> Any:
        return await aresult(self._app(), self.key, timeout)

    def _app(self) -> Code:
        if not self._code:
            raise Refused("this is a copy, which does not know its app: use app.jobs.result(key)")
        return self._code

    def __reduce__(self) -> tuple[Any, ...]:
        """It may be pickled, as into a cache, and the app may not."""
        return Enqueued, tuple(self)


def result(code: Code, key: str, timeout: Duration | None) -> Any:
    limit = None if timeout is None else seconds(timeout, "timeout")
    row = _first_look(code, key)
    if not _is_known(row):
        if code.event_loop.is_current():
            raise Refused("result() would block the loop that the app runs on: use `await aresult()`")
        ending = code.runtime.waiters.add(key)
        try:
            return _value(code, key, ending.result(limit))
        except TimeoutError:
            raise _too_slow(key, limit) from None
        finally:
            ending.cancel()
    return _value(code, key, row)


async def aresult(code: Code, key: str, timeout: Duration | None) -> Any:
    """It is no twin, since thousands may wait at once, and a twin would hold a thread for each."""
    import asyncio

    limit = None if timeout is None else seconds(timeout, "timeout")
    row = await twin(_first_look)(code, key)
    if not _is_known(row):
        try:
            row = await asyncio.wait_for(wrapped(code.runtime.waiters.add(key)), limit)
        except TimeoutError:
            raise _too_slow(key, limit) from None
    return _value(code, key, row)


def _first_look(code: Code, key: str) -> Row | None:
    name = key.partition(":")[0]
    if code.keeps_result(name) is False:
        raise Refused(f"{name} keeps no result: register it with result=True")
    code.runtime.clock.before_use()
    return code.runtime.store.jobs.get([storable(key)]).get(key)


def _is_known(row: Row | None) -> bool:
    return not row or (row.finished_at is not None and row.result != AWAITED)


def _too_slow(key: str, limit: float | None) -> TimeoutError:
    return TimeoutError(f"{key} has not ended after {limit:g}s, and is not cancelled by that")


def _value(code: Code, key: str, row: Row | None) -> Any:
    if not row:
        raise NotFound(f"there is no job with the key {key!r}: it has been pruned, or its transaction not committed")
    record = code.record(row)
    if record.state != State.DONE:
        raise JobFailed(record)
    if record.error_class == NOT_KEPT:
        raise NotFound(f"{key} is done, but {record.error}")
    if row.result == AWAITED:
        raise NotFound(f"{key} is done, but its result was not kept: its worker was lost after complete_in")
    return record.result
