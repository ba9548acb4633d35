"""A period without its effects: who would get a job, and what would be sent. It opens no database."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from onceper.delivery.job import Delivery
from onceper.delivery.request import Request
from onceper.errors import InvalidInput
from onceper.fanouts import Rejects
from onceper.jobs import Job
from onceper.model import keys
from onceper.model.local_times import When
from onceper.ops.masking import Mask
from onceper.ops.period_names import PeriodName
from onceper.ops.replay import Listing, listings
from onceper.registry import Registry
from onceper.support.redact import describe, storable

MAX_BODY_CHARS = 4000


@dataclass(frozen=True)
class Rendered:
    """One subject's request, with its values masked unless they were to be revealed.

    Without a method, nothing would be sent.
    """

    subject: str
    idempotency_key: str
    method: str | None = None
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: str | None = None
    signed: bool = False
    error: str | None = None


@dataclass(frozen=True)
class DryRun:
    job: str
    period: str
    subjects: list[str]  # each once, as they were listed
    missing: list[str]  # expected, and not listed
    extra: list[str]
    rejected: str | None  # why some of what was listed could get no job
    requests: list[Rendered]
    # These are filled under local=True.
    times: dict[str, datetime] = field(default_factory=dict)  # of each subject's job, in the subject's zone
    zones: dict[str, str] = field(default_factory=dict)
    bad: dict[str, str] = field(default_factory=dict)  # why a subject's job would fail for its zone or schedule

    @property
    def count(self) -> int:
        return len(self.subjects)

    @property
    def ok(self) -> bool:
        return not (self.missing or self.extra or self.rejected or self.bad or any(one.error for one in self.requests))


def dry_run(
    registry: Registry,
    job: str | Job[Any],
    period: PeriodName,
    *,
    expect: Iterable[object] | None = None,
    show: int = 0,
    reveal: bool = False,
    progress: Callable[[int], None] = lambda count: None,
) -> DryRun:
    found, rejects = listings(registry, job, period), Rejects()
    target = found[0].fan_out.job
    if show and not isinstance(target, Delivery):
        raise InvalidInput(f"{target.name} is not a delivery: it builds no request, and calling it would do its work")
    listed: dict[str, None] = {}
    requests: list[Rendered] = []
    times: dict[str, datetime] = {}
    zones: dict[str, str] = {}
    bad: dict[str, str] = {}
    for listing in found:
        for chunk in listing.chunks(rejects):
            for subject, (payload, when) in chunk.items():
                if subject in listed or (listing.fan_out.is_local and not when.has_job):
                    continue
                listed[subject] = None
                if when.error:
                    bad[subject] = when.error
                    continue
                if listing.fan_out.is_local:
                    times[subject] = datetime.fromtimestamp(when.tick or 0, ZoneInfo(when.zone))
                    zones[subject] = when.zone
                if len(requests) < show:
                    requests.append(_render(listing, subject, payload, when, reveal))
            progress(len(chunk))
    wanted = listed if expect is None else dict.fromkeys(map(keys.subject_text, expect))
    missing = [subject for subject in wanted if subject not in listed]
    extra = [subject for subject in listed if subject not in wanted]
    rejected = str(rejects) if rejects.count else None
    return DryRun(
        target.name, str(found[0].period), list(listed), missing, extra, rejected, requests, times, zones, bad
    )


def _render(listing: Listing, subject: str, payload: str, when: When, reveal: bool) -> Rendered:
    job = listing.fan_out.job
    run = listing.run(keys.of_subject(job.name, subject, str(listing.period)), subject, when)
    try:
        with listing.calling(job.name, run, job.codec.decode(payload), commits=False) as request:
            if request is None:
                return Rendered(subject, run.idempotency_key)
        if not isinstance(request, Request):
            raise TypeError(f"a delivery must return a Request or None, not a {type(request).__name__}")
    except Exception as error:
        return Rendered(subject, run.idempotency_key, error=describe(error))
    if reveal:
        url, headers, body = request.url, dict(request.headers), request.body.decode(errors="replace")
    else:
        mask = Mask([subject, str(listing.period), str(listing.period.previous)])
        url, headers, body = mask.url(request), mask.headers(request), mask.body(request)
    body = body if len(body) <= MAX_BODY_CHARS else f"{body[:MAX_BODY_CHARS]}..."
    signed = bool(request.signing_keys)
    return Rendered(subject, run.idempotency_key, request.method, url, headers, storable(body), signed)
