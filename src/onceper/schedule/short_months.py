"""Days that a spec names and that some of its months do not have."""

from calendar import monthrange
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .words import MONTHS, ordinal

_COMMON_YEAR, _LEAP_YEAR = 2001, 2000


class MissingDay(NamedTuple):
    day: int  # a negative one counts from the month's end
    month: int

    def __str__(self) -> str:
        years = " in most years" if (abs(self.day), self.month) == (29, 2) else ""
        day = f"{ordinal(abs(self.day))} day{' from its end' if self.day < 0 else ''}"
        return f"{MONTHS[self.month - 1]} has no {day}{years}"


def first_missing(named: Iterable[int], selected: Collection[int], months: Collection[int]) -> MissingDay | None:
    """A named day that one of the months lacks. It is not missed where the nearest day that it has is selected too.

    In `named` and `selected`, -1 is a month's last day.
    """
    for day in sorted(named, key=abs):
        for month in sorted(months):
            for year in (_COMMON_YEAR, _LEAP_YEAR):
                length = monthrange(year, month)[1]
                nearest = (length, -1) if day > 0 else (1, -length)
                if abs(day) > length and not any(one in selected for one in nearest):
                    return MissingDay(day, month)
    return None
