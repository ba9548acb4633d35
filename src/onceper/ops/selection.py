"""The jobs that a repair is about, as they were when someone chose them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onceper.engine import repairs
from onceper.engine.repairs import Repair, Repaired
from onceper.engine.runtime import Runtime
from onceper.errors import Refused
from onceper.model import seen
from onceper.model.job import Kind, Row, State, Version
from onceper.model.transitions import Action
from onceper.store.periods import PeriodRef
from onceper.store.search import Filter

MOST_CHECKED = 2000  # jobs that are read whole before a question, to tell whether the repair applies to them


class Forecast(NamedTuple):
    changed: int
    left: Counter[str]  # by reason
    is_exact: bool  # if not, fewer may change


def _among_many(repair: Repair) -> Repair:
    return replace(repair, action=Action.RETRY_AMONG_MANY) if repair.action is Action.RETRY else repair


@dataclass(frozen=True)
class Selection:
    runtime: Runtime
    repair: Repair
    jobs: list[Version]
    where: Filter | None = None  # None if they were chosen by key
    strict: bool = False  # it is about one job, and raises if that cannot be repaired
    changed: int = 0  # how many were shown and no longer match, or match and were not shown

    @classmethod
    def matching(cls, runtime: Runtime, repair: Repair, where: Filter) -> "Selection":
        return cls(runtime, _among_many(repair), runtime.store.search.versions(where), where)

    @classmethod
    def of_keys(cls, runtime: Runtime, repair: Repair, keys: Sequence[str]) -> "Selection":
        rows = runtime.store.jobs.get(keys, payloads=False)
        return cls(runtime, _among_many(repair), [Version.of(rows[key]) for key in dict.fromkeys(keys) if key in rows])

    @property
    def keys(self) -> list[str]:
        return [job.key for job in self.jobs]

    @property
    def seen(self) -> str:
        return seen.token((job.id, job.revision) for job in self.jobs)

    def as_seen(self, token: str | None) -> "Selection":
        """Only the jobs that were shown with this token, as they were then."""
        if token is None:
            return self
        shown = seen.revisions(token)
        jobs = [job._replace(revision=shown[job.id]) for job in self.jobs if job.id in shown]
        if self.strict and not jobs:
            raise Refused(f"cannot {self.repair.name} {self.jobs[0].key}: {repairs.CHANGED}")
        no_longer_match, were_not_shown = len(shown) - len(jobs), len(self.jobs) - len(jobs)
        return replace(self, jobs=jobs, changed=0 if self.strict else no_longer_match + were_not_shown)

    def forecast(self) -> Forecast:
        """What `apply` would come to."""
        left = repairs.refusals(self.runtime, self.repair, self.jobs[:MOST_CHECKED])
        return Forecast(len(self.jobs) - left.total(), left, len(self.jobs) <= MOST_CHECKED)

    def apply(self, by: str | None = None, progress: Callable[[int], None] = lambda count: None) -> Repaired:
        listings, held = self._stop_listings(by)
        jobs = [job for job in self.jobs if job.key not in listings]
        report = repairs.apply(self.runtime, self.repair, jobs, by=by, progress=progress)
        report.changed += len(self.jobs) - len(jobs)
        if report.left and self.strict:
            raise Refused(f"cannot {self.repair.name} {self.jobs[0].key}: {next(iter(report.left))}")
        report.left += Counter({repairs.CHANGED: self.changed})
        if self.where and listings:
            # Until it was stopped, a listing went on making jobs. They belong to the period that was cancelled too.
            chosen = set(self.keys)
            states = tuple({State.QUEUED, State.RUNNING}.intersection(self.where.states))
            for period in set(listings.values()):
                where = replace(self.where, period=period, states=states, kind=Kind.SUBJECT)
                later = [job for job in self.runtime.store.search.versions(where) if job.key not in chosen]
                more = repairs.apply(self.runtime, self.repair, later, by=by)
                report.changed += more.changed
                report.instead += more.instead
                report.left += Counter({repairs.HELD: more.left[repairs.HELD]})
        if held:
            raise Refused(
                "the jobs are cancelled, but not their listing, which an open transaction holds: cancel again"
            )
        return report

    def _stop_listings(self, by: str | None) -> tuple[dict[str, str], int]:
        """Cancel the listings that would go on making jobs for the filter.

        Returns the period of each by its key, and how many of them an open transaction kept from being cancelled.
        """
        stopped: dict[str, str] = {}
        held = 0
        # One that was just starting may have queued the period's next listing before it was stopped.
        while listings := [(row, job) for row, job in self.listings() if row.key not in stopped]:
            versions = [Version.of(row) for row, _ in listings]
            held += repairs.apply(self.runtime, repairs.CANCEL, versions, by=by).left[repairs.HELD]
            for row, job in listings:
                self.runtime.store.periods.wait_for_writers(PeriodRef(job, row.period or "", tick=row.tick))
            stopped |= {row.key: row.period or "" for row, _ in listings}
        return stopped, held

    def listings(self) -> list[tuple[Row, str]]:
        """The unfinished listings that a cancel of whole periods stops too, each with the name of its job."""
        where, store = self.where, self.runtime.store
        if not where or self.repair is not repairs.CANCEL or State.QUEUED not in where.states:
            return []
        takes_whole_periods = where == Filter(where.name, where.states, where.period)
        if not takes_whole_periods:
            return []
        return [
            (row, fan_out.target)
            for fan_out in store.schedules.fan_outs(None)
            if where.name in (None, fan_out.target)
            for row in store.search.rows(Filter(fan_out.name, (State.QUEUED, State.RUNNING), where.period))
        ]
