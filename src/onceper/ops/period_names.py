"""What a person means by a period: its label, `current`, `previous`, or a date inside it."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

from onceper.engine.subjects import Calendar
from onceper.errors import InvalidInput
from onceper.registry import Registry
from onceper.schedule import Period, Unit

PeriodName = str | Period | date

RELATIVE = ("current", "previous")


def period_named(name: PeriodName, unit: Unit, zone: ZoneInfo, now: datetime) -> Period:
    """The period in this zone. It is of another unit only if the name is a label that is no date."""
    if isinstance(name, datetime):
        return Period.containing(name if name.tzinfo else name.replace(tzinfo=zone), unit, zone)
    if (word := _word(name)) in RELATIVE:
        current = Period.containing(now, unit, zone)
        return current if word == "current" else current.previous
    try:
        period = Period.parse(str(name), zone)
    except InvalidInput as error:
        raise InvalidInput(f"{error}; or current, previous or a date inside the period") from None
    if period.unit != "day" or unit == "day" or isinstance(name, Period):
        return period
    try:
        noon = datetime.combine(period.first_day, time(12), ZoneInfo("UTC"))
        return Period.parse(str(Period.containing(noon, unit, "UTC")), zone)
    except OverflowError:
        raise InvalidInput(f"{name} is too near the end of the calendar to be in a {unit}") from None


def label_of(registry: Registry, job: str | None, name: PeriodName) -> str:
    """The label that a filter means. Without a job, all fan-outs must agree on it."""
    now = registry.runtime.clock.now()
    as_given = period_named(name, "day", ZoneInfo("UTC"), now)
    if isinstance(name, Period) or as_given.unit != "day":
        return str(as_given)
    labels = labels_of(registry, job, name)
    is_a_date = not is_relative(name) and not isinstance(name, datetime)
    if is_a_date and (not labels or str(as_given) in labels or _has_jobs(registry, job, str(as_given))):
        return str(as_given)
    if not labels:
        raise InvalidInput(f"{name} names no period, since {f'{job} has' if job else 'there is'} no fan-out")
    if len(labels) > 1:
        advice = "write the label" if job else "name the job, or write the label"
        raise InvalidInput(f"{name} could mean {' or '.join(sorted(labels))}: {advice}")
    return labels.pop()


def labels_of(registry: Registry, job: str | None, name: PeriodName) -> set[str]:
    """What the name means to each of the job's fan-outs, or without a job to all."""
    now = registry.runtime.clock.now()
    return {str(period_named(name, one.unit, one.schedule.zone, now)) for one in _calendars(registry, job)}


def is_relative(name: PeriodName) -> bool:
    return _word(name) in RELATIVE


def _word(name: PeriodName) -> str:
    return str(name).strip().lower()


def _has_jobs(registry: Registry, job: str | None, label: str) -> bool:
    """A job that now goes by weeks may have gone by days."""
    return any(total.period == label for total in registry.runtime.store.search.totals(job))


def _calendars(registry: Registry, job: str | None) -> Iterable[Calendar]:
    """Those of the fan-outs behind a name, which may be a job's, a fan-out's or an `after_period` hook's."""
    with suppress(LookupError):
        job = getattr(registry.job(job), "follows", job) if job else job
    in_code: dict[str, Calendar] = {}
    for fan_out in registry.fan_outs:
        if job in (None, fan_out.name, fan_out.job.name):
            in_code |= registry.calendars(fan_out.job.name)
    rows = [row for row in registry.runtime.store.schedules.fan_outs(None) if job in (None, row.name, row.target)]
    if in_code and job:
        return in_code.values()
    active = [row for row in rows if row.retired_at is None and row.name not in in_code]
    return [*in_code.values(), *filter(None, map(Calendar.of, active if active or in_code else rows))]
