"""Driving an app from a test."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from onceper.app import App
from onceper.engine.engine import Engine
from onceper.engine.runtime import Runtime
from onceper.errors import Refused
from onceper.schedule import Duration, seconds
from onceper.testing.clock import Clock, Instant, instant
from onceper.threads import twin


def run(app: App, name: str) -> None:
    """Run one cron with its dependencies, and raise its error. If no database is named, it uses one in memory."""
    registry, runtime = app.registry, app.registry.runtime
    registry.runtime = runtime if runtime.named else Runtime(":memory:", runtime.clock)
    try:
        app.run_cron(name)
    finally:
        registry.runtime = runtime


def wait(app: App, timeout: Duration = 60) -> None:
    """Wait until the runs in progress have ended and nothing else is due."""
    with _started(app) as engine:
        _rest(engine, seconds(timeout))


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
            _rest(engine, seconds(timeout))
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
    registry, life, clock = app.registry, app.life, at if isinstance(at, Clock) else Clock(at)
    registry.changed()
    life.stop()  # closes any real service that was already made
    before = registry.runtime, registry.ready, registry.sandboxed, life.base
    registry.runtime, registry.sandboxed = Runtime(database, clock), True
    registry.ready = {**registry.ready, **(services or {})}
    life.base = dataclasses.replace(life.base, schedules=True)

    start_others = clock.before_use  # of the sandboxes that share this clock

    def start() -> None:
        clock.before_use = lambda: None
        start_others()
        if not life.engine:
            app.start()

    clock.before_use = start
    try:
        yield clock
    finally:
        clock.before_use = lambda: None
        life.stop(1)
        registry.runtime, registry.ready, registry.sandboxed, life.base = before
        registry.changed()


@contextmanager
def _started(app: App) -> Iterator[Engine]:
    if app.registry.loops.is_current():
        raise Refused("this would block the loop that the app runs on: await `await_(app)` or `arun_until(app, when)`")
    ours = not app.life.engine and not app.registry.sandboxed
    app.start()
    assert app.life.engine
    try:
        yield app.life.engine
    finally:
        if ours:
            app.stop(1)


def _rest(engine: Engine, timeout: float) -> None:
    give_up = time.monotonic() + timeout
    while not engine.idle(patient=not engine.runtime.clock.virtual):
        if time.monotonic() > give_up:
            going = ", ".join(attempt.row.key for attempt in engine.worker.runs[:5])
            raise TimeoutError(f"the app is still at work after {timeout:g}s: {going}")
        time.sleep(0.0005)
