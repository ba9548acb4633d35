"""What a listing of a `local=True` fan-out does: it brings the period's jobs into line with the subjects' own times."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from onceper.engine import relisting, repairs
from onceper.engine.subjects import Filled, Filler, Subjects
from onceper.errors import Retry
from onceper.model import local_times, transitions, trouble
from onceper.model.job import Change, Follower, Lane, NewJob, Part, Row, State
from onceper.model.local_times import When
from onceper.model.policy import Policy
from onceper.store.jobs import NewJobs
from onceper.store.listings import Listing, Standing
from onceper.store.periods import SUBJECT_COLUMNS

BATCH = 2000
A_WRITE = 500  # jobs that one transaction changes
TRIES = 3  # for a job that someone else changes between our read and our write

_TICK: Final = 4  # its place in SUBJECT_COLUMNS


class Overtaken(Exception):
    """A newer listing of the period has ended whole."""


class _Followed(NamedTuple):
    changed: int
    held: list[str]  # the keys of the jobs that every try failed to change


class _Ids:
    """A set of job ids, at about a bit for each. Python's own would take 60 MB for a million."""

    def __init__(self) -> None:
        self._blocks = defaultdict[int, int](int)

    def add(self, id: int) -> bool:
        """Returns whether it is new."""
        block, bit = self._blocks[id >> 10], 1 << (id & 1023)
        self._blocks[id >> 10] = block | bit
        return not block & bit

    def __contains__(self, id: int) -> bool:
        return bool(self._blocks[id >> 10] >> (id & 1023) & 1)


