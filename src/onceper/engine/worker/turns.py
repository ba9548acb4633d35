"""Chooses the jobs that a claim takes from a lane in which subjects take turns."""

import math
from collections import Counter
from collections.abc import Sequence

from onceper.engine.runtime import Runtime
from onceper.engine.worker.rotation import Rotation
from onceper.model.job import Lane, Part, Row
from onceper.model.limits import Limits
from onceper.store.claims import Claim, Locked
from onceper.store.turns import Group, rank

FRESH_SECONDS = 0.02  # how soon a subject that nobody has announced joins in
SET_ASIDE_A_ROUND = 1000


class Turns:
    def __init__(self, runtime: Runtime, lane: Lane, limits: Limits) -> None:
        self.rotation = Rotation(self._read, FRESH_SECONDS)
        self.blocked_until = math.inf  # when a rate or a `settle` next lets one of the blocked subjects go
        self._runtime = runtime
        self._lane = lane
        self._limits = limits
        self._paused: set[str] = set()
        self._behind: list[str] = []
        self._ranks: dict[str, float] = {}  # how far the claims since the last read have got with each subject
        self._next_at: dict[str, float] = {}  # of the subjects' rates, as read under the lock
        self._empty_claims = 0  # in a row
        self._lap_of_last_job = 0

    def look_ahead(self, wanted: int) -> None:
        if self.rotation.refresh(wanted, self._runtime.clock.monotonic()):
            self._ranks = {}

    def choose(self, claim: Claim, now: float, locked: Locked | None = None) -> Claim:
        """The claim, with its subjects. A name whose subjects have limits must be `locked`."""
        subjects, limit = self.rotation.subjects, self._limits.of_subject
        room = {one: 0 if one in self._paused else claim.limit for one in subjects} if self._paused else None
        if not (locked and limit):
            return claim._replace(shares=self.rotation.share(claim.limit, room), ranks=self._ranks)

        running = locked.running()
        self._next_at = locked.subjects_next_at(subjects) if limit.spacing else {}
        room = {
            one: limit.room(room[one] if room else claim.limit, running[one], self._next_at.get(one, 0), now)
            for one in subjects
        }
        self._block_until([limit.free_from(at, now) for at in self._next_at.values()], now)
        if not self._limits.ordered:
            return claim._replace(shares=self.rotation.share(claim.limit, room), ranks=self._ranks)
        keys = self._next_in_order([one for one in subjects if room[one]], now, locked)
        shares = self.rotation.share(claim.limit, {one: int(one in keys) for one in subjects})
        return claim._replace(shares=shares, keys=[keys[subject] for subject in shares])

    def rates_after(self, rows: Sequence[Row], now: float) -> dict[str | None, float]:
        """The instants to store for the subjects whose jobs these are."""
        limit = self._limits.of_subject
        started = Counter(row.subject or "" for row in rows) if limit.spacing else Counter()
        instants = {one: limit.after(count, self._next_at.get(one, 0), now) for one, count in started.items()}
        self._block_until(list(instants.values()), now)
        return dict(instants.items())

    def got(self, claim: Claim, rows: Sequence[Row]) -> bool:
        """Take note of what a claim came to. Returns whether another might get more at once."""
        rotation, asked = self.rotation, sum((claim.shares or {}).values())
        was_whole, has_set_aside = rotation.is_whole, self._set_aside()
        if len(rows) < asked or has_set_aside:
            rotation.forget()
        elif was_whole:
            self._ranks |= {row.subject or "": rank(row) for row in sorted(rows, key=rank)}
        if rows or has_set_aside:
            self._empty_claims, self._lap_of_last_job = 0, rotation.laps
            return True
        # The name may be paused. Or another worker was quicker, and so it is worth one more try.
        self._empty_claims += bool(asked)
        has_seen_all = (was_whole and not asked) or rotation.laps >= self._lap_of_last_job + 2
        if has_seen_all or self._empty_claims >= 2:
            self._empty_claims, self._lap_of_last_job = 0, rotation.laps
            rotation.forget()
            return False
        return True

    def _read(self, after: str | None, limit: int) -> list[str]:
        found = self._runtime.store.turns.subjects(self._lane, after=after, limit=limit)
        self._paused.update(subject for subject, is_paused in found.items() if is_paused)
        return list(found)

    def _next_in_order(self, subjects: list[str], now: float, locked: Locked) -> dict[str, str]:
        """The key of each subject's next job, if that may start."""
        keys = {}
        for subject, first in self._runtime.store.turns.firsts(self._lane.name, subjects, locked.session).items():
            settled_at = 0 if first.unknown_at is None else first.unknown_at + self._limits.settle
            if first.has_long_to_wait(now):
                self._behind.append(subject)
            elif settled_at > now:
                self._block_until([settled_at], now)
            elif first.lane == str(self._lane):
                keys[subject] = first.key
        return keys

    def _block_until(self, instants: list[float], now: float) -> None:
        self.blocked_until = min([at for at in (self.blocked_until, *instants) if at > now], default=math.inf)

    def _set_aside(self) -> bool:
        """Move the jobs that will not run for long out of the way, so that they cost later claims nothing."""
        blocked, self._paused, self._behind = {Part.PAUSED: self._paused, Part.BEHIND: self._behind}, set(), []
        moved = 0
        for part, subjects in blocked.items():
            groups = [Group("", subject, SET_ASIDE_A_ROUND // len(subjects) + 1) for subject in subjects]
            moved += self._runtime.store.turns.set_aside(self._lane, part, groups)
        return moved > 0
