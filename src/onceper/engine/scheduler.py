"""Turns ticks into rows. Every replica does, with no lock: the keys decide whose insert counts."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from onceper import keys
from onceper.engine import history, log
from onceper.engine.gate import Claim, Gate, Tick
from onceper.engine.handler import Handler
from onceper.engine.lease import Lease
from onceper.engine.loop import Loop
from onceper.engine.result import Result
from onceper.engine.runtime import Runtime
from onceper.engine.ticks import Timer, finite, owed
from onceper.engine.worker import Worker
from onceper.functions import Mistakes
from onceper.store.jobs import NewJobs
from onceper.store.rows import EVERYTHING, Kind, Lane, State

LOOK_SECONDS = 0.5  # how soon a step of the clock, or the end of a pause, is noticed
OVERLAP = "the previous run is still running"

Skip = tuple[Timer, float, str, str]  # with its key and the reason


class Scheduler:
    def __init__(
        self,
        runtime: Runtime,
        app: str,
        timers: Sequence[Timer],
        handlers: Mapping[str, Handler],
        worker: Worker,
        lease: Lease,
        claim: Claim | None,
    ) -> None:
        self.loop = Loop("scheduler", self._pass)
        self.registered = False
        self.horizon = math.inf  # no timer wakes after this instant
        self._finishing = False
        self._runtime = runtime
        self._app = app
        self._timers = sorted(timers, key=lambda timer: timer.name)  # one order, so that inserts cannot deadlock
        self._handlers = handlers
        self._worker = worker
        self._lease = lease
        self._gate = claim and Gate(claim, self.loop.wake)
        self._wakes: dict[str, float] = {}
        self._seen = -math.inf

    @property
    def asking(self) -> bool:
        return bool(self._gate and self._gate.pending)

    def finish(self) -> None:
        """Fire no more ticks. The loop ends once those that the lock is being asked about have been dealt with."""
        self._finishing = True
        self.loop.wake()

    def ticks(self) -> list[float]:
        """When each timer next fires."""
        now, wakes = self._runtime.clock.time(), dict(self._wakes)
        times = (wakes[t.name] if wakes[t.name] > now else t.wakes_after(now - t.offset) for t in self._timers if wakes)
        return [at for at in times if at < math.inf]

    def check_zones(self) -> None:
        """Replicas in different zones would each fire a cron that has no zone of its own, at their own hour."""
        if local := [timer for timer in self._timers if timer.schedule.local]:
            store, mistakes = self._runtime.store, Mistakes()
            stored = store.schedules.get([timer.name for timer in local])
            live = {name for name, _ in store.workers.live_names(self._runtime.now())}
            for timer in local:
                ours = timer.registered(None, self._app, 0).zone
                if timer.name in live and (row := stored.get(timer.name)) and row.zone != ours:
                    mistakes.about(timer.where).add(
                        f"it has no zone, so it would run in this process's ({ours}) while a live replica runs it in "
                        f"{row.zone}: pass zone= to App, or put CRON_TZ= before the spec"
                    )
            mistakes.raise_any()

    def register(self) -> None:
        store, now = self._runtime.store, self._runtime.now()
        stored = store.schedules.get([timer.name for timer in self._timers])
        rows = [timer.registered(stored.get(timer.name), self._app, now) for timer in self._timers]
        if changed := [row for row in rows if row != stored.get(row.name)]:
            store.schedules.put(changed)
        for row in stored.values():
            if row.cursor > now:
                store.schedules.forget_missed_after(row.name, now)
        self._wakes = {row.name: math.inf if row.next_at is None else row.next_at for row in rows}
        self._seen, self.registered = now, True

    def run_now(self, timer: Timer, by: str | None) -> "Future[Result] | None":
        """Start a cron outside its schedule. None if it has a run going."""
        now = self._runtime.now()
        noted = by and history.begun(now, what="run_now", by=by)
        started = self._start([(timer, now)], [keys.by_hand(timer.name, now)], now, history=noted)
        return started[0] if started else None

    def _pass(self) -> float:
        clock = self._runtime.clock
        if self._finishing:
            try:
                self._admit(clock.time())
            finally:
                if not self.asking:
                    self.loop.stop()
            return LOOK_SECONDS
        if not self.registered or clock.time() < self._seen - 1:
            self.register()
        now = self._seen = clock.time()
        until = min(now, self.horizon)
        if self._lease.good and (due := [timer for timer in self._timers if self._wakes[timer.name] <= until]):
            self._fire(due, now)
        self._admit(now)
        soonest = min((at for at in self._wakes.values() if at > now), default=math.inf)
        return LOOK_SECONDS if clock.virtual else min(LOOK_SECONDS, soonest - clock.time())

    def _fire(self, due: Sequence[Timer], now: float) -> None:
        store = self._runtime.store
        pauses = {(name, activity) for name, activity, *_ in store.names.pauses()}
        due = [timer for timer in due if not _paused(timer, pauses)]
        stored = store.schedules.get([timer.name for timer in due]) if due else {}
        if len(stored) < len(due):
            self.registered = False
            return
        runs: list[Tick] = []
        missed: list[Skip] = []
        # A replica may have written a cursor while the clock was ahead, and died before it could take it back.
        present = self._runtime.clock.time()
        ahead = {timer.name: timer for timer in due if stored[timer.name].cursor > present}
        for timer in due:
            cursor = stored[timer.name].cursor
            if timer.name in ahead:
                cursor = max(self._wakes[timer.name] - 0.001, now - timer.grace) - timer.offset
            debt = owed(timer.schedule, cursor, now - timer.offset, timer.catch_up, timer.grace)
            runs += [(timer, tick) for tick in debt.run]
            missed += [(timer, tick, timer.key(tick), debt.why_missed(tick)) for tick in debt.missed]
        gaps: dict[str, list[float]] = {}
        for timer, tick, _, _ in self._skip(missed, "missed", now):
            gaps.setdefault(timer.name, []).append(tick)
        for name, ticks in gaps.items():
            log.ticks_missed(name, ticks[0], ticks[-1])
        if self._gate:
            self._gate.ask(runs)
        else:
            self._dispatch(runs, now)
        wakes = {timer.name: timer.wakes_after(now - timer.offset) for timer in due}
        if due:
            store.schedules.advance([(t.name, now - t.offset, finite(wakes[t.name])) for t in due])
        for timer in ahead.values():
            store.schedules.forget_missed_after(timer.name, now)
            row = stored[timer.name]._replace(cursor=now - timer.offset, next_at=finite(wakes[timer.name]))
            store.schedules.put([row])
        self._wakes |= wakes

    def _admit(self, now: float) -> None:
        answers = self._gate.answers() if self._gate else []
        # Neither leaves a row under the tick's own key, which the replica that holds the lock may need.
        for (timer, tick), answer in answers:
            if answer is False:
                log.lock_refused(timer.name, timer.key(tick))
        broken = [(t, tick, f"{t.key(tick)}:lock", why) for (t, tick), why in answers if isinstance(why, str)]
        self._skip(broken, "lock_error", now)
        for timer, _, key, why in broken:
            log.cron_skipped(timer.name, key, why)
        self._dispatch([run for run, answer in answers if answer is True], now)

    def _dispatch(self, runs: list[Tick], now: float) -> None:
        """Run each cron's tick here and now. Fan-outs, and ticks that must wait their turn, are queued."""
        if not runs:
            return
        store = self._runtime.store
        behind: set[str] = set()
        if any(timer.catch_up == "all" for timer, _ in runs):
            behind = {Lane.parse(lane).name for lane in store.jobs.lanes()}
            behind |= {timer.name for timer, tick in runs if timer.wakes_after(tick) <= now}
        waiting = [(t, tick) for t, tick in runs if t.unit or (t.catch_up == "all" and t.name in behind)]
        if waiting:
            store.jobs.add_now(_new(waiting, [timer.key(tick) for timer, tick in waiting], created_at=now))
            self._runtime.wake(str(Lane(timer.name)) for timer, _ in waiting)
        queued = {timer.name for timer, _ in waiting}
        ticks = [(timer, tick, timer.key(tick)) for timer, tick in runs if timer.name not in queued]
        # The index would stop an overlap too, but only after waiting for a run's open transaction.
        going = store.jobs.running_crons() if ticks else {}
        free = [(timer, tick, key) for timer, tick, key in ticks if timer.name not in going]
        started = self._start([(timer, tick) for timer, tick, _ in free], [key for *_, key in free], now)
        if len(started) < len(ticks):
            taken = store.jobs.existing([key for *_, key in ticks])
            overlaps = [(timer, tick, key, OVERLAP) for timer, tick, key in ticks if key not in taken]
            for timer, _, key, why in self._skip(overlaps, "overlap", now):
                log.cron_skipped(timer.name, key, why)

    def _start(
        self, ticks: Sequence[Tick], their_keys: Sequence[str], now: float, **shared: Any
    ) -> list["Future[Result]"]:
        if not ticks:
            return []
        policies = [self._handlers[timer.name].policy for timer, _ in ticks]
        extra: dict[str, list[Any]] = {
            "terms": [p.terms for p in policies],
            "deadline": [p.timeout and now + p.timeout for p in policies],
        }
        return self._worker.start(_new(ticks, their_keys, extra, created_at=now, run_at=now, **shared), now)

    def _skip(self, skips: Sequence[Skip], error_class: str, now: float) -> list[Skip]:
        """Record ticks that did not run, and return those that no other replica had recorded."""
        if not skips:
            return []
        ticks, their_keys = [skip[:2] for skip in skips], [skip[2] for skip in skips]
        shared = {"state": State.SKIPPED, "error_class": error_class, "created_at": now, "finished_at": now}
        added = self._runtime.store.jobs.add_now(_new(ticks, their_keys, {"error": [s[3] for s in skips]}, **shared))
        return [skip for skip in skips if skip[2] in added]


def _paused(timer: Timer, pauses: set[tuple[str, str]]) -> bool:
    """A cron runs as it is scheduled, so either pause holds it. A paused tick stays owed, as in any downtime."""
    activities = ["scheduling", "working"] if timer.kind == Kind.CRON else ["scheduling"]
    return any((name, activity) in pauses for name in (EVERYTHING, timer.name, timer.target) for activity in activities)


def _new(
    ticks: Sequence[Tick], their_keys: Sequence[str], extra: Mapping[str, list[Any]] = {}, **shared: Any
) -> NewJobs:
    periods = [timer.period(tick) for timer, tick in ticks]
    columns: dict[str, Sequence[Any]] = {
        "key": their_keys,
        "name": [timer.name for timer, _ in ticks],
        "kind": [timer.kind for timer, _ in ticks],
        "lane": [str(Lane(timer.name)) for timer, _ in ticks],
        "tick": [tick for _, tick in ticks],
        "run_at": [tick for _, tick in ticks],
        "period": [period and str(period) for period in periods],
        "zone": [period and period.zone.key for period in periods],
        **extra,
    }
    columns = {name: values for name, values in columns.items() if name not in shared}
    return NewJobs(shared, tuple(columns), list(zip(*columns.values(), strict=True)))