@dataclass(frozen=True, kw_only=True)
class LocalFiller(Filler):
    relist: float
    created_at: float  # of the fan-out
    trouble_hooks: tuple[str, ...] = ()
    _seen: _Ids = field(default_factory=_Ids, init=False)  # the jobs of the subjects listed so far
    _held: list[str] = field(default_factory=list, init=False)  # the keys of the jobs that it could not change

    def fill(self, subjects: Subjects) -> None:
        """Give jobs to those who are owed one, and move or bring back the jobs of the others."""
        self.check_unsealed()
        self._check_newest()
        if self._last_listed is None:  # Nearly all are new, so it is quicker to look only at those that were not.
            owed = self._owed(subjects)
        else:
            subjects = owed = self._owed(self._compare(subjects))
        added = self._insert(owed)
        self._compare({subject: listed for subject, listed in subjects.items() if subject not in added})

    def listed_whole(self) -> None:
        """Withdraw the jobs of the subjects that were not listed."""
        self._check_newest()
        super().listed_whole()
        last = 0
        while found := self.runtime.store.listings.open_jobs(self._listing, last, BATCH):
            gone = {key: None for id, key in found if id not in self._seen}
            self._held.extend(self._follow(gone).held)
            self._check_newest()
            last = found[-1][0]
        if self._held:  # The next listing may come too late for them.
            raise Retry(f"an open transaction holds {self._held[0]}, so it could not be moved or withdrawn")
        states = State.QUEUED, State.FAILED
        relisting.close_earlier(self.runtime, self.fan_out, str(self.period), self.stamp.began_at, states)

    def replayed_whole(self) -> None:
        """A cancel may have stopped the period's listings, and they go on from here."""
        super().replayed_whole()
        if not self.again:
            relisting.plan_next(self.runtime, self.fan_out, self.lane.name, self.period, self.relist, self.listing)

    def _replay_may_close(self, listing: Row) -> bool:
        """One that waits for a retry may still have jobs to move or withdraw."""
        return not (listing.state == State.QUEUED and listing.attempt)

    def add(self, subjects: Subjects, *, repeats: bool = False) -> int:
        return super().add(subjects, repeats=repeats) if self.again else len(self._insert(subjects))

    def replay(
        self, subjects: Subjects, report: Filled, *, preview: bool = False, failed_by: float | None = None
    ) -> None:
        """As for any fan-out, with each job at its subject's time. Withdrawn jobs come back too."""
        self.check_unsealed()
        self._check_not_cancelled()
        originals, resent = self._standings(subjects)
        ended = [own.key for own in originals.values() if own.state in (State.FAILED, State.CANCELLED)]
        rows = self.runtime.store.jobs.get(ended, payloads=False).values()
        waits_for_listing = {row.subject for row in rows if transitions.awaits_a_listing(row)} - resent
        usual: Subjects = {}
        bad: Subjects = {}
        returning: dict[str, When] = {}
        for subject, (payload, when) in subjects.items():
            own = originals.get(subject)
            if own and subject not in waits_for_listing:
                usual[subject] = payload, When(own.zone or when.zone, own.tick)
            elif when.error_class:
                report.left["its zone or schedule is bad"] += 1
                bad[subject] = payload, when
            elif not when.has_job:
                report.left["its schedule has no tick in the period"] += 1
            elif own and not self.again:
                returning[own.key] = when
            else:
                usual[subject] = payload, when
        if not preview and not self.again:
            self.add(bad)
        followed = _Followed(len(returning), []) if preview else self._follow(returning)
        report.retried += followed.changed
        report.left += Counter({repairs.HELD: len(followed.held)})
        super().replay(usual, report, preview=preview, failed_by=failed_by)

    def _compare(self, subjects: Subjects) -> Subjects:
        """Have these subjects' jobs follow their times, and return the subjects that have none."""
        originals, resent = self._standings(subjects)
        differing: dict[str, When] = {}
        for subject, job in originals.items():
            if self._seen.add(job.id):  # of a subject that is listed twice, the first entry counts
                when = subjects[subject][1]
                if _may_differ(job, when) and subject not in resent:
                    differing[job.key] = when
        self._held.extend(self._follow(differing).held)
        return {subject: listed for subject, listed in subjects.items() if subject not in originals}

    @functools.cached_property
    def _last_listed(self) -> float | None:
        """As it was when this listing began to write, so that all its subjects are judged alike."""
        return self.runtime.store.listings.last_whole(self.stamp.fan_out, str(self.period))

    def _check_newest(self) -> None:
        if (self.runtime.store.listings.last_whole(self.stamp.fan_out, str(self.period)) or 0) > self.stamp.began_at:
            raise Overtaken

    def _check_not_cancelled(self) -> None:
        if self.runtime.store.listings.is_cancelled(self._listing):
            raise self._cancelled()

    @property
    def _listing(self) -> Listing:
        return Listing(self.ref, self.stamp, self.listing, is_replay=self.by is not None)

    def _owed(self, subjects: Subjects) -> Subjects:
        period, created_at, last_listed = self.period, self.created_at, self._last_listed
        return {
            subject: listed
            for subject, listed in subjects.items()
            if local_times.is_owed(listed[1], period, created_at, last_listed)
        }

    def _insert(self, subjects: Subjects) -> dict[str, int]:
        """Make the jobs that are missing, and return their ids by subject. A bad zone's job is born failed."""
        blank, added = self._blank(), {}
        if bad := {subject: listed for subject, listed in subjects.items() if listed[1].error_class}:
            subjects = {subject: listed for subject, listed in subjects.items() if subject not in bad}
            jobs, now = self._jobs(bad, blank.failed("", "")), blank.created_at
            hooks = [hook for key, *_ in jobs.rows for hook in trouble.of_new(key, self.trouble_hooks, now)]
            added = self._write(jobs, hooks)
        if subjects:
            added |= self._write(self._jobs(subjects, blank))
        return added

    def _write(self, jobs: NewJobs, followers: Sequence[Follower] = ()) -> dict[str, int]:
        added = self.runtime.store.listings.add(self._listing, jobs, followers)
        if added is None:
            raise self._cancelled()
        for id in added.values():
            self._seen.add(id)
        if added:
            self._wake()
        return added

    def _standings(self, subjects: Subjects) -> tuple[dict[str, Standing], set[str]]:
        """Each subject's own job, and the subjects that have a second send."""
        found = self.runtime.store.listings.standings(self.ref, list(subjects)) if subjects else []
        return {job.subject: job for job in found if not job.again}, {job.subject for job in found if job.again}

    def _follow(self, times: Mapping[str, When | None]) -> _Followed:
        """Have the jobs with these keys go by their subjects' times, or by None for one that is gone."""
        store, keys, changed, held = self.runtime.store, list(times), 0, []
        for start in range(0, len(keys), A_WRITE):
            left = keys[start : start + A_WRITE]
            for _ in range(TRIES):
                rows = store.jobs.get(left, payloads=False).values() if left else ()
                if not (changes := list(self._changes((row, times[row.key]) for row in rows))):
                    break
                written = store.listings.change(self._listing, changes)
                left = [change.row.key for change in changes if change.row.key not in written]
                changed += len(written)
                self._wake()
            else:
                self._check_not_cancelled()
                held += left
        return _Followed(changed, held)

    def _changes(self, jobs: Iterable[tuple[Row, When | None]]) -> Iterable[Change]:
        now, terms = self.runtime.now(), Policy(trouble_hooks=self.trouble_hooks).stored
        for row, when in jobs:
            if new := transitions.relisted(row, when, self.stamp, now):
                # No claim has given the job its terms, which name the hooks to tell.
                yield trouble.change(new._replace(terms=terms), now) if new.state == State.FAILED else Change(new)

    def _wake(self) -> None:
        self.runtime.wake([str(self.lane.beside(Part.LATER)), *(str(Lane(hook)) for hook in self.trouble_hooks)])

    def _blank(self) -> NewJob:
        """Each job has a time of its own, so all wait in the lane of those that are due later."""
        owner = None if self.again else self.stamp.fan_out
        return super()._blank()._replace(run_at=math.inf, listed_by=owner, listed_at=self.stamp.began_at)

    def _jobs(self, subjects: Subjects, like: NewJob) -> NewJobs:
        now, rows = like.created_at, self._rows(subjects, like.again)
        timed = [(*row, now if like.repeats else max(now, row[_TICK] or now)) for row in rows]
        if like.state != State.FAILED:
            return NewJobs.like(like, (*SUBJECT_COLUMNS, "run_at"), timed)
        whens = (subjects[subject][1] for _, subject, *_ in rows)
        failed = [(*row, when.error_class, when.error) for row, when in zip(timed, whens, strict=True)]
        return NewJobs.like(like, (*SUBJECT_COLUMNS, "run_at", "error_class", "error"), failed)


def _may_differ(job: Standing, when: When) -> bool:
    if job.state == State.QUEUED:
        return bool(when.error_class) or job.tick != when.tick or job.zone != when.zone
    return job.state in (State.FAILED, State.CANCELLED)
