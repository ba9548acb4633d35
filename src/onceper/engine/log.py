"""Everything that the library logs, on the logger `onceper`. It configures no handler."""

import logging
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from logging import DEBUG, ERROR, INFO, WARNING
from typing import Any

from onceper.engine.log_thread import LogThread
from onceper.errors import DatabaseError, Permanent, Retry, Unknown
from onceper.model import history
from onceper.model.job import Kind, Row, State
from onceper.model.keys import instant
from onceper.model.outcome import Cause, Result
from onceper.model.rests import Rest
from onceper.store.workers import WorkerRow
from onceper.support.redact import MAX_ERROR_CHARS, describe, redact, shortened

logger = logging.getLogger("onceper")

_ENDINGS: dict[str, tuple[int, str]] = {
    State.DONE: (INFO, "done"),
    State.QUEUED: (WARNING, "will be retried"),
    State.FAILED: (ERROR, "failed"),
    State.UNKNOWN: (ERROR, "in doubt, and held"),
    State.SKIPPED: (WARNING, "skipped"),
    State.CANCELLED: (WARNING, "cancelled"),
}


thread = LogThread()


def _emit(
    level: int, message: str, error: BaseException | None = None, *, args: tuple[str, ...] = (), **fields: Any
) -> None:
    """With `args`, the message is a template. Error trackers group records by that, or else by their stack."""
    if logger.isEnabledFor(level):
        record = partial(_record, level, message, args, error, fields, time.time())
        thread.hand_over(partial(_handle, record), important=level >= ERROR)


def _handle(record: Callable[[], logging.LogRecord]) -> None:
    try:
        logger.handle(record())
        dropped = thread.dropped
        if dropped:
            thread.dropped -= dropped
            logger.error("%d log records were dropped, since the log's handlers are too slow", dropped)
    except BaseException:  # A user's filter or record factory must not stop the worker.
        traceback.print_exc()


def _record(
    level: int, message: str, args: tuple[str, ...], error: BaseException | None, fields: dict[str, Any], at: float
) -> logging.LogRecord:
    record = logger.makeRecord(logger.name, level, __file__, 0, message, args, None)
    record.created = at
    record.msecs = at % 1 * 1000 // 1
    vars(record).update(fields)  # Passed as `extra`, they would raise where a record factory has set the same names.
    if error:
        parts = [part.removesuffix("\n") for part in traceback.format_exception(error)]
        # Redacting holds the GIL, so a message of many megabytes would cost the worker its lease.
        record.exc_text = redact("\n".join(shortened(part, 5 * MAX_ERROR_CHARS) for part in parts))
        shown = error if record.exc_text == "\n".join(parts) else _redacted(error)
        record.exc_info = (type(shown), shown, error.__traceback__)
    return record


def _redacted(error: BaseException) -> BaseException:
    """An error of the same type, whose text is safe and which has no chain."""
    kind = type(error)
    text = describe(error).partition(": ")[2]
    with suppress(Exception):
        copy = kind.__new__(kind)
        copy.args = (text,)
        if str(copy) in (text, repr(text)):
            return copy.with_traceback(error.__traceback__)
    # Its class makes its text from other fields, so one that goes by the same name stands in.
    stand_in: type[Exception] = type(kind.__name__, (Exception,), {"__module__": kind.__module__})
    return stand_in(text).with_traceback(error.__traceback__)


def _literal(text: str) -> str:
    """Text as part of a template."""
    return text.replace("%", "%%")


def _is_first_of_its_kind(ran: Row, error: BaseException) -> bool:
    earlier = (entry.get("error") or "" for entry in history.entries(ran))
    return not any(text.partition(":")[0] == type(error).__name__ for text in earlier)


def successes() -> bool:
    """Whether a plain success is logged, and so worth a call of `attempt`."""
    return logger.isEnabledFor(INFO)


def attempt(ran: Row, stored: Row | None, result: Result, elapsed: float) -> None:
    """One record for each attempt or lookup. `stored` is the row as this result left it, None if it came too late."""
    if result.cause is Cause.UNSTARTED:
        return
    is_cron = ran.kind == Kind.CRON
    level, ending = _ending(stored)
    if result.cause is Cause.SNOOZED and stored and stored.state == State.QUEUED:
        level, ending = INFO, "snoozed"
    if level == INFO and result.detail:  # it is done, but not all went well
        level = WARNING
    if is_cron and level == INFO:
        level = DEBUG
    unexpected = None if isinstance(result.error, Retry | Permanent | Unknown) else result.error
    if unexpected and _is_first_of_its_kind(ran, unexpected):
        level = ERROR

    facts = [f"attempt {ran.attempt}", result.word, f"{elapsed:.3f}s", result.host]
    if stored and stored.state == State.QUEUED:
        facts.append(f"next at {instant(int(stored.run_at))}")

    # Records group by their template, so it holds the job's name and the error's type. All that varies is in `args`.
    name = ran.key.partition(":")[0]
    detail = result.detail or ""
    error_type = type(result.error).__name__ if result.error else ""
    if not detail.startswith(error_type):
        error_type = ""
    noun = "cron" if is_cron else "job"
    colon = ": " if detail else ""
    _emit(
        level,
        f"{noun} {ending}: {_literal(name)}%s (%s){colon}{_literal(error_type)}%s",
        unexpected,
        args=(ran.key.removeprefix(name), ", ".join(filter(None, facts)), detail.removeprefix(error_type)),
        key=ran.key,
        job=ran.name,
        subject=ran.subject,
        period=ran.period,
        attempt=ran.attempt,
        state=str(stored.state) if stored else None,
        outcome=result.word,
        error_class=result.error_class,
        elapsed=round(elapsed, 6),
        host=result.host,
        **({"cron": ran.name} if is_cron else {}),
    )


