"""Why a spec is refused, and what to write instead. Fields are suggested only once they have been read back."""

import re

from .cron import Pattern
from .errors import SpecError
from .fields import DAY, FIELDS, HOUR, MINUTE, STARS, WEEKDAY, FieldError, LongStep, is_star

_FIVE = "expected 5 fields (minute, hour, day of month, month, day of week)"
_STEP_UNITS = {MINUTE: "m", HOUR: "h", DAY: "d"}
_WEEKDAY_NUMBER = re.compile(r"(?<![/#0-9])[0-9]+")


def explain(fields: list[str], error: SpecError | None, prefix: str) -> str:
    """The reason to give for upper-case fields. `error` is what reading them raised, if they are five."""
    text = " ".join(fields)
    if match := re.fullmatch(r"CRON ?\((.*)\)", text):
        inner = match[1].split()
        advice = ""
        if len(inner) == 6:
            advice = _from_aws(inner, prefix)
        elif len(inner) == 7:
            advice = _from_seconds_first(inner, prefix)
        return f"{_FIVE}, not AWS's cron(...){advice}"
    if match := re.fullmatch(r"(?:RATE ?\(|EVERY )([1-9][0-9]{0,3})? ?(SECOND|MINUTE|HOUR|DAY)S?\)?", text):
        if text == "EVERY DAY":
            return f"{_FIVE}, not words; write `{prefix}@daily`"
        found = "AWS's rate(...)" if text[0] == "R" else "words"
        count, unit = match.groups()
        return f"{_FIVE}, not {found}; write `@every {count or 1}{unit[0].lower()}`"
    if re.match(r"(AT|EVERY) ", text):
        return f"{_FIVE}, not words{_write(_from_words(text), prefix)}"
    if error:
        advice = _write(fields, prefix)
        if not advice and isinstance(error, LongStep) and error.field in _STEP_UNITS:
            advice = "; a longer interval needs @every, which no other field can restrict"
        return error.reason + advice
    reason = f"{_FIVE}, found {len(fields)}"
    if re.search(r"/[A-Z]", " ".join(fields[5:])):
        return f"{reason}: leave out the command{_write(fields[:5], prefix)}"
    if re.search(r", | ,", text):
        return f"{reason}: a list has no spaces{_write(re.sub(' ?, ?', ',', text).split(), prefix)}"
    if len(fields) == 6 and ("?" in (fields[2], fields[4]) or re.match(r"[0-9]{4}", fields[5])):
        return f"{reason}: there is no field for the year, as in AWS{_from_aws(fields, prefix)}"
    if len(fields) in (6, 7):
        extra = "seconds" if len(fields) == 6 else "seconds or the year"
        return f"{reason}: there is no field for {extra}{_from_seconds_first(fields, prefix)}"
    return reason


def _from_words(text: str) -> list[str]:
    """The fields for text such as "EVERY DAY AT 9 AM", or none."""
    match = re.fullmatch(r"AT (1[0-2]|0?[1-9])(?::([0-5][0-9]))? ?([AP])M", text.replace("EVERY DAY", "").strip())
    if not match or "EVERY DAY" not in text:
        return []
    hour = int(match[1]) % 12
    if match[3] == "P":
        hour += 12
    minute = int(match[2] or 0)
    return [str(minute), str(hour), "*", "*", "*"]


def _from_aws(fields: list[str], prefix: str) -> str:
    if fields[5] not in STARS:
        return "; a spec cannot be limited to certain years"
    five = _plain(fields[:5])
    note = " (AWS counts weekdays from 1 for Sunday)" if _WEEKDAY_NUMBER.search(five[4]) else ""
    advice = _write(_name_weekdays(five, sunday=1), prefix)
    return advice + note if advice else ""


def _from_seconds_first(fields: list[str], prefix: str) -> str:
    second = fields[0]
    five = _plain(fields[1:6])
    year = fields[6:]
    if year and year[0] not in STARS:
        return "; a spec cannot be limited to certain years"
    step = re.fullmatch(r"\*|[*0]/([1-9][0-9]{0,5})", second)
    if step and all(field == "*" for field in five):
        return f"; write `@every {step[1] or 1}s`"
    if not is_star(five[2]) and not is_star(five[4]):
        return "; Spring runs on days that match both day fields, which five fields cannot say"
    if not year and re.search(r"(^|,)[^-,]*/", five[4]):
        return "; schedulers differ on a step in the day of week, so list the days by name"
    note = "" if re.fullmatch("0+", second) else " (it runs at second 0 only)"
    # Only Quartz has a year field, and it insists on a `?`.
    quartz = _write(_name_weekdays(five, sunday=1), prefix) if year or "?" in fields else ""
    others = "" if year else _write(_name_weekdays(five, sunday=0), prefix)
    if quartz and others and quartz != others:
        return f"{quartz} if it is from Quartz (1 is Sunday){others} if from Spring or Go (1 is Monday){note}"
    if advice := quartz or others:
        return advice + note
    try:
        Pattern(five)
    except SpecError as error:
        return f"; also, {error.reason}"
    return ""


def _plain(five: list[str]) -> list[str]:
    """Quartz's ways to say "every", such as `?` and `0/1`, as stars."""
    return [
        "*" if text in STARS or (text == f"{field.low}/1" and field is not WEEKDAY) else text
        for field, text in zip(FIELDS, five, strict=True)
    ]


def _name_weekdays(five: list[str], sunday: int) -> list[str]:
    """The fields with names for weekday numbers, or nothing if a number is no day in that way of counting."""
    if any(not sunday <= int(number) <= 7 for number in _WEEKDAY_NUMBER.findall(five[4])):
        return []
    # By name 0-7 would be SUN-SUN, which is one day.
    text = re.sub(r"\b0+-0*7\b", "0-6", five[4])
    return [*five[:4], _WEEKDAY_NUMBER.sub(lambda number: WEEKDAY.spell((int(number[0]) - sunday) % 7), text)]


def _write(fields: list[str], prefix: str) -> str:
    """Advice to write these fields, mended where the meaning is certain; empty if that gives no valid spec."""
    if len(fields) != 5:
        return ""
    fields = fields.copy()
    for _ in range(10):
        try:
            Pattern(fields)
        except FieldError as error:
            index = FIELDS.index(error.field)
            if isinstance(error, LongStep):
                return _write_interval(fields, index)
            # Jenkins runs on days that match both day fields, and we on those that match either.
            means_other_days = error.item.startswith("H") and not is_star(fields[2]) and not is_star(fields[4])
            if not error.instead or means_other_days:
                return ""
            items = (error.instead if item == error.item else item for item in fields[index].split(","))
            fields[index] = ",".join(items)
        else:
            return f"; write `{prefix}{' '.join(fields)}`"
    return ""


def _write_interval(fields: list[str], index: int) -> str:
    """Advice to use @every for a step that is too long, if the fields before it are fixed and those after are stars."""
    step = re.fullmatch(r"[*01]/([1-9][0-9]{0,3})", fields[index])
    unit = _STEP_UNITS.get(FIELDS[index])
    if step and unit and all(map(str.isdigit, fields[:index])) and all(map(is_star, fields[index + 1 :])):
        return f"; write `@every {step[1]}{unit}`" + (" (it counts from midnight UTC)" if index else "")
    return ""
