"""Time zones by name."""

import os
import re
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from .errors import SpecError, quoted

_EXAMPLE = "use an IANA name such as 'Europe/Berlin' or 'UTC'"


def get_zone(name: str | ZoneInfo) -> ZoneInfo:
    """The zone with an IANA name, in any letter case."""
    if isinstance(name, ZoneInfo):
        # Only the name is stored, so a zone must be one that another process can find by it.
        if name.key is None:
            raise SpecError(f"zone: one read from a file has no name; {_EXAMPLE}")
        name = name.key
    if not isinstance(name, str):
        raise SpecError(f"zone: expected a name or a ZoneInfo, not {type(name).__name__}; {_EXAMPLE}")
    key = name.lstrip("\ufeff").strip().lower()
    if key == "utc":
        return ZoneInfo("UTC")
    if key not in _names():
        raise SpecError(f"zone: {quoted(name)} is unknown; {_advice(key[:100])}")
    return _loaded(_names()[key])


@cache
def _loaded(name: str) -> ZoneInfo:
    """ZoneInfo itself keeps only eight, and reads the file again for any other."""
    return ZoneInfo(name)


def calendar_zone(name: str) -> ZoneInfo:
    """The zone of a calendar's TZID, which Outlook and Exchange fill with Windows' name for it."""
    return get_zone(name if name.lower() in _names() else _windows_names().get(_squeezed(name), name))


@cache
def _windows_names() -> dict[str, str]:
    from tzlocal.windows_tz import win_tz  # tzlocal generates it from the Unicode CLDR.

    return {_squeezed(windows): iana for windows, iana in win_tz.items()}


def _squeezed(name: str) -> str:
    """Unfolding a calendar's long line may have cost the name a space."""
    return "".join(name.lower().split())


def process_zone() -> ZoneInfo:
    """The zone that TZ names, else the system's."""
    return _process_zone(os.environ.get("TZ"))


@cache
def _process_zone(variable: str | None) -> ZoneInfo:
    import tzlocal

    try:
        return get_zone(str(tzlocal.reload_localzone()))
    except (LookupError, ValueError, OSError) as error:
        raise SpecError(
            "zone: none is given, and the process's (TZ or /etc/localtime) has no IANA name; "
            "give one, as in `CRON_TZ=Europe/Berlin`"
        ) from error


@cache
def _names() -> dict[str, str]:
    # Some systems list "localtime", which is a different zone on each machine.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime", "Factory"})}


def _advice(key: str) -> str:
    if re.fullmatch(r"(utc|gmt)? ?[+-][0-9:]+", key):
        # The nearest name to GMT+2 is Etc/GMT+2, which is two hours behind UTC.
        return f"an offset is not a zone: {_EXAMPLE}"
    if iana := _windows_names().get(_squeezed(key)):
        return f"it is Windows' name for {iana!r}"
    spellings = {lower.rpartition("/")[2]: name for lower, name in _names().items() if "/" in lower} | _names()
    close = get_close_matches(key.replace(" ", "_"), spellings, n=1, cutoff=0.75)
    return f"did you mean {spellings[close[0]]!r}?" if close else _EXAMPLE
