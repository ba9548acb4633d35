"""Turns ticks into rows. Every replica does, with no lock: the keys decide whose insert counts."""

import itertools
import json
import math
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from onceper.engine import enrolment, log
from onceper.engine.cluster.lease import Lease
from onceper.engine.phase import Phase, Stage
from onceper.engine.plan import Plan
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.engine.scheduling.cron_lock import AskLock, Firing, LockClient
from onceper.engine.worker.worker import Worker
from onceper.model import keys, trouble
from onceper.model.job import MISSED, OVERLAP, Follower, Kind, Lane, NewJob
from onceper.model.outcome import Result
from onceper.model.pauses import holds, was_held
from onceper.model.ticks import STILL_RUNNING, ScheduleRow, Tick, Timer, after, having_run, run_by_hand
from onceper.support.functions import Mistakes

LOOK_SECONDS = 0.5  # how soon a step of the clock, or the end of a pause, is noticed


class Skip(NamedTuple):
    timer: Timer
    tick: Tick
    key: str
    why: str


class Scheduler:
    def __init__(
        self, runtime: Runtime, plan: Plan, stage: Stage, worker: Worker, lease: Lease, claim: AskLock | None
    ) -> None:
        self.routine = Routine("scheduler", self._pass)
        self.registered = False
        self.horizon = -math.inf if plan.drains else math.inf  # no timer wakes after this instant
        self._runtime = runtime
        self._stage = stage
        self._app = plan.app
        self._timers = sorted(plan.timers, key=lambda timer: timer.name)  # one order, so that inserts cannot deadlock
        self._code = plan.code
        self._handlers = plan.handlers
        self._worker = worker
        self._lease = lease
        self._lock_client = claim and LockClient(claim, self.routine.wake)
        self._rows: dict[str, ScheduleRow] = {}  # how far this replica has got with each
        self._seen = -math.inf

    @property
    def asking(self) -> bool:
        return bool(self._lock_client and self._lock_client.pending)

    def register_again(self) -> None:
        self.registered = False
        self.routine.wake()

    def fire_until(self, horizon: float) -> None:
        self.horizon = horizon

    def ticks(self) -> list[float]:
        """When each timer next fires."""
        now, rows = self._runtime.clock.time(), dict(self._rows)
        times = []
        for timer in self._timers if rows else ():
            row = rows[timer.name]
            times.append(row.next_at if _wakes(row) > now else timer.moved_to(row, now - timer.offset).next_at)
        return [at for at in times if at is not None]

    def check_zones(self) -> None:
        """Replicas in different zones would each fire a cron that has no zone of its own, at their own hour."""
        if local := [timer for timer in self._timers if timer.schedule.local]:
            store, mistakes = self._runtime.store, Mistakes()
            stored = store.schedules.get([timer.name for timer in local])
            live = {name for name, _ in store.workers.live_names(self._runtime.now())}
            for timer in local:
                if timer.name in live and (row := stored.get(timer.name)) and row.zone != timer.zone:
                    mistakes.about(timer.where).add(
                        f"it has no zone, so it would run in this process's ({timer.zone}) while a live replica runs "
                        f"it in {row.zone}: pass zone= to App, or put CRON_TZ= before the spec"
                    )
            mistakes.raise_any()

    def register(self) -> None:
        now, names = self._runtime.now(), {timer.name for timer in self._timers}
        if names:
            self._rows = enrolment.register(self._runtime, self._app, self._code, names)
        if since := {timer.name: None if timer.name in names else now for timer in self._code.timers}:
            self._runtime.store.names.note_unscheduled(since)
        self._seen, self.registered = now, True

    def tidy(self) -> None:
        """Retire the app's schedules that are gone, and take back the rows that describe a version that is."""
        schedules = self._runtime.store.schedules
        schedules.retire(self._app, self._runtime.now())
        if self._rows and not schedules.unattended(self._app).isdisjoint(self._rows):
            self.registered = False
            self.routine.wake()

    def run_now(self, name: str, schedule_id: str, occasion: str | None, by: str | None) -> "Future[Result] | None":
        """Start a cron outside its schedule. None if it has a run going, or has had one for this occasion."""
        now = self._runtime.now()
        started = self._worker.start([run_by_hand(name, now, schedule_id, occasion, by)], now)
        return started[0] if started else None

    def _pass(self) -> float:
        clock = self._runtime.clock
        if self._stage.phase > Phase.RUNNING:
            # The ticks that the lock is being asked about must still be dealt with.
            try:
                self._admit(clock.time())
            finally:
                if not self.asking:
                    self.routine.stop()
            return LOOK_SECONDS
        if not self.registered or clock.time() < self._seen - 1:
            self.register()
        now = self._seen = clock.time()
        until = min(now, self.horizon)
        if self._lease.good and (due := [timer for timer in self._timers if _wakes(self._rows[timer.name]) <= until]):
            self._fire(due, now)
        self._admit(now)
        soonest = min((at for at in map(_wakes, self._rows.values()) if at > now), default=math.inf)
        return LOOK_SECONDS if clock.virtual else min(LOOK_SECONDS, soonest - clock.time())

    def _fire(self, due: Sequence[Timer], now: float) -> None:
        store = self._runtime.store
        pauses = {(name, activity) for name, activity, *_ in store.names.pauses()}
        if not (due := [timer for timer in due if not _paused(timer, pauses)]):
            return
        stored = store.schedules.get([timer.name for timer in due])
        if len(stored) < len(due):
            self.registered = False
            return
        present = self._runtime.clock.time()
        runs: list[Firing] = []
        missed: list[Skip] = []
        moved: list[ScheduleRow] = []
        for timer in due:
            row = self._progress(timer, stored[timer.name], now, present)
            debt = timer.owed(row, now)
            runs += [Firing(timer, tick) for tick in debt.run]
            past_pauses = store.names.past_pauses() if debt.missed else []
            for tick in debt.missed:
                was_paused = was_held(past_pauses, timer.kind, (timer.name, timer.target), tick.at)
                missed.append(Skip(timer, tick, timer.key(tick), debt.why_missed(tick, was_paused=was_paused)))
            moved.append(timer.moved_to(having_run(row, debt.run), now - timer.offset))
        self._record_missed(missed, now)
        if self._lock_client:
            self._lock_client.ask(runs)
        else:
            self._dispatch(runs, now)
        ran_for = [(row.name, row.ran_for or "") for row in moved if row.ran_for != stored[row.name].ran_for]
        store.schedules.advance(moved, ran_for)
        for timer, row in zip(due, moved, strict=True):
            if stored[row.name].cursor > present and timer.keeps_time_with(stored[row.name]):
                store.schedules.forget_missed_after(row.name, now)
                store.schedules.put([row])
        self._rows |= {row.name: row for row in moved}

    def _progress(self, timer: Timer, stored: ScheduleRow, now: float, present: float) -> ScheduleRow:
        """How far the timer has got, on any replica."""
        own = self._rows[timer.name]
        if not timer.keeps_time_with(stored):  # another version of the code has the row, so we count by ourselves
            return own._replace(ran_for=stored.ran_for)
        if stored.cursor > present:  # a replica wrote it while the clock was ahead, and died before taking it back
            return stored._replace(cursor=max(_wakes(own) - 0.001, now - timer.grace_at(now)) - timer.offset)
        return stored

    def _record_missed(self, missed: Sequence[Skip], now: float) -> None:
        gaps: dict[str, list[float]] = {}
        for skip in self._skip(missed, MISSED, now):
            gaps.setdefault(skip.timer.name, []).append(skip.tick.at)
        for name, ticks in gaps.items():
            log.ticks_missed(name, ticks[0], ticks[-1])

    def _admit(self, now: float) -> None:
        answers = self._lock_client.answers() if self._lock_client else []
        # Neither leaves a row under the tick's own key, which the replica that holds the lock may need.
        for (timer, tick), answer in answers:
            if answer is False:
                log.lock_refused(timer.name, timer.key(tick))
        broken = [Skip(t, tick, f"{t.key(tick)}:lock", why) for (t, tick), why in answers if isinstance(why, str)]
        self._skip(broken, "lock_error", now)
        for skip in broken:
            log.cron_skipped(skip.timer.name, skip.key, skip.why)
        self._dispatch([run for run, answer in answers if answer is True], now)

    def _dispatch(self, runs: list[Firing], now: float) -> None:
        """Run each cron's tick here and now. Fan-outs, and ticks that must wait their turn, are queued."""
        if not runs:
            return
        store = self._runtime.store
        queued = {timer.name for timer, _ in runs if timer.unit} | self._behind(runs, now)
        if waiting := [run for run in runs if run.timer.name in queued]:
            store.jobs.add_now([self._job(run, now) for run in waiting])
            self._runtime.wake(str(Lane(timer.name)) for timer, _ in waiting)
        at_once = [run for run in runs if run.timer.name not in queued]
        # The index would stop an overlap too, but only after waiting for a run's open transaction.
        going = store.jobs.running_crons() if at_once else {}
        started = []
        if free := [run for run in at_once if self._rows[run.timer.name].id not in going]:
            started = self._worker.start([self._job(run, now) for run in free], now)
        if len(started) < len(at_once):
            overlaps = [Skip(timer, tick, timer.key(tick), STILL_RUNNING) for timer, tick in at_once]
            for skip in self._skip(overlaps, OVERLAP, now):
                log.cron_skipped(skip.timer.name, skip.key, skip.why)

    def _behind(self, runs: list[Firing], now: float) -> set[str]:
        """The crons that must run every tick in order, and have more than one to run."""
        if not (thorough := [run for run in runs if run.timer.catch_up == "all"]):
            return set()
        names = [timer.name for timer, _ in thorough]
        waiting = {Lane.parse(lane).name for lane in self._runtime.store.jobs.lanes()}
        overtaken = {t.name for t, tick in thorough if (after(t.schedule, tick.at) or math.inf) + t.offset <= now}
        several = {name for name, following in itertools.pairwise(names) if name == following}
        return waiting.intersection(names) | overtaken | several

    def _skip(self, skips: Sequence[Skip], error_class: str, now: float) -> list[Skip]:
        """Record ticks that did not run, and return those that no other replica had run or recorded."""
        jobs = self._runtime.store.jobs
        occasions = [(self._rows[skip.timer.name].id, skip.tick.occasion) for skip in skips]
        taken = jobs.on_occasions(occasions)
        if not (skips := [skip for skip, occasion in zip(skips, occasions, strict=True) if occasion not in taken]):
            return []
        hooks = self._hooks(skips, now) if error_class == MISSED else []
        added = jobs.add_now([self._record_of(skip, error_class, now) for skip in skips], hooks)
        if hooks:
            self._runtime.wake(str(hook.job.lane) for hook in hooks)
        return [skip for skip in skips if skip.key in added]

    def _hooks(self, missed: Sequence[Skip], now: float) -> list[Follower]:
        """The jobs that tell of each schedule's gap, by the newest tick in it."""
        newest = {skip.timer: skip for skip in missed}
        hooks = []
        for timer, tick, key, _ in newest.values():
            if trouble.is_worth_telling(tick.at, after(timer.firing, tick.at)):
                hooks += trouble.of_new(key, self._handlers[timer.name].policy.trouble_hooks, now)
        return hooks

    def _job(self, firing: Firing, now: float) -> NewJob:
        timer, tick = firing
        return NewJob(
            timer.key(tick),
            Lane(timer.name),
            timer.kind,
            created_at=now,
            run_at=tick.due,
            payload=json.dumps(timer.relist),  # see engine/relisting.py
            tick=tick.at,
            next_tick=after(timer.firing, tick.at),
            period=tick.occasion if tick.zone else None,
            zone=tick.zone,
            schedule_id=self._rows[timer.name].id,
            occasion=tick.occasion,
        )

    def _record_of(self, skip: Skip, error_class: str, now: float) -> NewJob:
        job = self._job(Firing(skip.timer, skip.tick), now)
        if skip.key != job.key:  # the lock failed, and its holder may yet run the tick
            job = job._replace(key=skip.key, occasion=None)
        elif job.kind == Kind.CRON:  # it may still run on that day, if an edit gives it a later hour
            job = job._replace(occasion=keys.instant(skip.tick.at))
        job = job._replace(run_at=skip.tick.at)
        return job.skipped(error_class, skip.why)


def _wakes(row: ScheduleRow) -> float:
    return math.inf if row.next_at is None else row.next_at


def _paused(timer: Timer, pauses: set[tuple[str, str]]) -> bool:
    """A paused tick stays owed, as in any downtime."""
    return any(holds(name, activity, timer.kind, (timer.name, timer.target)) for name, activity in pauses)
