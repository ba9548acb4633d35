"""`app.jobs`: read and repair jobs."""

import builtins
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, TypedDict, Unpack

from onceper.engine import repairs, results
from onceper.engine.enqueueing import checked_wait
from onceper.engine.repairs import Repair
from onceper.errors import InvalidInput, NotFound, Refused
from onceper.jobs import Job
from onceper.model import keys
from onceper.model.job import MADE_GOOD, State, Version
from onceper.model.records import JobRecord
from onceper.ops.period_names import PeriodName, label_of
from onceper.ops.selection import Selection
from onceper.registry import Registry
from onceper.schedule import Duration
from onceper.store.periods import PeriodRef
from onceper.store.search import Filter
from onceper.support.redact import storable
from onceper.support.threads import twin


class Where(TypedDict, total=False):
    name: "str | Job[Any] | None"
    state: str | Iterable[str] | None
    period: PeriodName | None
    subject: object
    origin: str | None
    error_class: str | None
    key_prefix: str | None


def check_fields(where: Where) -> None:
    if unknown := where.keys() - Where.__optional_keys__:
        raise TypeError(f"there is no keyword {min(unknown)!r}; the filters are {', '.join(Where.__annotations__)}")


def check_page(limit: int | None, offset: int) -> None:
    if not (0 <= offset < 2**31 and 0 <= (limit or 0) < 2**31):
        raise InvalidInput("limit and offset cannot be negative, or over 2 billion")


def to_filter(registry: Registry, where: Where, states: tuple[State, ...] = tuple(State)) -> Filter:
    check_fields(where)
    name, period, subject = where.get("name"), where.get("period"), where.get("subject")
    if (state := where.get("state")) is not None:
        states = _states(state)
    text = None if subject is None else keys.subject_text(subject)
    error_class, prefix = where.get("error_class"), where.get("key_prefix")
    name = name.name if isinstance(name, Job) else name and storable(name)
    return Filter(
        name=name,
        states=states,
        period=None if period is None else label_of(registry, name, period),
        error_class=error_class and storable(error_class),
        subject=text,
        origin=(origin := where.get("origin")) and storable(origin),
        key_prefix=prefix and storable(prefix),
    )


def _states(given: str | Iterable[str]) -> tuple[State, ...]:
    words = [given] if isinstance(given, str) else given
    try:
        return tuple(State(word.strip().lower()) for word in words)
    except ValueError:
        raise InvalidInput(f"state must be one of {', '.join(State)}, not {given!r}") from None


