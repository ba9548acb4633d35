"""Driving an app from a test."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from onceper.app import App
from onceper.engine.effects import Effect, Underway
from onceper.engine.engine import Engine
from onceper.engine.runtime import Runtime
from onceper.errors import JobFailed, Refused
from onceper.jobs import Job
from onceper.model.job import State
from onceper.model.outcome import OK, Result
from onceper.schedule import Duration, seconds
from onceper.support.threads import twin
from onceper.testing.clock import Clock, Instant, instant


def run(app: App, name: str | Job[Any], payload: object = None) -> Any:
    """Run one job or cron once, with its services, and raise its error. It returns what a job's handler returned.

    If no database is named, it uses one in memory.
    """
    registry, runtime = app.registry, app.registry.runtime
    is_job = isinstance(name, Job) or any(isinstance(one, Job) and one.name == name for one in registry.definitions)
    with registry.using(runtime if runtime.named else Runtime(":memory:", runtime.clock)):
        if is_job:
            return _run_job(app, registry.job(name), payload)
        return app.run_cron(str(name))


def wait(app: App, timeout: Duration = 60, *, raise_errors: bool = False) -> None:
    """Wait until the runs in progress have ended and nothing else is due.

    With `raise_errors`, then raise the first error of a handler since the last wait, other than `Retry` and `Snooze`.
    For a job that failed without one, that is `JobFailed`.
    """
    with _started(app) as engine:
        _wait_until_idle(engine, seconds(timeout), raise_errors)


def run_until(app: App, when: Instant, timeout: Duration = 60, *, raise_errors: bool = False) -> None:
    """Move the virtual clock to `when`, stopping at each tick, retry, rule and lease to let the work finish.

    `timeout` is the real time that the work at one instant may take.
    """
    clock, end = app.clock, instant(when)
    if not isinstance(clock, Clock):
        raise Refused("run_until needs a virtual clock: use App(clock=Clock(start)) or sandbox(app)")
    if end < clock.time():
        raise Refused(f"{when} is before the clock's {clock.now()}: to go back, use clock.set")
    with _started(app) as engine:
        while True:
            _wait_until_idle(engine, seconds(timeout), raise_errors)
            if clock.time() >= end:
                return
            clock.move(min(end, engine.next_event()))


arun = twin(run)
await_ = twin(wait)
arun_until = twin(run_until)


@contextmanager
def sandbox(
    app: App, at: Instant | Clock | None = None, services: Mapping[Any, Any] | None = None, database: str = ":memory:"
) -> Iterator[Clock]:
    """Give a real app a fresh database, a virtual clock and fake services, and let it deliver to loopback.

    It yields the clock. The app starts when the test first moves that clock or waits, and stops at the end.
    """
    clock = at if isinstance(at, Clock) else Clock(at)
    app.registry.begin_change()  # it refuses an app that has started, which must not be stopped here
    app.stop()  # closes any real service that was already made
    start_others = clock.before_use  # of the sandboxes that share this clock

    def start() -> None:
        clock.before_use = lambda: None
        start_others()
        if not app.started:
            app.start()

    with app.registry.sandbox(Runtime(database, clock), services or {}):
        clock.before_use = start
        try:
            yield clock
        finally:
            clock.before_use = lambda: None
            app.stop(1)


@contextmanager
def _started(app: App) -> Iterator[Engine]:
    if app.registry.event_loop.is_current():
        raise Refused("this would block the loop that the app runs on: await `await_(app)` or `arun_until(app, when)`")
    must_stop = not app.started and not app.registry.sandboxed  # a sandbox stops its app itself
    app.start()
    assert app.engine
    try:
        yield app.engine
    finally:
        if must_stop:
            app.stop(1)


def _run_job(app: App, job: Job[Any], payload: object) -> Any:
    if app.registry.event_loop.is_current():
        raise Refused("this would block the loop that the app runs on: await `arun(app, job, payload)`")
    text, returned = job.codec.encode(payload), []
    with app.any_engine() as engine:
        handler = engine.worker.handlers[job.name]

        def conclude(attempt: Underway, value: object) -> Result | Effect:
            returned.append(value)
            return handler.work.conclude(attempt, value) if handler.work.conclude else OK

        new = job.queue.single_try(text, job.subject_of(payload, text))
        watched = replace(handler, work=replace(handler.work, conclude=conclude))
        [outcome] = engine.worker.start([new], new.created_at, watched)
        result = outcome.result()
        engine.worker.first_error.take()
    if result.error is not None:
        raise result.error
    if (record := app.jobs.require(new.key)).state != State.DONE:
        raise JobFailed(record)
    return returned[0] if returned else record.result  # An isolated handler's value comes only with `result=True`.


def _wait_until_idle(engine: Engine, timeout: float, raise_errors: bool) -> None:
    give_up, error = time.monotonic() + timeout, None
    while not engine.idle(patient=not engine.runtime.clock.virtual):
        if time.monotonic() > give_up:
            going = ", ".join(attempt.row.key for attempt in engine.worker.runs[:5])
            raise TimeoutError(f"the app is still at work after {timeout:g}s: {going}")
        time.sleep(0.0005)
        error = _first(error, engine.worker.first_error.take())
    error = _first(error, engine.worker.first_error.take())
    if raise_errors and error is not None:
        raise error


def _first(error: BaseException | None, later: BaseException | None) -> BaseException | None:
    return later if error is None else error
