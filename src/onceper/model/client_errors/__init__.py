"""What an error from a handler's own client shows about its request.

No client is imported here. Errors are known by the names of their classes, and by the frames of their tracebacks.
"""

from collections.abc import Iterator

from onceper.model.client_errors import http, smtp
from onceper.model.client_errors.chain import Failure, failures
from onceper.model.client_errors.http import refuses_client_certificate
from onceper.model.client_errors.shown import NOTHING_KNOWN, NOTHING_LEFT, TIMEOUT, Evidence, Shown, judge_status

__all__ = ["Evidence", "Shown", "evidence", "judge_status", "refuses_client_certificate"]

_WEIGHTS = {
    Shown.DOUBT: 3,
    Shown.RETRY_STATUS: 2,
    Shown.FAILING_STATUS: 2,
    Shown.NOTHING_LEFT: 1,
    Shown.NOTHING_KNOWN: 0,
}


def evidence(error: BaseException) -> Evidence:
    """The weightiest thing that the error's chain shows, and the latest among equals. Never raises."""
    try:
        findings = [finding for failure in failures(error) for finding in _findings(failure)]
    except BaseException:
        # The part of the chain that could not be read may hold a request that left.
        return Evidence(Shown.DOUBT, "error")
    return max(findings, key=lambda finding: _WEIGHTS[finding.shown], default=NOTHING_KNOWN)


def _findings(failure: Failure) -> Iterator[Evidence]:
    if failure.cut_off_several_tasks():
        yield TIMEOUT
    elif failure.is_of_a_driver():
        if http.nothing_left(failure) or _says_refused(failure):
            yield NOTHING_LEFT
    elif smtp.is_involved(failure):
        yield smtp.finding(failure)
    else:
        yield from http.findings(failure)


def _says_refused(failure: Failure) -> bool:
    """Drivers that connect in C, as those on libpq do, report a refusal only in words."""
    return any("Connection refused" in link.message for link in failure.links)
