"""The jobs that wait for a person, in lines that each have one cause and share no job with another."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from onceper.model.job import Kind, State, Total
from onceper.model.records import JobRecord
from onceper.model.rests import ORIGIN, SPAN, SUBJECT, target
from onceper.ops.trouble import SAMPLE, blamed, widely_hit
from onceper.registry import Registry
from onceper.store import Store
from onceper.store.search import Filter, Spread

MOST_NAMED = 10  # subjects and origins that get a line of their own for one cause
LEAST_SHARE = 0.05  # of a cause's jobs, with which one stands out among more than that


@dataclass(frozen=True)
class Cause:
    name: str
    state: str
    error_class: str
    jobs: int


@dataclass(frozen=True)
class Line:
    """With neither a subject nor an origin, it has the jobs that the cause's other lines do not."""

    cause: Cause
    subject: str | None
    origin: str | None
    jobs: int
    subjects: int  # that those jobs are for
    is_estimate: bool  # only the newest jobs were sorted: a named line may have more, and the last line fewer
    is_whole: bool  # the cause has no other line
    sample_key: str | None
    sample: JobRecord | None = None


def causes(totals: Iterable[Total]) -> list[Cause]:
    """Doubt comes before failure, and many jobs before few. A cron's failed tick is none, since its next one runs."""
    counts = Counter[tuple[str, str, str]]()
    for total in totals:
        if total.state == State.UNKNOWN or (total.state == State.FAILED and total.kind != Kind.CRON):
            counts[total.name, total.state, total.error_class] += total.jobs
    largest_first = [Cause(*group, jobs) for group, jobs in counts.most_common() if jobs > 0]
    return sorted(largest_first, key=lambda cause: cause.state != State.UNKNOWN)


def lines(registry: Registry, of_causes: Sequence[Cause]) -> list[Line]:
    store = registry.runtime.store
    found = [line for cause in of_causes for line in _lines(store, cause)]
    rows = store.jobs.get([line.sample_key for line in found if line.sample_key], payloads=False)
    return [
        replace(line, sample=registry.record(rows[line.sample_key])) if line.sample_key in rows else line
        for line in found
    ]


def only_its_line(store: Store, where: Filter) -> Filter:
    """Narrow the filter of a line, so that it matches no job of the same cause's other lines."""
    if where.origin or not where.name or len(where.states) != 1:
        return where
    spread = store.search.spread(where.name, where.states[0], where.error_class or "", SAMPLE)
    named = [one.partition(":") for one in _named(store, where.name, spread)]
    origins = tuple(of for scope, _, of in named if scope == ORIGIN)
    subjects = () if where.subject else tuple(of for scope, _, of in named if scope == SUBJECT)
    return replace(where, not_origins=origins, not_subjects=subjects)


def _named(store: Store, name: str, spread: list[Spread]) -> list[str]:
    """The subjects and origins that get a line, worst first. Among many, only those that stand out do."""
    resting, wide, counts = store.rests.targets(name), widely_hit(spread), Counter[str]()
    for some in spread:
        if where := blamed(some, resting, wide):
            counts[where] += some.jobs
    worst = sorted(counts, key=lambda where: (-counts[where], where))[:MOST_NAMED]
    least = max(SPAN, LEAST_SHARE * sum(some.jobs for some in spread)) if len(counts) > MOST_NAMED else 0
    return [where for where in worst if counts[where] >= least]


def _lines(store: Store, cause: Cause) -> list[Line]:
    spread = store.search.spread(cause.name, cause.state, cause.error_class, SAMPLE)
    parts: dict[str, list[Spread]] = {where: [] for where in [*_named(store, cause.name, spread), ""]}
    for some in spread:
        # An origin's line has all that went there, so that a filter by origin matches just that line.
        places = target(ORIGIN, some.origin or ""), target(SUBJECT, some.subject or ""), ""
        parts[next(where for where in places if where in parts)].append(some)
    counts = {where: sum(some.jobs for some in part) for where, part in parts.items()}
    counts[""] += max(0, cause.jobs - sum(counts.values()))
    shown = [where for where in parts if counts[where]]
    found = []
    for where in shown:
        scope, _, of = where.partition(":")
        line = Line(
            cause=cause,
            subject=of if scope == SUBJECT else None,
            origin=of if scope == ORIGIN else None,
            jobs=counts[where],
            subjects=len({some.subject for some in parts[where] if some.subject}),
            is_estimate=cause.jobs > SAMPLE and len(shown) > 1,
            is_whole=len(shown) == 1,
            sample_key=max((some.sample for some in parts[where]), default=None),
        )
        found.append(line)
    return found
