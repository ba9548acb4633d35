"""The pieces of English that descriptions are made of. Weekdays count from 0 for Monday, as in `date.weekday`."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from itertools import pairwise

from .fields import MONTH, WEEKDAY

MONTHS = tuple(name.title() for name in MONTH.names)
WEEKDAYS = tuple(name.title() for name in (*WEEKDAY.names[1:], WEEKDAY.names[0]))
ORDINALS = ("first", "second", "third", "fourth", "fifth")


def listed(items: Iterable[str], joint: str = "and") -> str:
    *first, last = items
    return f"{', '.join(first)} {joint} {last}" if first else last


def amount(count: int, unit: str) -> str:
    return f"1 {unit}" if count == 1 else f"{count} {unit}s"


def each(count: int, unit: str) -> str:
    return f"every {unit if count == 1 else amount(count, unit)}"


def ordinal(number: int) -> str:
    """Such as "21st" or, counting from the end, "last" and "second to last"."""
    if number < 0:
        return "last" if number == -1 else f"{nth(-number)} to last"
    if 11 <= number % 100 <= 13:
        return f"{number}th"
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def nth(number: int) -> str:
    return ORDINALS[number - 1] if 1 <= number <= len(ORDINALS) else ordinal(number)


def from_both_ends(numbers: Iterable[int]) -> list[int]:
    """Places in the order they come: those counted from the start, then those counted from the end."""
    return sorted(numbers, key=lambda number: (number < 0, number))


def _runs(numbers: Iterable[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return runs


def _spans(numbers: Iterable[int], name: Callable[[int], str]) -> list[str]:
    parts: list[str] = []
    for run in _runs(numbers):
        parts += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return parts


def spans(numbers: Iterable[int], name: Callable[[int], str] = str, joint: str = "and") -> str:
    """A list with three or more neighbours joined: "1 to 5 and 9"."""
    return listed(_spans(numbers, name), joint)


def days_of_week(days: Iterable[int], joint: str = "and") -> str:
    return spans(days, WEEKDAYS.__getitem__, joint)


def weekdays_of_month(days: Iterable[tuple[int, int]], joint: str = "and") -> str:
    """Such as "the second Monday and the last Friday", from pairs of a weekday and its place."""
    ordered = sorted(days, key=lambda pair: (pair[1] < 0, pair[1], pair[0]))
    return listed((f"the {nth(place)} {WEEKDAYS[day]}" for day, place in ordered), joint)


def month_days(days: Sequence[int], more: Sequence[str] = (), joint: str = "and") -> str:
    """Such as "the 1st, 15th and the last day"."""
    parts = _spans((day for day in days if day > 0), ordinal)
    if parts:
        parts[0] = f"the {parts[0]}"
    parts += [f"the {ordinal(day)} day" for day in sorted(days) if day < 0]
    return listed([*parts, *more], joint)


def long_date(day: date) -> str:
    return f"{day.day} {MONTHS[day.month - 1]} {day.year}"


def clock_time(hour: int, minute: int, second: int = 0) -> str:
    return f"{hour:02}:{minute:02}" + (f":{second:02}" if second else "")


def numbered(unit: str, numbers: Sequence[int]) -> str:
    noun = f"{unit}s" if len(numbers) > 1 else unit
    return f"{noun} {spans(numbers)}"


def hour_ranges(hours: Iterable[int], first: int = 0, last: int = 59) -> str:
    return listed(f"from {clock_time(run[0], first)} to {clock_time(run[-1], last)}" for run in _runs(hours))


def times_of_day(hours: Sequence[int], minutes: Sequence[int], second: int = 0) -> str:
    """Each of the sorted minutes in each of the sorted hours: "at 09:00", "every 5 minutes from 09:00 to 17:55"."""
    count = len(hours) * len(minutes)
    all_day = len(hours) == 24
    if count > 4 and not second:
        if len(minutes) > 1 and (step := _step([*minutes, minutes[0] + 60])):
            if not all_day or minutes[0]:
                return f"{each(step, 'minute')} {hour_ranges(hours, minutes[0], minutes[-1])}"
            return each(step, "minute")
        if len(minutes) == 1 and all_day:
            return f"every hour at {amount(minutes[0], 'minute')} past" if minutes[0] else "every hour, on the hour"
        if len(minutes) == 1 and (step := _step(hours)):
            first, last = (clock_time(hour, minutes[0]) for hour in (hours[0], hours[-1]))
            return f"{each(step, 'hour')} from {first} to {last}"
    if count <= 8 or (len(minutes) == 1 and not all_day):
        return "at " + listed(clock_time(hour, minute, second) for hour in hours for minute in minutes)
    second_of = f"second {second} of " if second else ""
    within = f"at {second_of}{numbered('minute', minutes)} of every hour"
    return within if all_day else f"{within} {hour_ranges(hours)}"


def _step(numbers: Sequence[int]) -> int | None:
    """The distance between neighbours, if it is always the same."""
    steps = {after - before for before, after in pairwise(numbers)}
    return steps.pop() if len(steps) == 1 else None
