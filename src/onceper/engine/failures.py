"""What an exception in a run comes to."""

import os
import sys
import traceback
from typing import NoReturn

from onceper.engine import outcome
from onceper.engine.attempt import UNSTARTED, Attempt, Phase, cut_off
from onceper.engine.client_errors import Shown, evidence
from onceper.engine.result import Result, Verdict
from onceper.errors import BadAddress, Permanent, Retry, Unknown
from onceper.lazy import asyncio
from onceper.redact import describe
from onceper.schedule import seconds


class BadPayload(Exception):
    """The stored payload cannot be read by today's code."""


class Postponed(Exception):
    """The job is better left to another worker for now."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def interrupted(attempt: Attempt) -> Result:
    reason = attempt.cancelled.reason or outcome.STOPPED  # with none of ours, the loop itself is closing
    if attempt.phase is not Phase.PREPARING:
        return cut_off(reason)
    late = Result(Verdict.RETRY, reason, "it could not be started by its timeout")
    return late if reason == outcome.TIMEOUT else UNSTARTED


def result_of(error: BaseException, attempt: Attempt) -> Result:
    was_cancelled = isinstance(error, asyncio.CancelledError) and attempt.task and attempt.task.cancelling()
    if attempt.cancelled.noticed or was_cancelled:
        return interrupted(attempt)
    detail = describe(error)
    if attempt.step is attempt.handler.lookup:
        return Result(Verdict.CANNOT_TELL, "error", detail, error=error)
    match error:
        case Postponed():
            return Result(Verdict.UNSTARTED, after=error.seconds)
        case BadPayload():
            return Result(Verdict.PERMANENT, "bad_payload", str(error))
        case Permanent():
            return Result(Verdict.PERMANENT, "permanent", detail, error=error)
        case BadAddress():
            return Result(Verdict.PERMANENT, "bad_url", detail)
        case Unknown():
            return Result(Verdict.DOUBT, "unknown", detail, error=error)
        case Retry():
            return _asked_for_retry(error, detail)
    if attempt.phase is Phase.PREPARING or attempt.handler.policy.delivers or attempt.handler.is_cron:
        return Result(Verdict.RETRY, "error", detail, error=error)
    found = evidence(error)
    verdict = Verdict.DOUBT if found.shown is Shown.DOUBT else Verdict.ERROR
    return Result(verdict, found.error_class or "error", detail, found.after, error=error)


def _asked_for_retry(error: Retry, detail: str) -> Result:
    try:
        after = None if error.after is None else seconds(error.after, "Retry(after=)")
    except (ValueError, TypeError) as bad:
        return Result(Verdict.RETRY, "error", describe(bad), error=error)
    return Result(Verdict.RETRY, "retry", detail, after, error=error)


def after_failed_close(result: Result, error: BaseException, attempt: Attempt) -> Result:
    """A service of the run raised as it was closed, perhaps in the middle of its commit."""
    if result.verdict is not Verdict.OK or attempt.destination:
        return result
    detail = f"closing a service failed: {describe(error)}"
    if attempt.handler.policy.delivers or attempt.handler.is_cron:
        return Result(Verdict.RETRY, "close_failed", detail)
    return Result(Verdict.DOUBT, "close_failed", detail)


def exit_forked_child(error: BaseException | None) -> NoReturn:
    """A handler that forks has only its own thread in the child, and ends that process as a program's end would."""
    code = error.code if isinstance(error, SystemExit) else error
    if isinstance(code, BaseException):
        traceback.print_exception(code)
    elif not isinstance(code, int | None):
        print(code, file=sys.stderr)
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code if isinstance(code, int) else int(code is not None))
