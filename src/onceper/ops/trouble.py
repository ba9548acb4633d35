"""What has gone wrong with a name's jobs, grouped so that a dead endpoint is one line."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from onceper.model.job import Kind, Lane, Part, State, Total
from onceper.model.rests import ORIGIN, SPAN, SUBJECT, Rest, target
from onceper.registry import Registry
from onceper.store import Store
from onceper.store.search import Spread
from onceper.store.turns import Group
from onceper.support.instants import to_datetime

SAMPLE = 10_000  # jobs of one state and class; older ones go to the line that has neither a subject nor an origin
MOST_COUNTED = 10_000  # jobs that wait under one rest


@dataclass(frozen=True)
class Resting:
    since: datetime
    last_answer: str | None  # an error class
    next_probe: datetime
    waiting: int  # the jobs that it has set aside, up to `MOST_COUNTED`


@dataclass
class Trouble:
    """The trouble of one subject or one origin. With neither, that of the jobs that no other line has."""

    name: str
    subject: str | None = None
    origin: str | None = None
    failed: Counter[str] = field(default_factory=Counter)  # these two by error class
    unknown: Counter[str] = field(default_factory=Counter)
    sample: str | None = None  # the key of one of those jobs
    rest: Resting | None = None

    @property
    def ended(self) -> int:
        return self.failed.total() + self.unknown.total()

    def add(self, state: str, error_class: str, jobs: int, sample: str | None) -> None:
        if jobs > 0:
            (self.failed if state == State.FAILED else self.unknown)[error_class] += jobs
            self.sample = self.sample or sample


def troubles(registry: Registry, totals: Sequence[Total], most: int) -> dict[str, list[Trouble]]:
    """By name: up to `most` lines of subjects and origins, worst first, and then one for what is left."""
    store = registry.runtime.store
    ended: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for total in totals:
        # A cron's next run makes good one that failed, but settles no doubt.
        if total.jobs and (total.state == State.UNKNOWN or (total.state == State.FAILED and total.kind != Kind.CRON)):
            ended[total.name][total.state, total.error_class] += total.jobs
    names = sorted({*ended, *(name for name, *_ in store.rests.counts())})
    lanes = _resting_lanes(store) if names else []
    found = {name: _of_name(store, name, ended[name], lanes, most) for name in names}
    return {name: lines for name, lines in found.items() if lines}


def rests(registry: Registry, most: int) -> list[Trouble]:
    """Up to `most` resting subjects and origins of each name, oldest first, without the jobs that have ended."""
    store = registry.runtime.store
    names = sorted({name for name, *_ in store.rests.counts()})
    lanes = _resting_lanes(store) if names else []
    return [line for name in names for line in _rests_of(store, name, lanes, most).values()]


def _resting_lanes(store: Store) -> list[Lane]:
    return [lane for lane in map(Lane.parse, store.jobs.lanes()) if lane.part is Part.RESTING]


def _rests_of(store: Store, name: str, lanes: list[Lane], most: int) -> dict[str, Trouble]:
    own_lanes = [lane for lane in lanes if lane.name == name]
    found = store.rests.holding_work(name, most)
    return {rest.target: _line(name, rest.target, _resting(store, rest, own_lanes)) for rest in found}


def _of_name(store: Store, name: str, ended: Counter[tuple[str, str]], lanes: list[Lane], most: int) -> list[Trouble]:
    lines = _rests_of(store, name, lanes, most)
    resting, others = set(lines), Trouble(name)
    for (state, error_class), count in ended.items():
        spread = store.search.spread(name, state, error_class, SAMPLE)
        wide = widely_hit(spread)
        for some in spread:
            if where := blamed(some, resting, wide):
                lines.setdefault(where, _line(name, where)).add(state, error_class, some.jobs, some.sample)
            else:
                others.add(state, error_class, some.jobs, some.sample)
        others.add(state, error_class, count - sum(some.jobs for some in spread), None)

    worst = sorted(lines.values(), key=lambda line: (line.rest is None, -line.ended))
    shown = [line for line in worst[:most] if line.rest or line.ended >= SPAN]
    for line in worst[len(shown) :]:
        others.failed += line.failed
        others.unknown += line.unknown
        others.sample = others.sample or line.sample
    return [*shown, others] if others.ended else shown


def _line(name: str, where: str, rest: Resting | None = None) -> Trouble:
    scope, _, of = where.partition(":")
    return Trouble(name, subject=of, rest=rest) if scope == SUBJECT else Trouble(name, origin=of, rest=rest)


def _resting(store: Store, rest: Rest, lanes: list[Lane]) -> Resting:
    waiting = sum(store.turns.count(lane, Group(rest.target, None, MOST_COUNTED)) for lane in lanes)
    return Resting(to_datetime(rest.since or 0), rest.error_class, to_datetime(rest.opens_at), waiting)


def widely_hit(spread: Iterable[Spread]) -> set[str]:
    """The origins at which several subjects failed alike, so that the fault is hardly a subject's."""
    subjects = Counter(some.origin for some in spread if some.origin)
    return {origin for origin, count in subjects.items() if count >= SPAN}


def blamed(some: Spread, resting: set[str], wide: set[str]) -> str | None:
    """The subject or origin whose trouble these jobs are, as a rest's target."""
    subject = target(SUBJECT, some.subject) if some.subject else None
    origin = target(ORIGIN, some.origin) if some.origin else None
    if origin in resting or (subject not in resting and some.origin in wide):
        return origin
    return subject or origin
