"""A period without its effects: who would get a job, and what would be sent. It opens no database."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from onceper.delivery.job import Delivery, sendable
from onceper.errors import InvalidInput
from onceper.fanouts import Rejects
from onceper.jobs import Job
from onceper.model import keys
from onceper.model.local_times import When
from onceper.ops.masking import Mask, NoMask
from onceper.ops.period_names import PeriodName
from onceper.ops.rendering import Rendered, rendered
from onceper.ops.replay import Listing, listings
from onceper.registry import Registry
from onceper.support.redact import describe


@dataclass(frozen=True)
class DryRun:
    job: str
    period: str
    subjects: list[str]  # each once, as they were listed
    missing: list[str]  # expected, and not listed
    extra: list[str]
    rejected: str | None  # why some of what was listed could get no job
    requests: list[Rendered]  # those that were to be shown, and any other that could not be built
    # These are filled under local=True.
    times: dict[str, datetime] = field(default_factory=dict)  # of each subject's job, in the subject's zone
    zones: dict[str, str] = field(default_factory=dict)
    bad: dict[str, str] = field(default_factory=dict)  # why a subject's job would fail for its zone or schedule
    written: int = 0  # .eml files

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
    eml: str | Path | None = None,
    progress: Callable[[int], None] = lambda count: None,
) -> DryRun:
    found, rejects = listings(registry, job, period), Rejects()
    target = found[0].fan_out.job
    if (show or eml) and not isinstance(target, Delivery):
        raise InvalidInput(f"{target.name} is not a delivery: it builds no request, and calling it would do its work")
    listed: dict[str, None] = {}
    requests: list[Rendered] = []
    times: dict[str, datetime] = {}
    zones: dict[str, str] = {}
    bad: dict[str, str] = {}
    written = 0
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
                if len(requests) < show or (eml and not show):
                    one, message = _render(listing, subject, payload, when, reveal)
                    if show or one.error:
                        requests.append(one)
                    if eml and message:
                        written += 1
                        _write(Path(eml), len(listed), subject, message)
            progress(len(chunk))
    wanted = listed if expect is None else dict.fromkeys(map(keys.subject_text, expect))
    missing = [subject for subject in wanted if subject not in listed]
    extra = [subject for subject in listed if subject not in wanted]
    rejected = str(rejects) if rejects.count else None
    return DryRun(
        target.name, str(found[0].period), list(listed), missing, extra, rejected, requests, times, zones, bad, written
    )


def _render(listing: Listing, subject: str, payload: str, when: When, reveal: bool) -> tuple[Rendered, bytes | None]:
    """What is shown of one subject's delivery and, if it is an e-mail, the whole message."""
    job = listing.fan_out.job
    run = listing.run(keys.of_subject(job.name, subject, str(listing.period)), subject, when)
    blank = Rendered(subject, run.idempotency_key)
    known = [subject, str(listing.period), str(listing.period.previous), run.idempotency_key, run.idempotency_uuid]
    try:
        with listing.calling(job.name, run, job.codec.decode(payload), commits=False) as value:
            if value is None:
                return blank, None
        return rendered(blank, sendable(value), NoMask() if reveal else Mask(known), run.tick or listing.period.start)
    except Exception as error:
        return replace(blank, error=describe(error)), None


def _write(folder: Path, number: int, subject: str, message: bytes) -> None:
    """The number keeps two subjects apart that a file system would take for the same."""
    file = folder / f"{number:04}-{re.sub(r'[^A-Za-z0-9@._-]', '_', subject)[:100]}.eml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600)
        file.write_bytes(message)
    except OSError as error:
        raise InvalidInput(f"cannot write {file}: {error.strerror}") from None