class Jobs:
    """The repairs take a key or a filter, and return how many jobs they changed.

    By key they raise `NotFound` or `Refused`. By filter they pass over the jobs that they cannot change.
    With `seen`, from a job's record, they apply only if the job is still as that record showed it.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def get(self, key: str) -> JobRecord | None:
        row = self._registry.runtime.store.jobs.get([storable(key)]).get(key)
        return self._registry.record(row) if row else None

    def list(self, *, limit: int | None = None, offset: int = 0, **where: Unpack[Where]) -> builtins.list[JobRecord]:
        """The matching jobs, newest first."""
        check_page(limit, offset)
        rows = self._registry.runtime.store.search.rows(to_filter(self._registry, where), limit, offset)
        return [self._registry.record(row) for row in rows]

    def counts(self, name: "str | Job[Any] | None" = None, *, period: PeriodName | None = None) -> Counter[State]:
        """How many jobs are in each state. A period's totals stay when its jobs are pruned."""
        where = to_filter(self._registry, {"name": name, "period": period})
        counts: Counter[State] = Counter()
        for total in self._registry.runtime.store.search.totals(where.name):
            # A job that a second send has made good is left out, since that send is counted in its place.
            if where.period in (None, total.period) and total.error_class != MADE_GOOD:
                counts[State(total.state)] += total.jobs + total.pruned
        return counts

    def retry(
        self,
        key: str | None = None,
        *,
        fresh_key: bool = False,
        by: str | None = None,
        seen: str | None = None,
        **where: Unpack[Where],
    ) -> int:
        """Give failed, cancelled or expired jobs a fresh set of attempts, or make a waiting one due now, spending none.

        A cancelled job that never started waits for its own time again. A filter brings forward only the waiting jobs
        that have failed before.
        `fresh_key` gives each a new idempotency key, for a receiver that answers the old one with a stored refusal.
        """
        if not isinstance(fresh_key, bool):
            raise InvalidInput(f"fresh_key must be True or False, not {fresh_key!r}")
        return self._repair(repairs.RETRY_WITH_FRESH_KEY if fresh_key else repairs.RETRY, key, by, seen, where)

    def cancel(
        self, key: str | None = None, *, by: str | None = None, seen: str | None = None, **where: Unpack[Where]
    ) -> int:
        """Stop waiting or running jobs, on any replica, or dismiss failed ones."""
        return self._repair(repairs.CANCEL, key, by, seen, where)

    def dismiss(
        self, key: str | None = None, *, by: str | None = None, seen: str | None = None, **where: Unpack[Where]
    ) -> int:
        """Close failed, unknown and missed jobs as cancelled. No retry or replay sends one that was in doubt."""
        return self._repair(repairs.DISMISS, key, by, seen, where)

    def resolve(
        self,
        key: str | None = None,
        *,
        happened: bool,
        by: str | None = None,
        seen: str | None = None,
        **where: Unpack[Where],
    ) -> int:
        """Settle jobs in doubt: done if it happened, queued again if not."""
        if not isinstance(happened, bool):
            raise InvalidInput(f"happened must be True or False, not {happened!r}")
        return self._repair(repairs.HAPPENED if happened else repairs.NOT_HAPPENED, key, by, seen, where)

    def ask(
        self, key: str | None = None, *, by: str | None = None, seen: str | None = None, **where: Unpack[Where]
    ) -> int:
        """Ask the lookup about unknown jobs. Each is done on a yes, and runs again on a no."""
        return self._repair(repairs.ASK, key, by, seen, where)

    def reschedule(
        self,
        key: str,
        *,
        at: datetime | None = None,
        delay: Duration | None = None,
        by: str | None = None,
        seen: str | None = None,
    ) -> int:
        """Move a waiting job to `at`, or to `delay` from now."""
        wait, name = checked_wait(at, delay), key.partition(":")[0]
        if at is None and delay is None:
            raise InvalidInput("reschedule needs at= or delay=")
        if any(one.name == name and one.options.get("ordered") for one in self._registry.definitions):
            raise Refused(f"cannot reschedule {key}: {name} is ordered, so its jobs run as they were enqueued")
        to = at.timestamp() if at else round(self._registry.runtime.now() + wait, 6)
        return self._repair(replace(repairs.RESCHEDULE, to=to), key, by, seen, {})

    def result(self, key: str, timeout: Duration | None = None) -> Any:
        """Wait for the value of a job that has `result=True`. Raises `JobFailed` or `TimeoutError`."""
        return results.result(self._registry, key, timeout)

    async def aresult(self, key: str, timeout: Duration | None = None) -> Any:
        return await results.aresult(self._registry, key, timeout)

    aget = twin(get)
    areschedule = twin(reschedule)
    alist = twin(list)
    acounts = twin(counts)
    aretry = twin(retry)
    acancel = twin(cancel)
    adismiss = twin(dismiss)
    aask = twin(ask)
    aresolve = twin(resolve)

    def require(self, key: str) -> JobRecord:
        """As `get`, but a key that no job has raises `NotFound`, with the reason if it is known."""
        if found := self.get(key):
            return found
        name, _, rest = storable(key).partition(":")
        if self._registry.runtime.store.periods.sealed(PeriodRef(name, rest.rpartition(":")[2])):
            raise NotFound(f"there is no job with the key {key!r}: its period has been pruned")
        raise NotFound(f"there is no job with the key {key!r}{'' if rest else f'; a key looks like NAME:{key}'}")

    def select(self, repair: Repair, key: str | None, where: Where) -> Selection:
        """What a repair would touch, to be shown before it is applied."""
        runtime = self._registry.runtime
        # A None may come from the caller's own query that found nobody.
        if unset := [name for name, value in where.items() if value is None]:
            raise InvalidInput(
                f"{min(unset)} is None, which would make {repair.name} take every job: leave it out to mean that"
            )
        if (key is None) == (not where):
            both = ", and not both" if where else ""
            raise InvalidInput(f"{repair.name} takes a key or a filter, such as a name or a state{both}")
        if key is not None:
            job = self.require(key)
            return Selection(runtime, repair, [Version(job.key, job.id, job.revision)], strict=True)
        if "" in where.values():  # such as a shell variable that was not set
            raise InvalidInput("a filter cannot be empty text")
        return Selection.matching(runtime, repair, to_filter(self._registry, where, repair.states))

    def _repair(self, repair: Repair, key: str | None, by: str | None, seen: str | None, where: Where) -> int:
        check_fields(where)
        return self.select(repair, key, where).as_seen(seen).apply(by).changed
