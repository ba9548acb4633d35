"""How far each period of a fan-out has got."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from onceper.store.rows import Kind, ScheduleRow, State, Total


@dataclass
class Progress:
    """The subjects of one period, or of one deliberate second send. Pruned jobs still count."""

    job: str
    period: str
    again: str | None = None
    listing: State | None = None  # of the job that lists the subjects; None if only a replay did
    counts: Counter[str] = field(default_factory=Counter)
    nothing_to_send: int = 0  # of those that are done
    pruned: int = 0

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def complete(self) -> bool:
        listed = self.listing == State.DONE or (self.listing is None and self.total > 0)
        return listed and self.counts[State.DONE] == self.total


def progress(totals: Iterable[Total], schedules: Iterable[ScheduleRow]) -> dict[str, list[Progress]]:
    """Each job's periods, newest first."""
    targets = {row.name: row.target for row in schedules}
    found: dict[tuple[str, str, str], Progress] = {}
    for total in totals:
        if total.kind not in (Kind.FAN_OUT, Kind.SUBJECT):
            continue
        job = targets.get(total.name, total.name) if total.kind == Kind.FAN_OUT else total.name
        one = found.setdefault((total.period, total.again, job), Progress(job, total.period, total.again or None))
        if total.kind == Kind.SUBJECT:
            one.counts[total.state] += total.jobs + total.pruned
            one.nothing_to_send += (total.jobs + total.pruned) * (total.error_class == "nothing_to_send")
            one.pruned += total.pruned
        elif one.listing in (None, State.DONE):  # a job may have several fan-outs
            one.listing = State(total.state)
    by_job: defaultdict[str, list[Progress]] = defaultdict(list)
    for key in sorted(found, reverse=True):
        by_job[found[key].job].append(found[key])
    return dict(by_job)
