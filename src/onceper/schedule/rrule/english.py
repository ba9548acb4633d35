"""A rule in plain English."""

from collections.abc import Callable, Iterable
from datetime import datetime

from .. import words
from .days import Selection
from .search import Times
from .text import UNITS, Moment, Rule


def describe(rule: Rule, times: Times, on_clock: Callable[[Moment], Moment]) -> str:
    is_dates_alone = rule.added and (rule.freq, rule.count) == ("DAILY", 1) and not (rule.by or rule.days)
    if is_dates_alone:
        parts = [f"On {_dates(map(on_clock, {rule.start, *rule.added}))}"]
    else:
        parts = _repetition(rule, times, on_clock)
        if rule.added:
            parts.append(f"and also on {_dates(map(on_clock, rule.added))}")
    if rule.excluded:
        parts.append(f"except on {_dates(map(on_clock, rule.excluded))}")
    return ", ".join(parts)


def _dates(moments: Iterable[Moment]) -> str:
    ordered = sorted(moments, key=str)
    return words.listed(map(_moment, ordered)) if len(ordered) <= 3 else f"{len(ordered)} dates"


def _repetition(rule: Rule, times: Times, on_clock: Callable[[Moment], Moment]) -> list[str]:
    unit = UNITS[rule.freq]
    within = [words.each(rule.interval, unit).capitalize(), _days(Selection.of(rule)), _times(rule, times)]
    parts = [" ".join(filter(None, within))]
    if positions := rule.by.get("BYSETPOS"):
        parts.append(f"but only the {_places(positions, words.nth)} of those in each {unit}")
    parts.append(f"from {_moment(rule.start if unit in ('minute', 'hour') else rule.start.date())}")
    if rule.count:
        parts.append("once" if rule.count == 1 else f"{rule.count} times")
    if rule.until:
        parts.append(f"until {_moment(on_clock(rule.until))}")
    return parts


def _days(chosen: Selection) -> str:
    months = words.spans(chosen.months, lambda month: words.MONTHS[month - 1]) if chosen.months else ""
    dates = []
    if chosen.month_days:
        text = words.month_days(sorted(chosen.month_days))
        if months:
            text += f" of {months}"
            months = ""  # They are not named again at the end.
        elif chosen.freq != "MONTHLY":
            text += " of each month"
        dates.append(text)
    if chosen.year_days:
        dates.append(f"the {_places(chosen.year_days, words.ordinal)} day of the year")
    if chosen.weekdays:
        # After a date, weekdays are a condition: "on the 13th if it is a Monday or Friday".
        joint = "or" if dates else "and"
        article = "a " if dates else ""
        choices = []
        if plain := [day for day, place in chosen.weekdays if not place]:
            choices.append(article + words.days_of_week(plain, joint))
        if numbered := [pair for pair in chosen.weekdays if pair[1]]:
            of = "" if chosen.counts_in_month else " of the year"
            choices.append(words.weekdays_of_month(numbered, joint) + of)
        dates.append(words.listed(choices, joint))
    parts = [f"on {dates[0]}"] if dates else []
    if dates[1:]:
        parts.append(f"if it is {' and '.join(dates[1:])}")
    if chosen.weeks:
        parts.append(f"in the {_places(chosen.weeks, words.ordinal)} week")
    if months:
        parts.append(f"in {months}")
    return " ".join(parts)


def _times(rule: Rule, times: Times) -> str:
    if rule.freq not in ("MINUTELY", "HOURLY"):
        return words.times_of_day(times.hours, times.minutes, times.second)
    parts = []
    if rule.freq == "HOURLY" or "BYMINUTE" in rule.by:
        parts.append(f"at {words.numbered('minute', times.minutes)}")
    if times.second:
        parts.append(f"at second {times.second}")
    if "BYHOUR" in rule.by:
        parts.append(words.hour_ranges(times.hours))
    return " ".join(parts)


def _places(numbers: Iterable[int], name: Callable[[int], str]) -> str:
    return words.listed(map(name, words.from_both_ends(numbers)))


def _moment(moment: Moment) -> str:
    if isinstance(moment, datetime):
        return f"{words.long_date(moment)} at {words.clock_time(moment.hour, moment.minute, moment.second)}"
    return words.long_date(moment)
