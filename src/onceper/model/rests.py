"""When a receiver that does not answer is left alone, and when it is tried again.

A rest belongs to one name and one target, which is a subject or an origin. It acts once a handler has said where its
request goes, so that a job with a corrected address is not held.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onceper.model.job import Part, Row
from onceper.model.outcome import CUT_OFF, Cause, Parking, Result
from onceper.model.policy import Policy
from onceper.model.transitions import last_call

IN_A_ROW = 5  # unanswered tries that begin a rest
SPAN = 3  # subjects, or jobs that have none, that must be among them to rest an origin
FIRST_PROBE, LAST_PROBE = 5.0, 600.0
LONGEST = 24 * 3600.0  # that a job rests
MAX_ORIGINS = 20  # with more, a subject's rest holds its jobs wherever they go

SUBJECT, ORIGIN = "subject", "origin"
UNANSWERED = frozenset({Cause.UNREACHABLE, Cause.DOUBT})
NOT_TRIED = frozenset({*CUT_OFF, Cause.UNSTARTED, Cause.WITHHELD, Cause.HOLD, Cause.RESTED_OUT})


class Address(NamedTuple):
    """Where a delivery's handler has asked to send."""

    origin: str  # empty for a call, whose SDK alone knows
    destination: str  # a digest of the whole address


class Try(NamedTuple):
    row: Row
    address: Address
    result: Result
    is_probe: bool


class Rest(NamedTuple):
    """A target's unanswered tries in a row, and the rest that they or a Retry-After have led to."""

    name: str
    target: str
    failures: int = 0
    span: str = ""  # the first few subjects or keys among them, a line each
    origins: str = ""  # where they went, a line each
    destination: str = ""  # if they all went to the same
    error_class: str | None = None  # of the last answer, or lack of one
    tried_at: float = 0
    since: float | None = None  # when the failures began a rest
    probe_at: float = 0
    probe_wait: float = FIRST_PROBE
    probed: str = ""  # the subject that had the last probe
    quiet_until: float = 0  # as a Retry-After asked
    revision: int = 0

    @property
    def scope(self) -> str:
        return self.target.partition(":")[0]

    @property
    def of(self) -> str:
        """The subject or the origin."""
        return self.target.partition(":")[2]

    @property
    def opens_at(self) -> float:
        """When a request may leave next."""
        return max(self.quiet_until, self.probe_at)

    def is_on(self, now: float) -> bool:
        return self.since is not None or self.quiet_until > now

    def covers(self, address: Address) -> bool:
        if self.scope == ORIGIN:
            return True
        origins = self.origins.split("\n")
        is_known_origin = address.origin in origins or len(origins) >= MAX_ORIGINS
        return is_known_origin and self.destination in ("", address.destination)


def target(scope: str, of: str) -> str:
    return f"{scope}:{of}"


def targets(subject: str | None, origin: str) -> list[str]:
    """The rests that a request may fall under."""
    return [target(scope, of) for scope, of in ((SUBJECT, subject), (ORIGIN, origin)) if of]


def retry_after(result: Result) -> float:
    return (result.after or 0) if result.cause is Cause.RETRY else 0


def after_try(rest: Rest, tried: Try, now: float) -> Rest | None:
    """None if there is nothing left to remember of this target."""
    if tried.result.cause in UNANSWERED:
        return _unanswered(rest, tried, now)
    answered = Rest(rest.name, rest.target, origins=tried.address.origin, tried_at=now, revision=rest.revision)
    if rest.scope == SUBJECT and (wait := retry_after(tried.result)):
        return answered._replace(quiet_until=max(rest.quiet_until, now + wait), error_class=tried.result.error_class)
    # Replies to requests that had already left do not undo a Retry-After.
    return rest if rest.quiet_until > now else None


def _unanswered(rest: Rest, tried: Try, now: float) -> Rest:
    is_first = not rest.failures and rest.quiet_until <= now
    origin, destination = tried.address
    who = tried.row.subject or tried.row.key
    rest = rest._replace(
        failures=rest.failures + 1,
        span=_with(rest.span, who, SPAN) if rest.failures else who,
        origins=origin if is_first else _with(rest.origins, origin, MAX_ORIGINS),
        destination=destination if is_first or destination == rest.destination else "",
        error_class=tried.result.error_class,
        tried_at=now,
    )
    if rest.since is None:
        is_wide = rest.scope == SUBJECT or len(rest.span.split("\n")) >= SPAN
        return rest._replace(since=now, probe_at=now + FIRST_PROBE) if rest.failures >= IN_A_ROW and is_wide else rest
    if tried.is_probe:
        wait = min(2 * rest.probe_wait, LAST_PROBE)
        return rest._replace(probe_wait=wait, probe_at=now + wait)
    return rest


def _with(lines: str, line: str, most: int) -> str:
    return "\n".join(list(dict.fromkeys([*lines.split("\n"), line]))[:most])


def refusal(row: Row, policy: Policy, address: Address, holding: Sequence[Rest], now: float) -> Result | None:
    """What becomes of a delivery that these rests cover. None if it may leave, as their probe."""
    latest = last_call(row, policy)
    closed = [rest for rest in holding if rest.opens_at > now]
    if not closed or (latest is not None and now >= latest):
        return None
    rest = closed[0]
    # The job may bring its time from an earlier rest, and have been paused or snoozed since that one ended.
    began = min((one.since for one in holding if one.since is not None), default=0)
    gives_up_at = max(row.gives_up_at or now + LONGEST, began + LONGEST, rest.quiet_until + LONGEST)
    if now >= gives_up_at:
        why = f"it was not sent, since its {rest.scope} has left every try unanswered for 24 hours"
        return Result(Cause.RESTED_OUT, rest.error_class, why)
    release_at = min(gives_up_at, latest or gives_up_at)
    return Result(Cause.UNSTARTED, parking=Parking(Part.RESTING, address.origin, rest.target, release_at, gives_up_at))


def probing(rest: Rest, row: Row, policy: Policy, now: float) -> Rest:
    """Taking the probe only puts the next one off, so a worker that dies with it strands nothing."""
    return rest._replace(probe_at=now + (policy.timeout or 0) + rest.probe_wait, probed=row.subject or "", tried_at=now)