def _ending(stored: Row | None) -> tuple[int, str]:
    """The level and the words for how an attempt left its job."""
    if not stored:
        return WARNING, "ended after it was taken from this worker"
    if stored.state == State.QUEUED and stored.doubt_since is not None:
        return WARNING, "in doubt"
    return _ENDINGS[stored.state]


def unrecorded(row: Row, result: Result) -> None:
    outcome = result.word
    _emit(ERROR, f"outcome not recorded at stop: {row.key} ({outcome})", key=row.key, job=row.name, outcome=outcome)


def still_running(row: Row) -> None:
    _emit(WARNING, f"still running after stop, and keeping its lease: {row.key}", key=row.key, job=row.name)


def overdue(row: Row) -> None:
    _emit(WARNING, f"past its timeout, and asked to stop: {row.key}", key=row.key, job=row.name)


def cut_before_lapse(row: Row) -> None:
    _emit(WARNING, f"asked to stop, since this worker cannot renew its lease: {row.key}", key=row.key, job=row.name)


def renamed(old: str, new: str, *, paused: bool) -> None:
    sequel = ", and takes over its pause" if paused else ""
    _emit(WARNING if paused else INFO, f"{new} is taken for a rename of {old}{sequel}", job=new)


def name_taken(name: str, own: str) -> None:
    _emit(WARNING, f"another app has a schedule named {name}, so this app's goes by {own}", job=own)


def cron_skipped(name: str, key: str, why: str) -> None:
    _emit(WARNING, f"cron skipped: {why} ({key})", key=key, job=name, cron=name)


def lock_refused(name: str, key: str) -> None:
    _emit(DEBUG, f"cron left to the replica that holds its lock ({key})", key=key, job=name, cron=name)


def ticks_missed(name: str, first: float, last: float) -> None:
    span = instant(first) if first == last else f"{instant(first)} to {instant(last)}"
    _emit(WARNING, f"ticks missed: {name} ({span})", job=name)


def rule_broken(name: str, rule_id: str, why: str | None) -> None:
    _emit(ERROR, f"rule {rule_id} of {name}: {why}", job=name, rule_id=rule_id)


def bad_backoff(name: str, error: BaseException) -> None:
    _emit(ERROR, f"the backoff function of {name} failed, so the default applies", error, job=name)


def middleware_failed(row: Row, error: BaseException) -> None:
    _emit(ERROR, f"what wraps the runs of {row.name} failed", error, key=row.key, job=row.name)


def not_isolated(names: list[str]) -> None:
    _emit(WARNING, f"no child process can reach a database in memory, so these run in the worker: {', '.join(names)}")


def unknown_fields(row: Row, names: list[str]) -> None:
    _emit(
        WARNING,
        f"running without fields that this code does not know: {row.key} ({', '.join(names)})",
        key=row.key,
        job=row.name,
    )


def close_failed(service: str, error: BaseException) -> None:
    _emit(ERROR, f"closing the service {service} failed", error)


def started(worker: str, database: str) -> None:
    _emit(INFO, f"worker {worker} started on {database}", worker=worker)


def stopping(worker: str, running: int, timeout: float) -> None:
    runs = "1 run" if running == 1 else f"{running} runs"
    _emit(INFO, f"worker {worker} stopping: it waits up to {timeout:g}s for {runs}", worker=worker)


def drained(troubles: Mapping[str, int]) -> None:
    counts = ", ".join(f"{count} {what}" for what, count in sorted(troubles.items()))
    _emit(ERROR if troubles else INFO, f"drained: {counts or 'nothing failed'}")


def drain_unfinished(why: str) -> None:
    _emit(ERROR, f"the drain did not finish: {why}")


def process_ended(pid: int, code: int, sequel: str) -> None:
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    _emit(ERROR, f"worker process {pid} {how} {sequel}")


def leadership(worker: str, *, leads: bool) -> None:
    _emit(INFO, f"worker {worker} {'leads' if leads else 'no longer leads'}", worker=worker)


def lease_lost(worker: str) -> None:
    _emit(ERROR, f"worker {worker} lost its lease, and goes on under a new one", worker=worker)


def lease_lapsed(worker: WorkerRow) -> None:
    message = f"worker {worker.id} has been silent since {instant(int(worker.seen_at))}: taking its jobs back"
    _emit(WARNING, message, worker=worker.id)


def request_failed(error: BaseException) -> None:
    _emit(ERROR, "the dashboard could not answer a request", error)


def routine_failed(name: str, error: BaseException) -> None:
    if isinstance(error, DatabaseError):
        _emit(ERROR, f"{name} keeps trying: {error}")
    else:
        _emit(ERROR, f"{name} keeps trying after an unexpected error", error)


def routine_recovered(name: str) -> None:
    _emit(INFO, f"{name} works again")


def rest_began(rest: Rest) -> None:
    template = f"the {rest.scope} %s of %s rests after %s unanswered tries, so its jobs wait and one probes at a time"
    _emit(WARNING, template, None, args=(rest.of, rest.name, str(rest.failures)), **_about(rest))


def rest_ended(rest: Rest) -> None:
    _emit(INFO, f"the {rest.scope} %s of %s answers again", None, args=(rest.of, rest.name), **_about(rest))


def _about(rest: Rest) -> dict[str, object]:
    return {"job": rest.name, rest.scope: rest.of, "error_class": rest.error_class}
