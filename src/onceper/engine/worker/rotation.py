"""Whose turn it is, among the subjects that have jobs in one lane."""

import itertools
import math
from collections.abc import Callable, Mapping

FEWEST_READ = 64


class Rotation:
    """`read` returns, in order, up to so many subjects that come after one, or after None from the first."""

    def __init__(self, read: Callable[[str | None, int], list[str]], fresh_for: float) -> None:
        self.subjects: list[str] = []  # the next to have their turn
        self.is_whole = False  # they are all that the lane has
        self.laps = 0
        self._read = read
        self._fresh_for = fresh_for
        self._read_at = -math.inf
        self._last: str | None = None  # the subject that had the last turn

    def forget(self) -> None:
        """What was read may no longer be so."""
        self.subjects, self.is_whole = [], False

    def refresh(self, wanted: int, moment: float) -> bool:
        """Read enough subjects to fill so many slots, unless they are at hand. Returns whether it read."""
        is_enough = self.is_whole or len(self.subjects) >= wanted
        if is_enough and moment < self._read_at + self._fresh_for:
            return False
        most = max(2 * wanted, FEWEST_READ)
        found = self._read(self._last, most)
        if len(found) < most:
            self.laps += 1
            found += self._read(None, most - len(found)) if self._last is not None else []
        self.subjects, self._read_at = list(dict.fromkeys(found)), moment
        self.is_whole = len(self.subjects) < most
        return True

    def share(self, wanted: int, room: Mapping[str, int] | None = None) -> dict[str, int]:
        """Deal out so many turns, and move on past them. With `room`, no subject gets more than it has there."""
        able = [subject for subject in self.subjects if room is None or room[subject] > 0]
        if len(able) >= wanted:
            shares = dict.fromkeys(able[:wanted], 1)
            self._move_past(able[wanted - 1] if wanted else None)
        elif self.is_whole:
            shares = self._deal_round_after_round(wanted, able, room)
        else:  # subjects that have not been read yet come before anyone's second turn
            shares = dict.fromkeys(able, 1)
            self._move_past(self.subjects[-1] if self.subjects else None)
        return shares

    def _deal_round_after_round(self, wanted: int, able: list[str], room: Mapping[str, int] | None) -> dict[str, int]:
        shares, last = dict.fromkeys(able, 0), None
        while able and wanted:
            each = max(wanted // len(able), 1)
            for last in itertools.islice(able, wanted):
                given = each if room is None else min(each, room[last] - shares[last])
                shares[last] += given
                wanted -= given
            able = [subject for subject in able if room is None or shares[subject] < room[subject]]
        self._move_past(last)
        return shares

    def _move_past(self, subject: str | None) -> None:
        if subject is not None:
            self._last, passed = subject, self.subjects.index(subject) + 1
            self.subjects = self.subjects[passed:] + (self.subjects[:passed] if self.is_whole else [])
