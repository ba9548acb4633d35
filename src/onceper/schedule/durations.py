"""Lengths of time, as people write them."""

import math
import re
from datetime import timedelta

from onceper.errors import InvalidInput

from .errors import quoted

Duration = timedelta | float | str

_LONGEST = 36525 * 86400
_MAX_CHARS = 1000
_UNITS = {
    name: size
    for size, names in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)"
_PART = re.compile(rf"({_NUMBER})\s*+([a-z]++)\s*+")


def seconds(value: Duration, what: str = "duration") -> float:
    """The seconds in a timedelta, a number or text such as "1h30m". Errors call the value `what`."""
    if isinstance(value, timedelta):
        total = value.total_seconds()
    elif isinstance(value, str):
        total = _read(value, what)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        total = value
    else:
        raise TypeError(f"{what} must be a timedelta, seconds or text such as '1h30m', not {type(value).__name__}")
    if total < 0:
        raise InvalidInput(f"{what} must not be negative")
    if total > _LONGEST:
        raise InvalidInput(f"{what} must be 100 years at most")
    if math.isnan(total):
        raise InvalidInput(f"{what} must be a number, not NaN")
    return float(total)


def _read(given: str, what: str) -> float:
    text = given.lstrip("\ufeff").strip()
    if len(text) > _MAX_CHARS:
        raise InvalidInput(f"{what} has {len(text):,} characters; the limit is {_MAX_CHARS:,}")
    if re.fullmatch(rf"{_NUMBER}\s*M", text):
        raise InvalidInput(f"{what}: {quoted(text)} could mean months, which have no fixed length; minutes are 'm'")
    sign = -1 if text.startswith("-") else 1
    text = text.removeprefix("-").lower()
    if re.fullmatch(_NUMBER, text):
        return sign * float(text)
    parts = _PART.findall(text) if re.fullmatch(f"(?:{_PART.pattern})+", text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise InvalidInput(
            f"{what}: {quoted(given)} is not a length of time such as '1h30m' (units: ms, s, m, h, d, w)"
        )
    return sign * round(sum(float(number) * _UNITS[unit] for number, unit in parts), 9)


def format_duration(seconds: float) -> str:
    """Text such as "1h30m", exact to the microsecond."""
    rest = round(abs(seconds) * 1_000_000)
    text = "-" if seconds < 0 and rest else ""
    if 0 < rest < 1_000_000 and rest % 1000 == 0:
        return f"{text}{rest // 1000}ms"
    for unit in "dhm":
        count, rest = divmod(rest, int(_UNITS[unit]) * 1_000_000)
        if count:
            text += f"{count}{unit}"
    if rest or not text:
        text += f"{rest / 1_000_000:.6f}".rstrip("0").rstrip(".") + "s"
    return text
