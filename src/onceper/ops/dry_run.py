"""A period without its effects: who would get a job, and what would be sent. It opens no database."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from onceper.delivery.job import Delivery
from onceper.delivery.request import Request
from onceper.errors import InvalidInput
from onceper.fanouts import Rejects
from onceper.jobs import Job
from onceper.model import keys
from onceper.ops.masking import Mask
from onceper.ops.replay import Listing, listings
from onceper.registry import Registry
from onceper.schedule import Period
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

    @property
    def count(self) -> int:
        return len(self.subjects)

    @property
    def ok(self) -> bool:
        return not (self.missing or self.extra or self.rejected or any(one.error for one in self.requests))


def dry_run(
    registry: Registry,
    job: str | Job[Any],
    period: str | Period,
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
    requests = []
    for listing in found:
        for chunk in listing.chunks(rejects):
            for subject, payload in chunk.items():
                if len(listed) < show and subject not in listed:
                    requests.append(_render(listing, subject, payload, reveal))
                listed[subject] = None
            progress(len(chunk))
    wanted = listed if expect is None else dict.fromkeys(map(keys.subject_text, expect))
    missing = [subject for subject in wanted if subject not in listed]
    extra = [subject for subject in listed if subject not in wanted]
    rejected = str(rejects) if rejects.count else None
    return DryRun(target.name, str(found[0].period), list(listed), missing, extra, rejected, requests)


def _render(listing: Listing, subject: str, payload: str, reveal: bool) -> Rendered:
    job = listing.fan_out.job
    run = listing.run(keys.of_subject(job.name, subject, str(listing.period)), subject)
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
