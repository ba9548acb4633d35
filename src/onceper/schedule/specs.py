"""From the text of a spec to a schedule."""

import re
from difflib import get_close_matches
from functools import lru_cache
from zoneinfo import ZoneInfo

from .advice import explain
from .base import Schedule
from .calendars import read_calendar
from .cron import Cron, Pattern
from .errors import SpecError, quoted
from .every import Every
from .rrule import is_rule, read_recurrence
from .zones import get_zone, process_zone

_LONGEST = 1000
_PREFIX = re.compile(r"\s*(?:CRON_)?TZ\s*=\s*(\S*)\s*", re.IGNORECASE)
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def parse(spec: str | Schedule, zone: str | ZoneInfo | None = None) -> Schedule:
    """Read a spec, or raise SpecError. Its zone is that of its prefix or DTSTART, else `zone`, else the process's.

    A schedule is returned as it is, except that one without a zone of its own is put in `zone`.
    """
    if isinstance(spec, Schedule):
        return spec.in_zone(zone) if spec.local and zone is not None else spec
    if not isinstance(spec, str):
        raise SpecError(f"a spec is text such as '0 9 * * MON', not {type(spec).__name__}")
    try:
        return _parse(spec, None if zone is None else get_zone(zone))
    except SpecError as error:
        raise SpecError(error.reason, spec) from error.__cause__


def _parse(spec: str, zone: ZoneInfo | None) -> Schedule:
    spec = spec.lstrip("\ufeff")
    # The prefix is not counted, since str() adds one to a spec of any length.
    named = _PREFIX.match(spec[:_LONGEST])
    rest = spec[named.end() :] if named else spec
    if len(rest) > _LONGEST and not is_rule(rest):
        raise SpecError(f"it has {len(spec):,} characters; the limit is {_LONGEST:,}")
    text = " ".join(rest.split())
    if re.search(r"\{\{|\$[{(A-Za-z]", spec):
        raise SpecError("it holds a template placeholder that was not filled in")
    if text.startswith(tuple("\"'`\u201c\u2018")):
        raise SpecError("leave out the quotation marks")
    prefix = ""
    if named:
        zone = get_zone(named[1].strip("\"'"))
        prefix = f"CRON_TZ={zone.key} "
    if is_rule(rest):
        return read_recurrence(rest, zone, prefixed=bool(named))
    if text.lower().startswith("@every"):
        every = Every(text[len("@every") :].strip(), zone or get_zone("UTC"))
        if prefix:
            raise SpecError(f"@every counts elapsed time and takes no zone; write `{every}`")
        return every
    if calendar := read_calendar(text, zone):
        return calendar
    return _read_cron(text, zone, prefix)


def _read_cron(text: str, zone: ZoneInfo | None, prefix: str) -> Cron:
    """`prefix` is repeated in advice."""
    text = text.lower() if text.startswith("@") else text.upper()
    fields = text.removeprefix("CRONTAB ")
    pattern = _pattern(_expand(fields), prefix, crontab=text.startswith("CRONTAB "))
    text = fields if pattern.as_in_code else f"crontab {fields}"
    return Cron(text, pattern, zone or process_zone(), local=zone is None)


def _expand(text: str) -> str:
    if not text.startswith("@"):
        return text
    name, _, rest = text.partition(" ")
    if name == "@reboot":
        raise SpecError("@reboot names no time; run that work when the process starts")
    if name not in _SHORTHANDS:
        names = [*_SHORTHANDS, "@every"]
        close = get_close_matches(name, names, n=1, cutoff=0.8)
        advice = f"did you mean {close[0]}?" if close else f"use one of {', '.join(names)}"
        raise SpecError(f"{quoted(name)} is unknown; {advice}")
    if rest:
        raise SpecError(f"nothing may follow {name}, found {quoted(rest)}")
    return _SHORTHANDS[name]


@lru_cache(maxsize=1024)
def _pattern(text: str, prefix: str, *, crontab: bool) -> Pattern:
    fields = text.split()
    if len(fields) != 5:
        raise SpecError(explain(fields, None, prefix))
    try:
        return Pattern(fields, crontab=crontab)
    except SpecError as error:
        raise SpecError(explain(fields, error, prefix)) from None
