"""Releases the jobs that a rest, a pause or an earlier job no longer holds.

It goes by what is stored alone, so whatever a worker had in mind when it died, no job stays set aside for good.
"""

import math
from collections.abc import Mapping

from onceper.engine.handler import Handler
from onceper.engine.pace import Pace
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.model.job import HELD, Lane, Part
from onceper.store.turns import Group

LOOK_SECONDS = 1
A_PASS = 2000  # jobs of one lane
GROUPS_A_PASS = 200
PAUSED_TO_SKIP = 50  # subjects that are passed over at once, in looking for a probe


class Releaser:
    def __init__(self, runtime: Runtime, handlers: Mapping[str, Handler]) -> None:
        self.routine = Routine("releaser", self._pass)
        self.released = 0  # so far
        self.next_at = math.inf  # when a rest next opens, or must let a job go
        self._runtime = runtime
        self._handlers = handlers
        self._not_before = -math.inf
        self._offered: dict[tuple[Lane, str], str] = {}  # by target: the subject that was last offered its open probe
        self._pace = Pace(runtime.clock.monotonic)

    def hurry(self) -> None:
        self._not_before = -math.inf
        self.routine.wake()

    def _pass(self) -> float:
        clock = self._runtime.clock
        if (wait := self._not_before - clock.monotonic()) > 0:
            return wait
        with self._pace.timing():
            has_freed = self._release()
        if has_freed:
            return 0
        self._not_before = clock.monotonic() + self._pace.rest
        return LOOK_SECONDS if clock.virtual else min(LOOK_SECONDS, self.next_at - clock.time())

    def _release(self) -> bool:
        """Returns whether there may be more to release at once."""
        clock, store = self._runtime.clock, self._runtime.store
        now, next_at, freed, probing = clock.time(), math.inf, [], []
        for lane in map(Lane.parse, store.jobs.lanes()):
            if lane.part not in HELD or lane.name not in self._handlers:
                continue
            if lane.part is Part.NEXT:
                freed += store.turns.release_next(lane, A_PASS)
                continue
            if lane.part is Part.RESTING:
                freed += store.turns.release_due(lane, now, A_PASS)
                free, probes, opening = self._under_rests(lane, now)
                probing += store.turns.release(lane, probes)
                next_at = min(next_at, store.turns.next_release(lane, now) or math.inf, *opening)
            else:
                free = [Group("", subject, 0) for subject in self._free_subjects(lane, now)]
            free = free[:GROUPS_A_PASS]
            freed += store.turns.release(lane, [group._replace(limit=A_PASS // len(free)) for group in free])
        self.next_at = next_at
        self.released += len(freed) + len(probing)
        self._runtime.wake(job.lane for job in (*freed, *probing))
        return bool(freed)

    def _under_rests(self, lane: Lane, now: float) -> tuple[list[Group], list[Group], list[float]]:
        """The groups whose rest is over, a job for each probe that is due, and when the other rests open."""
        store = self._runtime.store
        free, probes, opening = list[Group](), list[Group](), list[float]()
        offered = {target: self._offered.pop((of, target)) for of, target in list(self._offered) if of == lane}
        targets = store.turns.holders(lane)
        stored = store.rests.get([(lane.name, target) for target in targets])
        for target in targets:
            rest = stored.get((lane.name, target))
            if not rest or not rest.is_on(now):
                free.append(Group(target, None, 0))
            elif rest.opens_at > now:
                opening.append(rest.opens_at)
            elif len(probes) < GROUPS_A_PASS:
                probes.append(self._probe(lane, target, after=offered.get(target, rest.probed)))
        return free, probes, opening

    def _probe(self, lane: Lane, target: str, after: str) -> Group:
        """The job takes the probe itself, once its handler has shown that it still goes there.

        It may never do so, as when it has nothing left to send. So the next offer goes to the next subject.
        """
        turns = self._runtime.store.turns
        following = turns.subjects(lane, target, after, PAUSED_TO_SKIP)
        if len(following) < PAUSED_TO_SKIP and all(following.values()):
            following = turns.subjects(lane, target, None, PAUSED_TO_SKIP)
        unpaused = [subject for subject, is_paused in following.items() if not is_paused]
        subject = self._offered[lane, target] = unpaused[0] if unpaused else next(reversed(following), "")
        return Group(target, subject, 1)

    def _free_subjects(self, lane: Lane, now: float) -> list[str]:
        turns = self._runtime.store.turns
        subjects = turns.subjects(lane)
        if lane.part is Part.PAUSED:
            return [subject for subject, is_paused in subjects.items() if not is_paused]
        if not self._handlers[lane.name].limits.ordered:
            return list(subjects)
        firsts = turns.firsts(lane.name, list(subjects))
        return [subject for subject, first in firsts.items() if not first.has_long_to_wait(now)]
