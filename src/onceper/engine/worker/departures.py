"""Decides, for each request that a handler has built, whether it leaves now or goes back to wait in the database."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from onceper.engine.handler import Handler
from onceper.engine.runtime import Runtime
from onceper.engine.worker.attempt import Attempt, Wish
from onceper.engine.worker.rests import Rests
from onceper.engine.worker.rotation import Rotation
from onceper.engine.worker.windows import QUICK_SECONDS, Window, Windows
from onceper.errors import DatabaseError
from onceper.model import rests
from onceper.model.job import Lane, Part, Row
from onceper.model.outcome import Cause, Parking, Result
from onceper.store.turns import Group, Moved

IN_FLIGHT_A_SLOT = 10
FRESH_SECONDS = 0.25  # how soon the jobs that other workers have set aside are noticed
WARY_SECONDS = 5  # after a new origin has kept slots waiting in vain, no other may for this long
TO_SET_ASIDE = 100  # jobs that are released at once only to be set aside under a rest or a pause


class _Waiting(NamedTuple):
    wish: Wish
    since: float


class _Flight(NamedTuple):
    left_at: float
    is_probe: bool


class Decided(NamedTuple):
    leaving: list[tuple[Attempt, Wish]]
    refused: list[tuple[Wish, Result]]


class Departures:
    """Used by the worker's thread alone."""

    def __init__(
        self, runtime: Runtime, handlers: Mapping[str, Handler], concurrency: int, release_soon: Callable[[], None]
    ) -> None:
        self.rests = Rests(runtime, [name for name in handlers if handlers[name].policy.delivers], release_soon)
        self.waiting: dict[Attempt, _Waiting] = {}
        self.in_flight: dict[Attempt, _Flight] = {}
        self._runtime = runtime
        self._most = IN_FLIGHT_A_SLOT * concurrency
        self._release_soon = release_soon
        self._windows = Windows(concurrency)
        self._wary_until = -math.inf
        self._set_aside: dict[Lane, dict[str, Rotation]] = {}  # by origin
        self._resting: set[str] = set()  # the targets that have turned jobs away since the last read
        self._paused: set[tuple[str, str]] = set()  # names and subjects, as the rotations last read them
        self._read_at = -math.inf

    @property
    def room(self) -> int:
        return max(0, self._most - len(self.in_flight) - len(self.waiting))

    def look_again(self) -> None:
        self._read_at = -math.inf
        self._windows.forget_releases()
        self.rests.look_again()

    def ask(self, attempt: Attempt, wish: Wish) -> None:
        self.waiting[attempt] = _Waiting(wish, self._runtime.clock.monotonic())
        self._came_back(attempt.claimed)
        if attempt.claimed.gives_up_at:  # it was released as a probe, and may now go elsewhere
            self._release_soon()

    def ended(self, attempt: Attempt, result: Result) -> None:
        self.waiting.pop(attempt, None)
        if not attempt.address.destination:  # its handler raised, or had nothing to send
            self._came_back(attempt.claimed)
        if not (flight := self.in_flight.pop(attempt, None)):
            return
        answered = None if result.cause in rests.NOT_TRIED else result.cause not in rests.UNANSWERED
        if answered is not None:
            self.rests.tries.append(rests.Try(attempt.claimed, attempt.address, result, flight.is_probe))
        if origin := attempt.address.origin:
            moment = self._runtime.clock.monotonic()
            self._windows.ended(origin, attempt.claimed.subject or "", answered, moment - flight.left_at, moment)

    def decide(self, now: float) -> Decided:
        """A request that is in neither list waits here a little longer, with its slot."""
        decided = Decided([], [])
        if not (self.waiting or self.rests.tries):
            return decided
        self.rests.refresh([(attempt.row, attempt.address) for attempt in self.waiting], now)
        moment = self._runtime.clock.monotonic()
        self._windows.tidy(moment)
        for attempt, (wish, since) in list(self.waiting.items()):
            row, address, subject = attempt.row, attempt.address, attempt.row.subject or ""
            holding = self.rests.holding(row, address, now)
            refusal = rests.refusal(row, attempt.policy, address, holding, now) if holding else None
            if not refusal and (full := self._windows.full(address.origin, subject)):
                if self._is_worth_waiting(attempt, full, since, moment):
                    continue
                refusal = Result(Cause.UNSTARTED, parking=Parking(Part.BUSY, address.origin, address.origin))
            if refusal:
                decided.refused.append((wish, refusal))
            elif holding and not self._take_probe(attempt, holding, now):
                continue  # the next round finds the rest closed
            else:
                self.in_flight[attempt] = _Flight(moment, bool(holding))
                if address.origin:
                    self._windows.left(address.origin, subject, moment)
                decided.leaving.append((attempt, wish))
            del self.waiting[attempt]
        return decided

    def was_set_aside(self, row: Row) -> None:
        """A job that was refused has been stored."""
        lane, held_by = Lane.parse(row.lane), row.held_by or ""
        if lane.part is Part.RESTING:
            self._resting.add(held_by)
            self._release_soon()
            return
        rotation = self._set_aside.setdefault(lane, {})[held_by] = self._rotation(lane, held_by)
        if rotation.is_whole and (row.subject or "") not in rotation.subjects:
            rotation.forget()

    def release(self, lanes: Collection[Lane]) -> list[Moved]:
        """Release as many of the jobs that wait for busy origins as there is room for, with subjects taking turns."""
        turns, moment = self._runtime.store.turns, self._runtime.clock.monotonic()
        if moment >= self._read_at + FRESH_SECONDS or not self._set_aside.keys() >= {*lanes}:
            self._set_aside = {lane: {one: self._rotation(lane, one) for one in turns.holders(lane)} for lane in lanes}
            self._resting, self._read_at = set(), moment
        released = []
        for lane in lanes:
            for origin, rotation in self._set_aside[lane].items():
                groups = [Group(origin, *share) for share in self._shares(lane.name, origin, rotation, moment).items()]
                moved = turns.release(lane, groups)
                for job in moved:
                    if (lane.name, job.subject) not in self._paused:  # or no request will come of it
                        self._windows.released(origin, job.subject, moment)
                if len(moved) < sum(group.limit for group in groups):
                    rotation.forget()
                released += moved
        return released

    def _came_back(self, row: Row) -> None:
        if row.origin:  # so it may be one that we have released
            self._windows.came_back(row.origin, row.subject or "")

    def _take_probe(self, attempt: Attempt, holding: list[rests.Rest], now: float) -> bool:
        try:
            return self.rests.take_probe(holding, attempt.row, attempt.policy, now)
        except DatabaseError:  # the requests that this round has let go must still be told so
            return False

    def _is_worth_waiting(self, attempt: Attempt, full: Window, since: float, moment: float) -> bool:
        limits = attempt.handler.limits
        if limits.of_name.spacing or limits.of_subject.spacing:  # requests that waited here would leave in a bunch
            return False
        is_quick = moment < min(full.quick_until, since + QUICK_SECONDS)
        if full.is_new and moment < self._wary_until:
            return False
        if full.is_new and not is_quick and since < full.quick_until:
            self._wary_until = moment + WARY_SECONDS
        return is_quick

    def _rotation(self, lane: Lane, origin: str) -> Rotation:
        known = self._set_aside.get(lane, {}).get(origin)
        return known or Rotation(functools.partial(self._subjects, lane, origin), FRESH_SECONDS)

    def _subjects(self, lane: Lane, origin: str, after: str | None, limit: int) -> list[str]:
        found = self._runtime.store.turns.subjects(lane, origin, after, limit)
        self._paused -= {(lane.name, subject) for subject in found}
        self._paused |= {(lane.name, subject) for subject, is_paused in found.items() if is_paused}
        return list(found)

    def _shares(self, name: str, origin: str, rotation: Rotation, moment: float) -> dict[str, int]:
        windows, resting = self._windows, self._resting
        origin_rests = rests.target(rests.ORIGIN, origin) in resting
        wanted = TO_SET_ASIDE if origin_rests else min(windows.room(origin, None, moment), self.room)
        if wanted <= 0:
            return {}
        rotation.refresh(wanted, moment)
        room = {subject: windows.room(origin, subject, moment) for subject in rotation.subjects}
        shares = rotation.share(wanted, None if origin_rests else room)
        return {
            one: TO_SET_ASIDE if (name, one) in self._paused or rests.target(rests.SUBJECT, one) in resting else share
            for one, share in shares.items()
        }
