"""The five fields of a cron spec, read into sets."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from .errors import SpecError, quoted

STARS = ("*", "?", "*/1", "?/1")


@dataclass(frozen=True)
class Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.high - self.low + 1

    @property
    def limit(self) -> int:
        """The largest number that may be written: Sunday is 7 as well as 0."""
        return 7 if self is WEEKDAY else self.high

    def spell(self, value: int) -> str:
        return self.names[value - self.low][:3] if self.names else str(value)


MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY = Field("day of month", 1, 31)
MONTH = Field(
    "month",
    1,
    12,
    (
        *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE"),
        *("JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
    ),
)
WEEKDAY = Field("day of week", 0, 6, ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"))
FIELDS = (MINUTE, HOUR, DAY, MONTH, WEEKDAY)

# A number; "L" or "LW" for a day of month; (weekday, n) for the month's nth such day, where -1 is the last.
Value = int | str | tuple[int, int]


class FieldError(SpecError):
    """A fault in one item of a field's list. `instead` says what was meant, where that is certain."""

    def __init__(self, field: Field, problem: str, item: str = "", instead: str = "") -> None:
        super().__init__(f"{field.name}: {problem}")
        self.field = field
        self.item = item
        self.instead = instead


class LongStep(FieldError):
    """A step that would need to carry over from one hour, day or month to the next."""


def is_star(text: str) -> bool:
    return any(item in STARS for item in text.split(","))


def read(field: Field, text: str) -> frozenset[Value]:
    """The values that a field's upper-case text selects."""
    items = text.split(",")
    if "" in items:
        raise FieldError(field, f"{quoted(text)} has an empty item; a list is written 1,2,3, with no spaces")
    values: set[Value] = set()
    for item in items:
        special = _special(field, item)
        values.update(_range(field, item) if special is None else [special])
    return frozenset(values)


def _special(field: Field, item: str) -> Value | None:
    if field is DAY:
        if item in ("L", "LW"):
            return item
        if re.fullmatch(r"L-[0-9]+|[0-9]+W", item):
            meaning = "days before the month's last" if item[0] == "L" else "the nearest weekday"
            raise FieldError(field, f"{quoted(item)} ({meaning}) is not supported; use 1-31, L or LW")
    if field is WEEKDAY:
        if item == "L":
            raise FieldError(field, "L needs a day before it, such as FRIL for the month's last Friday")
        if match := re.fullmatch(r"(\w+)L", item):
            return _value(field, match[1]) % 7, -1
        if match := re.fullmatch(r"(\w+)#([0-9]+)", item):
            if not 1 <= int(match[2]) <= 5:
                raise FieldError(field, f"#{match[2]} is out of range #1-#5")
            return _value(field, match[1]) % 7, int(match[2])
    return None


def _refuse_arbitrary(field: Field, item: str) -> None:
    """Refuse Jenkins's `H` and OpenBSD's `~`, and offer the first value that each could stand for."""
    if match := re.fullmatch(r"H(?:\(([0-9]+)-([0-9]+)\))?(/[0-9]+)?", item):
        meaning = "Jenkins's hashed value"
        low, high, step = match.groups()
        span = f"{low}-{high}" if low else "*"
        instead = span + step if step else low or str(field.low)
    elif match := re.fullmatch(r"([0-9]*)~[0-9]*", item):
        meaning = "a random value"
        instead = match[1] or str(field.low)
    else:
        return
    problem = f"{quoted(item)} ({meaning}) is not supported; choose from {field.low}-{field.limit}"
    raise FieldError(field, problem, item, instead)


def _range(field: Field, item: str) -> list[int]:
    _refuse_arbitrary(field, item)
    match = re.fullmatch(r"(?:[*?]|(\w+)(?:-(\w+))?)(?:/([0-9]+))?", item)
    if not match:
        raise FieldError(
            field, f"{quoted(item)} is not *, a value or a range in {_allowed(field)}, with optional /step"
        )
    first, last, given_step = match.groups()
    step = int(given_step or 1)
    low = _value(field, first) if first else field.low
    if last:
        high = _value(field, last)
    elif first and not given_step:
        high = low
    else:
        high = field.high
    if field is WEEKDAY:  # Sunday counts as 0 where it starts a range, and as 7 where it ends one.
        if low == 7:
            low = 0
            high %= 7
        elif high == 0 and low > 0:
            high = 7
    if not 1 <= step <= field.size:
        kind = LongStep if step else FieldError
        raise kind(field, f"step {step} is out of range 1-{field.size}", item)
    backward = high < low
    end = high + field.size if backward else high
    values = [(value - field.low) % field.size + field.low for value in range(low, end + 1, step)]
    if backward:
        problem = f"the range {first}-{last} runs backward in {field.low}-{field.limit}"
        raise FieldError(field, problem, item, spell(field, values))
    return values


def _value(field: Field, text: str) -> int:
    if text.isascii() and text.isdigit():
        if not field.low <= int(text) <= field.limit:
            raise FieldError(field, f"{int(text)} is out of range {field.low}-{field.limit}")
        return int(text)
    for value, name in enumerate(field.names, field.low):
        if len(text) >= 3 and name.startswith(text):
            return value
    close = get_close_matches(text, field.names, n=1)
    advice = f"; did you mean {close[0]}?" if close else ""
    raise FieldError(field, f"{quoted(text)} is not in {_allowed(field)}{advice}")


def _allowed(field: Field) -> str:
    names = f" or {field.spell(field.low)}-{field.spell(field.high)}" if field.names else ""
    return f"{field.low}-{field.limit}{names}"


def spell(field: Field, values: list[int]) -> str:
    """Values as a field's text, with neighbours joined into ranges."""
    runs: list[list[int]] = []  # Each holds its first value, and its last if that differs.
    for value in values:
        if runs and value == runs[-1][-1] + 1:
            runs[-1][1:] = [value]
        else:
            runs.append([value])
    return ",".join("-".join(map(field.spell, run)) for run in runs)
