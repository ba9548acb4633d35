"""Driving an app from a test."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from onceper.app import App
from onceper.engine.engine import Engine
from onceper.engine.runtime import Runtime
from onceper.errors import Refused
from onceper.schedule import Duration, seconds
from onceper.support.threads import twin
from onceper.testing.clock import Clock, Instant, instant


def run(app: App, name: str) -> None:
    """Run one cron with its dependencies, and raise its error. If no database is named, it uses one in memory."""
    runtime = app.registry.runtime
    with app.registry.using(runtime if runtime.named else Runtime(":memory:", runtime.clock)):
        app.run_cron(name)


def wait(app: App, timeout: Duration = 60) -> None:
    """Wait until the runs in progress have ended and nothing else is due."""
    with _started(app) as engine:
        _wait_until_idle(engine, seconds(timeout))


def run_until(app: App, when: Instant, timeout: Duration = 60) -> None:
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
            _wait_until_idle(engine, seconds(timeout))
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


def _wait_until_idle(engine: Engine, timeout: float) -> None:
    give_up = time.monotonic() + timeout
    while not engine.idle(patient=not engine.runtime.clock.virtual):
        if time.monotonic() > give_up:
            going = ", ".join(attempt.row.key for attempt in engine.worker.runs[:5])
            raise TimeoutError(f"the app is still at work after {timeout:g}s: {going}")
        time.sleep(0.0005)
