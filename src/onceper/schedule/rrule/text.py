"""The lines of a rule, read into a `Rule` and written back."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from difflib import get_close_matches
from zoneinfo import ZoneInfo

from ..errors import SpecError, quoted
from ..zones import calendar_zone, get_zone

# A whole day, a time on the rule's clock (naive), or an instant (in UTC).
Moment = date | datetime

UNITS = {"MINUTELY": "minute", "HOURLY": "hour", "DAILY": "day", "WEEKLY": "week", "MONTHLY": "month", "YEARLY": "year"}
YEARS = range(2, 9999)
_DAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
# A negative number counts from the end, and a list that allows one has no zero.
_LISTS = {
    "BYMONTH": (1, 12),
    "BYWEEKNO": (-53, 53),
    "BYYEARDAY": (-366, 366),
    "BYMONTHDAY": (-31, 31),
    "BYHOUR": (0, 23),
    "BYMINUTE": (0, 59),
    "BYSECOND": (0, 59),
    "BYSETPOS": (-366, 366),
}
_PARTS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_LISTS)
_NOT_WITH = {
    "BYWEEKNO": set(UNITS) - {"YEARLY"},
    "BYYEARDAY": {"DAILY", "WEEKLY", "MONTHLY"},
    "BYMONTHDAY": {"WEEKLY"},
}
_LONGEST = 100_000
_LARGEST_INTERVAL = 100_000
_LARGEST_COUNT = 10_000
_MOST_DATES = 1000  # of EXDATE, and of RDATE
_NAME = "(?:DTSTART|RRULE|EXDATE|RDATE) ?[:;]"
_START = "`DTSTART;TZID=Europe/Berlin:20260105T090000`"


@dataclass(frozen=True)
class Rule:
    """`days` is BYDAY, as pairs of a weekday (0 is Monday) and its place (0 is any). `by` has the other lists."""

    start: datetime
    freq: str
    interval: int
    count: int | None
    until: Moment | None
    week_start: int
    days: frozenset[tuple[int, int]]
    by: dict[str, tuple[int, ...]] = field(hash=False)
    excluded: frozenset[Moment]
    added: frozenset[Moment]  # RDATE; each has a time


def is_rule(spec: str) -> bool:
    return re.search(r"DTSTART|RRULE|EXDATE|RDATE|FREQ ?=|BEGIN:V", spec[:_LONGEST], re.IGNORECASE) is not None


def read(text: str, default: ZoneInfo | None) -> tuple[Rule, ZoneInfo | None]:
    """A rule, and the zone that its DTSTART names."""
    if len(text) > _LONGEST:
        raise SpecError(f"it has {len(text):,} characters; the limit for a rule is {_LONGEST:,}")
    found: dict[str, list[tuple[str, str]]] = {"DTSTART": [], "RRULE": [], "EXDATE": [], "RDATE": []}
    for line in _lines(text):
        if re.match(r"\w+=", line):  # The name RRULE may be left out, as in `FREQ=DAILY`.
            line = f"RRULE:{line}"
        head, value = _head_and_value(line)
        name, _, parameters = head.partition(";")
        if name not in found:
            raise SpecError(f"{quoted(name)} is not supported; a rule has only DTSTART, RRULE, RDATE and EXDATE lines")
        found[name].append((parameters, value))
    if not found["DTSTART"]:
        raise SpecError(f"DTSTART is missing, and a rule counts from it; add a line such as {_START}")
    if found["RDATE"] and not found["RRULE"]:  # The runs are then DTSTART and the dates.
        found["RRULE"].append(("", "FREQ=DAILY;COUNT=1"))
    for name in ("DTSTART", "RRULE"):
        if len(found[name]) != 1:
            raise SpecError(f"expected one {name} line, found {len(found[name])}")
    parameters, value = found["DTSTART"][0]
    start = _moment("DTSTART", value)
    zone = _zone("DTSTART", parameters)
    if not isinstance(start, datetime):
        start = datetime.combine(start, time())
    elif start.tzinfo:
        if zone and zone.key != "UTC":
            raise SpecError(f"DTSTART: {value} ends in Z, which means UTC, but TZID is {zone.key}; leave one out")
        start = start.replace(tzinfo=None)
        zone = get_zone("UTC")
    excluded = _dates("EXDATE", found["EXDATE"], zone or default)
    added = frozenset(
        moment if isinstance(moment, datetime) else datetime.combine(moment, start.time())
        for moment in _dates("RDATE", found["RDATE"], zone or default)
    )
    _, parts = found["RRULE"][0]
    return _rule(parts, start, excluded, added), zone


def write(rule: Rule, zone: ZoneInfo) -> str:
    parts = {
        "FREQ": rule.freq,
        "INTERVAL": rule.interval if rule.interval > 1 else None,
        "COUNT": rule.count,
        "UNTIL": _stamp(rule.until) if rule.until else None,
        "WKST": _DAYS[rule.week_start] if rule.week_start else None,
        "BYDAY": ",".join(f"{place or ''}{_DAYS[day]}" for day, place in sorted(rule.days)),
        **{name: ",".join(map(str, values)) for name, values in rule.by.items()},
    }
    lines = [
        f"DTSTART;TZID={zone.key}:{_stamp(rule.start)}",
        "RRULE:" + ";".join(f"{name}={value}" for name, value in parts.items() if value),
    ]
    return "\n".join(lines + _lines_of("RDATE", rule.added, zone) + _lines_of("EXDATE", rule.excluded, zone))


def _lines_of(name: str, moments: frozenset[Moment], zone: ZoneInfo) -> list[str]:
    """One line for each kind of moment among these."""
    by_parameter: dict[str, list[str]] = {}
    for stamp in sorted(map(_stamp, moments)):
        if "Z" in stamp:
            parameter = ""
        elif "T" in stamp:
            parameter = f";TZID={zone.key}"
        else:
            parameter = ";VALUE=DATE"
        by_parameter.setdefault(parameter, []).append(stamp)
    return [f"{name}{parameter}:{','.join(stamps)}" for parameter, stamps in by_parameter.items()]


def _lines(text: str) -> list[str]:
    """Unfolded upper-case lines. Our four names start one wherever they stand: after an indent, or in mid-line."""
    pieces = []
    for line in text.upper().splitlines():
        if words := " ".join(line.split()):
            folded = line[0].isspace() and not re.match(_NAME, words)
            pieces.append(words if folded else f"\n{words}")
    whole = re.sub(f" (?={_NAME})", "\n", "".join(pieces))
    return re.sub(" ?([:;,=]) ?", r"\1", whole).strip().split("\n")


def _head_and_value(line: str) -> tuple[str, str]:
    """What stands before and after the first colon that is not in a quoted parameter."""
    found = re.fullmatch(r'((?:[^:"]|"[^"]*+")*+):(.*)', line)
    return (found[1], found[2]) if found else (line, "")


def _rule(text: str, start: datetime, excluded: frozenset[Moment], added: frozenset[Moment]) -> Rule:
    parts = _parts(text)
    freq = parts.get("FREQ", "")
    if freq == "SECONDLY":
        raise SpecError("FREQ: SECONDLY is refused, as a rule runs once a minute at most; use `@every 30s` or the like")
    if freq not in UNITS:
        raise SpecError(f"FREQ: expected one of {', '.join(UNITS)}, found {quoted(freq) if freq else 'none'}")
    if "COUNT" in parts and "UNTIL" in parts:
        raise SpecError("COUNT and UNTIL cannot be used together; leave one out")
    by = {
        name: tuple(sorted({_number(name, item, *bounds) for item in parts[name].split(",")}))
        for name, bounds in _LISTS.items()
        if name in parts
    }
    for name in by:
        if freq in _NOT_WITH.get(name, ()):
            raise SpecError(f"{name} cannot be used with FREQ={freq}")
    if len(by.get("BYSECOND", ())) > 1:
        raise SpecError("BYSECOND: give one value, as a rule runs once a minute at most")
    days = frozenset(map(_day, parts["BYDAY"].split(",") if "BYDAY" in parts else ()))
    if any(place for _, place in days) and (freq not in ("MONTHLY", "YEARLY") or "BYWEEKNO" in by):
        raise SpecError("BYDAY: a numbered day such as 2MO needs FREQ=MONTHLY, or YEARLY without BYWEEKNO")
    if set(by) == {"BYSETPOS"} and not days:
        raise SpecError("BYSETPOS needs another BY part to choose from, such as BYDAY")
    if (week_start := parts.get("WKST", "MO")) not in _DAYS:
        raise SpecError(f"WKST: {quoted(week_start)} is not one of {', '.join(_DAYS)}")
    interval = _number("INTERVAL", parts.get("INTERVAL", "1"), 1, _LARGEST_INTERVAL)
    count = _number("COUNT", parts["COUNT"], 1, _LARGEST_COUNT) if "COUNT" in parts else None
    until = _moment("UNTIL", parts["UNTIL"]) if "UNTIL" in parts else None
    return Rule(start, freq, interval, count, until, _DAYS.index(week_start), days, by, excluded, added)


def _parts(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(None, text.split(";")):
        name, _, value = part.partition("=")
        if name not in _PARTS:
            close = get_close_matches(name[:100], _PARTS, n=1)
            advice = f"did you mean {close[0]}?" if close else f"use {', '.join(_PARTS)}"
            raise SpecError(f"RRULE: {quoted(name)} is unknown; {advice}")
        if name in parts:
            raise SpecError(f"RRULE: {name} is given twice")
        parts[name] = value
    return parts


def _number(name: str, text: str, low: int, high: int) -> int:
    if re.fullmatch("[+-]?[0-9]{1,9}", text):
        number = int(text)
        if low <= number <= high and (number != 0 or low == 0):
            return number
    allowed = f"1-{high} or, from the end, -1 to {low}" if low < 0 else f"{low}-{high}"
    raise SpecError(f"{name}: {quoted(text)} is not a whole number in {allowed}")


def _day(text: str) -> tuple[int, int]:
    match = re.fullmatch(f"([+-]?[0-9]+)?({'|'.join(_DAYS)})", text)
    if not match:
        raise SpecError(f"BYDAY: {quoted(text)} is not one of {', '.join(_DAYS)}, or numbered as in 2MO and -1FR")
    place = _number("BYDAY", match[1], -53, 53) if match[1] else 0
    return _DAYS.index(match[2]), place


def _dates(name: str, lines: list[tuple[str, str]], own: ZoneInfo | None) -> frozenset[Moment]:
    if (count := sum(values.count(",") + 1 for _, values in lines)) > _MOST_DATES:
        raise SpecError(f"{name}: it has {count:,} values; the limit is {_MOST_DATES:,}")
    found = set()
    for parameters, values in lines:
        zone = _zone(name, parameters)
        for value in values.split(","):
            # An RDATE may be a period, whose run is at its start.
            moment = _moment(name, value.partition("/")[0] if name == "RDATE" else value)
            if zone and zone != own and isinstance(moment, datetime) and not moment.tzinfo:
                moment = _in_range(name, moment.replace(tzinfo=zone).astimezone(UTC))
            found.add(moment)
    return frozenset(found)


def _zone(name: str, parameters: str) -> ZoneInfo | None:
    zone = None
    for parameter in filter(None, parameters.split(";")):
        if parameter.startswith("TZID=") and not zone:
            zone = calendar_zone(parameter.removeprefix("TZID=").strip('"'))
        elif parameter not in ("VALUE=DATE", "VALUE=DATE-TIME") and (name, parameter) != ("RDATE", "VALUE=PERIOD"):
            raise SpecError(f"{name}: {quoted(parameter)} is not expected; use one TZID or VALUE=DATE, as in {_START}")
    return zone


def _moment(name: str, text: str) -> Moment:
    try:
        moment = datetime.fromisoformat(text) if "T" in text else date.fromisoformat(text)
    except ValueError:
        moment = None
    if not moment or not re.fullmatch("[0-9]{8}(T([01][0-9]|2[0-3])[0-9]{4}Z?)?", text):
        forms = "20260105, 20260105T090000 or 20260105T090000Z"
        raise SpecError(f"{name}: {quoted(text)} is not a real date written as {forms}")
    # Years 1 and 9999 can overflow in another zone, but an UNTIL in 9999 is a common way to say "never".
    if name == "UNTIL" and moment.year == 9999:
        return date(9998, 12, 31)
    return _in_range(name, moment)


def _in_range(name: str, moment: Moment) -> Moment:
    if moment.year not in YEARS:
        raise SpecError(f"{name}: the year {moment.year} is out of range 2-9998")
    return moment


def _stamp(moment: Moment) -> str:
    return re.sub("[-:]", "", moment.isoformat().replace("+00:00", "Z"))
