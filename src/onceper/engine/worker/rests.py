"""Keeps the stored rests up to date with this worker's tries, and reads those that its next requests fall under."""

import math
from collections.abc import Callable, Collection, Sequence

from onceper.engine import log
from onceper.engine.runtime import Runtime
from onceper.model import rests
from onceper.model.job import Row
from onceper.model.policy import Policy
from onceper.model.rests import Address, Rest, Try
from onceper.store.rests import Key

FRESH_SECONDS = 0.05  # for how long we believe that a name has no unanswered tries on any replica


def keys_of(row: Row, address: Address) -> list[Key]:
    return [(row.name, target) for target in rests.targets(row.subject, address.origin)]


class Rests:
    """While a name's tries are all answered, this asks the database nothing but whether that is still so."""

    def __init__(self, runtime: Runtime, names: Collection[str], release_soon: Callable[[], None]) -> None:
        self.tries: list[Try] = []  # that are not recorded yet
        self._runtime = runtime
        self._names = names
        self._release_soon = release_soon
        self._troubled: set[str] = set()
        self._read_at = -math.inf
        self._stored: dict[Key, Rest] = {}

    def look_again(self) -> None:
        self._read_at = -math.inf

    def refresh(self, leaving: Sequence[tuple[Row, Address]], now: float) -> None:
        """Record the tries, and read what `holding` needs for these requests."""
        store, moment = self._runtime.store, self._runtime.clock.monotonic()
        if moment >= self._read_at + FRESH_SECONDS:
            self._troubled, self._read_at = store.rests.names(self._names), moment
        for tried in self.tries:
            if tried.result.cause in rests.UNANSWERED or rests.retry_after(tried.result):
                self._troubled.add(tried.row.name)
        tries = [(key, one) for one in self.tries if one.row.name in self._troubled for key in keys_of(*one[:2])]
        asked = {key for row, address in leaving if row.name in self._troubled for key in keys_of(row, address)}
        self._stored = store.rests.get(asked | {key for key, _ in tries})
        self.tries = []  # even if the writing fails, since it may have gone through
        while tries := self._record(tries, now):
            self._stored |= store.rests.get({key for key, _ in tries})

    def holding(self, row: Row, address: Address, now: float) -> list[Rest]:
        found = map(self._stored.get, keys_of(row, address)) if self._stored else ()
        return [rest for rest in found if rest and rest.is_on(now) and rest.covers(address)]

    def take_probe(self, holding: Sequence[Rest], row: Row, policy: Policy, now: float) -> bool:
        """False if another worker was first. Either way, these rests are closed afterwards."""
        taken = [rests.probing(rest, row, policy, now) for rest in holding]
        written = self._runtime.store.rests.write(taken)
        self._stored |= {(rest.name, rest.target): rest._replace(revision=rest.revision + 1) for rest in taken}
        return len(written) == len(taken)

    def _record(self, tries: list[tuple[Key, Try]], now: float) -> list[tuple[Key, Try]]:
        """Returns the tries whose rest another worker had changed meanwhile."""
        after: dict[Key, Rest | None] = {}
        for key, tried in tries:
            before = self._stored.get(key)
            blank = Rest(*key, revision=before.revision if before else 0)
            after[key] = rests.after_try(after.get(key, before) or blank, tried, now)
        changed = {key: rest for key, rest in after.items() if rest != self._stored.get(key)}
        if not changed:
            return []
        over = [key for key, rest in changed.items() if not rest]
        written = self._runtime.store.rests.write([rest for rest in changed.values() if rest], over)
        for key, rest in changed.items():
            before = self._stored.pop(key, None)
            if rest and key in written:
                self._stored[key] = rest._replace(revision=rest.revision + 1)
            self._report(before, rest if key in written else None, is_over=not rest)
        return [(key, tried) for key, tried in tries if changed.get(key) and key not in written]

    def _report(self, before: Rest | None, after: Rest | None, *, is_over: bool) -> None:
        was_resting = before is not None and before.since is not None
        if after and after.since is not None and not was_resting:
            log.rest_began(after)
        elif before and was_resting and is_over:
            log.rest_ended(before)
            self._release_soon()
