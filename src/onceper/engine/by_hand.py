"""Running a cron outside its schedule, in this process, and waiting for its end."""

import time

from onceper.engine.engine import Engine
from onceper.engine.runtime import Runtime
from onceper.errors import CronRunning, OnceperError
from onceper.model.job import Row
from onceper.model.outcome import Cause, Result

LAPSE_SECONDS = 6  # enough to see that a worker whose lease has expired is really gone
LOOK_SECONDS = 0.05


def run_and_wait(engine: Engine, name: str, occasion: str | None, by: str | None) -> None:
    """Raises the cron's own error, or `CronRunning`. With an `occasion`, it runs only if it has not had that one."""
    give_up = time.monotonic() + LAPSE_SECONDS
    runtime = engine.runtime
    name = engine.plan.stored_names.get(name, name)
    stored = runtime.store.schedules.get([name])
    schedule_id = stored[name].id if name in stored else name
    while not (run := engine.scheduler.run_now(name, schedule_id, occasion, by)):
        now = runtime.now()
        holder = runtime.store.jobs.running_crons().get(schedule_id)
        if not holder and occasion and (earlier := _earlier_run(runtime, schedule_id, occasion)):
            if earlier.error:
                raise OnceperError(f"{name} has had its run with this key, which did not finish: {earlier.error}")
            return
        # A holder whose lease has expired is waited for, since its run is about to be taken back.
        if time.monotonic() > give_up or _is_live(runtime, holder, now):
            raise CronRunning(f"{name} is still running, on worker {holder}")
        time.sleep(LOOK_SECONDS)
    _raise_unless_done(name, run.result())


def _earlier_run(runtime: Runtime, schedule_id: str, occasion: str) -> Row | None:
    jobs = runtime.store.jobs
    key = jobs.on_occasions([(schedule_id, occasion)]).get((schedule_id, occasion))
    return jobs.get([key])[key] if key else None


def _is_live(runtime: Runtime, worker_id: str | None, now: float) -> bool:
    return any(worker.id == worker_id and not worker.expired(now) for worker in runtime.store.workers.all())


def _raise_unless_done(name: str, result: Result) -> None:
    if result.cause is not Cause.OK:
        failure = TimeoutError if result.error_class == "timeout" else OnceperError
        raise result.error or failure(f"{name} did not finish: {result.detail or 'its worker lost its lease'}")
