"""Making up for a period: list its subjects here, and queue what is missing or failed."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from onceper import keys
from onceper.engine.run import Cancellation, Run
from onceper.engine.ticks import after
from onceper.errors import InvalidInput, NotFound, Refused
from onceper.fanouts import FanOut, Rejects, Subjects
from onceper.jobs import Job
from onceper.ops import repairs
from onceper.registry import Registry
from onceper.schedule import Period
from onceper.store.rows import Kind, Row, State

MAX_LABEL_BYTES = 100

_WHY = {
    State.DONE: "already done",
    State.QUEUED: "still waiting",
    State.RUNNING: "still running",
    State.UNKNOWN: "in doubt",
    State.CANCELLED: "cancelled",
}


@dataclass(frozen=True)
class Occasion:
    """One fan-out's tick in one period."""

    registry: Registry
    fan_out: FanOut
    period: Period
    tick: float | None

    def run(self, key: str, subject: str | None = None) -> Run:
        """A run that has no row, for calling a user's function outside a worker."""
        blank: dict[str, Any] = dict.fromkeys(Row._fields)
        known: dict[str, Any] = {
            "key": key,
            "version": self.fan_out.job.version,
            "attempt": 1,
            "kind": Kind.SUBJECT,
            "tick": self.tick,
        }
        known |= {"period": str(self.period), "zone": self.period.zone.key, "subject": subject}
        row = Row(**blank | known)
        return Run(row, self.registry.runtime, Cancellation())

    def call(self, name: str, run: Run, first: object) -> Any:
        function = self.registry.build().handlers[name].work.function
        value = function(self.registry.services, {Run: run, Period: self.period}, first)
        return self.registry.loops.run(_awaited(value)) if inspect.isawaitable(value) else value

    def chunks(self, rejects: Rejects) -> Iterator[Subjects]:
        name = self.fan_out.name
        listed = self.call(name, self.run(f"{name}:{self.period}"), self.period)
        return self.fan_out.chunks(listed, self.registry.loops, rejects)


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def occasions(registry: Registry, job: str | Job[Any], label: str | Period) -> list[Occasion]:
    found, fan_outs = [], registry.fan_outs(job)
    for fan_out in fan_outs:
        schedule = registry.build().timers[fan_out.name].schedule
        period = Period.parse(str(label), schedule.zone)
        if period.unit == fan_out.unit:
            tick = after(schedule, period.start.timestamp() - 1e-6)
            found.append(Occasion(registry, fan_out, period, tick if tick and tick < period.end.timestamp() else None))
    if not found:
        example = Period.containing(registry.runtime.clock.now(), fan_outs[0].unit, "UTC")
        raise InvalidInput(
            f"{label} is a {period.unit}, but {fan_outs[0].job.name} goes by {example.unit}, as in {example}"
        )
    return found


@dataclass
class Replayed:
    new: int = 0
    retried: int = 0
    left: Counter[str] = field(default_factory=Counter)  # how many were left alone, by reason
    rejects: Rejects = field(default_factory=Rejects)

    @property
    def queued(self) -> int:
        return self.new + self.retried


def replay(
    registry: Registry,
    job: str | Job[Any],
    period: str | Period,
    subject: object = None,
    *,
    again: str | None = None,
    by: str | None = None,
    preview: bool = False,
    progress: Callable[[int], None] = lambda count: None,
) -> Replayed:
    """With `preview`, count what it would do and write nothing."""
    label = "" if again is None else keys.checked(again, "again", MAX_LABEL_BYTES)
    report, listed = Replayed(), False
    for occasion in _come(registry, occasions(registry, job, period)):
        chunks = occasion.chunks(report.rejects) if subject is None else _one(occasion, keys.subject_text(subject))
        for chunk in chunks:
            listed = True
            _replay_chunk(occasion, chunk, label, repairs.operator(by), preview, report)
            progress(len(chunk))
        if subject is None and not (label or preview or report.rejects.count):
            repairs.apply(registry.runtime, repairs.LISTED, [f"{occasion.fan_out.name}:{occasion.period}"], by=by)
    if subject is not None and not listed:
        raise NotFound(f"{subject!r} has no job for {period}, and the fan-out does not list it")
    return report


def _come(registry: Registry, found: list[Occasion]) -> list[Occasion]:
    """Those whose tick has come, or that ran under an earlier spec."""
    runtime = registry.runtime
    now, ran = runtime.now(), runtime.store.jobs.existing([f"{o.fan_out.name}:{o.period}" for o in found])
    if come := [o for o in found if (o.tick and o.tick <= now) or f"{o.fan_out.name}:{o.period}" in ran]:
        return come
    first = found[0]
    when = f"its tick has not come: it is at {keys.instant(first.tick)}" if first.tick else "it has no tick"
    raise Refused(f"cannot replay {first.period} of {first.fan_out.job.name}: {when}")


def _one(occasion: Occasion, subject: str) -> Iterator[Subjects]:
    job = occasion.fan_out.job
    key = keys.of_subject(job.name, subject, str(occasion.period))
    row = occasion.registry.runtime.store.jobs.get([key]).get(key)
    if row and row.subject and row.version == job.version:
        yield {subject: row.payload}
    elif chunk := next((chunk for chunk in occasion.chunks(Rejects()) if subject in chunk), None):
        yield {subject: chunk[subject]}


def _replay_chunk(occasion: Occasion, chunk: Subjects, again: str, by: str, preview: bool, report: Replayed) -> None:
    runtime, name, period = occasion.registry.runtime, occasion.fan_out.job.name, str(occasion.period)
    store = runtime.store
    if store.jobs.sealed(name, period, again):
        raise occasion.fan_out.pruned(period, again)

    def stored(label: str) -> dict[str, str]:
        subjects = {keys.of_subject(name, subject, period, label): subject for subject in chunk}
        return {subjects[key]: row.state for key, row in store.jobs.get(list(subjects)).items()}

    # A copy that is still on its way makes another one pointless.
    going = (State.QUEUED, State.RUNNING)
    others = {t.again for t in store.search.totals(name) if t.period == period and t.state in going and t.jobs} - {
        again
    }
    states = stored(again)
    for label in others:
        for subject, state in stored(label).items():
            if state in going and states.get(subject, State.FAILED) == State.FAILED:
                states[subject] = state
    report.left.update(_WHY.get(State(state), state) for state in states.values() if state != State.FAILED)
    missing = {subject: payload for subject, payload in chunk.items() if subject not in states}
    failed = [keys.of_subject(name, subject, period, again) for subject in chunk if states.get(subject) == State.FAILED]
    new, retried = len(missing), len(failed)
    if not preview:
        new = len(occasion.fan_out.add(runtime, missing, occasion.period, occasion.tick, again, by)) if missing else 0
        retried = repairs.apply(runtime, repairs.REPLAY, failed, by=by).changed
    report.new += new
    report.retried += retried
    report.left += Counter({"queued by someone else just now": len(missing) - new + len(failed) - retried})
