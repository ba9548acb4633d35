"""What an error can show, and the table of HTTP statuses."""

import math
import re
from enum import Enum, auto
from typing import NamedTuple

from onceper.model.outcome import Cause

MAX_RETRY_AFTER = 24 * 3600.0


class Shown(Enum):
    NOTHING_LEFT = auto()
    RETRY_STATUS = auto()  # the receiver refused for now
    FAILING_STATUS = auto()  # the receiver refused for good
    DOUBT = auto()
    NOTHING_KNOWN = auto()


class Evidence(NamedTuple):
    shown: Shown
    error_class: str | None
    after: float | None = None  # seconds that the reply's Retry-After asked us to wait


NOTHING_KNOWN = Evidence(Shown.NOTHING_KNOWN, None)
NOTHING_LEFT = Evidence(Shown.NOTHING_LEFT, "connect")
TIMEOUT = Evidence(Shown.DOUBT, "timeout")
DISCONNECT = Evidence(Shown.DOUBT, "disconnect")


def seconds_to_wait(retry_after: str) -> float | None:
    """A Retry-After that is a number. It should be a whole one, so a fraction is rounded up."""
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return None
    return float(math.ceil(min(float(retry_after), MAX_RETRY_AFTER)))


def judge_status(status: int, has_retry_after: bool, retry_on: frozenset[int] = frozenset()) -> Cause:
    """What an HTTP status says about the effect."""
    if 200 <= status < 300:
        return Cause.OK
    if status in (408, 425, 429) or status in retry_on or (status == 503 and has_retry_after):
        return Cause.RETRY
    if status >= 500 or status in (302, 303):
        return Cause.DOUBT
    return Cause.PERMANENT
