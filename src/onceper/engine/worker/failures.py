"""What an exception in a run comes to."""

import asyncio
import os
import sys
import traceback
from typing import NoReturn

from onceper.engine.handler import BadPayload, Postponed
from onceper.engine.worker.attempt import Attempt, Phase
from onceper.errors import BadAddress, Permanent, Retry, Snooze, Unknown
from onceper.model.client_errors import Shown, evidence
from onceper.model.outcome import SUCCESSES, UNSTARTED, Cause, Result, cut_off
from onceper.schedule import seconds
from onceper.support.redact import describe


def interrupted(attempt: Attempt) -> Result:
    reason = attempt.cancelled.reason or Cause.STOPPED  # with none of ours, the loop itself is closing
    if attempt.phase is not Phase.PREPARING:
        return cut_off(reason)
    late = Result(Cause.RETRY, reason.value, "it could not be started by its timeout")
    return late if reason == Cause.TIMEOUT else UNSTARTED


def result_of(error: BaseException, attempt: Attempt) -> Result:
    was_cancelled = isinstance(error, asyncio.CancelledError) and attempt.task and attempt.task.cancelling()
    if attempt.cancelled.noticed or was_cancelled:
        return interrupted(attempt)
    detail = describe(error)
    if attempt.step is attempt.handler.lookup:
        return Result(Cause.CANNOT_TELL, "error", detail, error=error)
    match error:
        case Postponed():
            return Result(Cause.UNSTARTED, after=error.seconds)
        case BadPayload():
            return Result(Cause.PERMANENT, "bad_payload", str(error))
        case _ if result := said(error):
            return result
        case BadAddress():
            return Result(Cause.PERMANENT, error.error_class, detail)
    if attempt.phase is Phase.PREPARING or attempt.handler.policy.delivers or attempt.handler.is_cron:
        return Result(Cause.RETRY, "error", detail, error=error)
    found = evidence(error)
    cause = {Shown.DOUBT: Cause.DOUBT, Shown.NOTHING_LEFT: Cause.UNREACHABLE}.get(found.shown, Cause.ERROR)
    return Result(cause, found.error_class or "error", detail, found.after, error=error)


def said(error: BaseException) -> Result | None:
    """What a user's function has asked for by raising, if the error is one of those that are meant for that."""
    match error:
        case Permanent():
            return Result(Cause.PERMANENT, "permanent", describe(error), error=error)
        case Unknown():
            return Result(Cause.DOUBT, "unknown", describe(error), error=error)
        case Retry():
            return _asked_for_retry(error, describe(error))
    return None


def _asked_for_retry(error: Retry, detail: str) -> Result:
    try:
        if isinstance(error, Snooze):
            return Result(Cause.SNOOZED, after=seconds(error.args[0], "Snooze()"), error=error)
        after = None if error.after is None else seconds(error.after, "Retry(after=)")
    except (ValueError, TypeError) as bad:
        return Result(Cause.RETRY, "error", describe(bad), error=error)
    return Result(Cause.ASKED_TO_RETRY, "retry", detail, after, error=error)


def after_failed_close(result: Result, error: BaseException, attempt: Attempt) -> Result:
    """A service of the run raised as it was closed, perhaps in the middle of its commit."""
    if result.cause not in SUCCESSES or attempt.address.destination:
        return result
    detail = f"closing a service failed: {describe(error)}"
    if attempt.handler.policy.delivers or attempt.handler.is_cron:
        return Result(Cause.RETRY, "close_failed", detail)
    return Result(Cause.DOUBT, "close_failed", detail)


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
