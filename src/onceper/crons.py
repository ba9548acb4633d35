"""Crons in code, and the lock for replicas that share no database."""

import functools
import hashlib
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, Protocol, TypedDict, runtime_checkable

from onceper.definition import Built, Definition, Setting, check_catch_up, check_options, did_its_work, duration
from onceper.engine.handler import Handler, Step
from onceper.engine.run import Run
from onceper.engine.scheduling.cron_lock import AskLock
from onceper.inject.injected import Injected
from onceper.inject.services import Services
from onceper.model import history, keys
from onceper.model.job import Row
from onceper.model.limits import Limit, Limits
from onceper.model.policy import Policy
from onceper.model.ticks import CatchUp, Timer
from onceper.schedule import Duration, Schedule, parse
from onceper.support.functions import Mistakes
from onceper.support.instants import to_datetime
from onceper.support.threads import EventLoop


class CronOptions(TypedDict, total=False):
    name: str
    catch_up: CatchUp
    grace: Duration
    jitter: Duration | None
    timeout: Duration | None
    keep: Duration


class Cron(Definition):
    def __init__(self, spec: str | Schedule, function: Callable[..., Any], options: CronOptions) -> None:
        super().__init__(function, options.get("name"))
        self.noun = f'cron "{spec}" on'
        self.spec = spec
        self.options = options

    def build(self, setting: Setting, mistakes: Mistakes) -> Built | None:
        options, schedule = self.options, None
        check_options(options, CronOptions.__optional_keys__, mistakes)
        with mistakes.caught():
            schedule = parse(self.spec, setting.zone)
        with mistakes.caught():
            check_catch_up(options.get("catch_up", "none"))
        self.check_not_generator(mistakes)
        work = Step(Injected(self.function, setting.provided, mistakes, [Run]), conclude=did_its_work)
        policy = Policy(
            attempts=1,
            timeout=duration(options.get("timeout"), "timeout", mistakes),
            trouble_hooks=setting.trouble_hooks,
        )
        keep = duration(options.get("keep"), "keep", mistakes)
        grace = duration(options.get("grace"), "grace", mistakes)
        jitter = duration(options.get("jitter"), "jitter", mistakes, zero=True) or 0
        share = int.from_bytes(hashlib.sha256(self.name.encode(errors="replace")).digest()[:4]) / 2**32
        if not schedule:
            return None
        catch_up, offset = options.get("catch_up", "none"), int(jitter * share * 1000) / 1000
        timer = Timer(self.name, schedule, self.function.path, self.where, catch_up, self.name, grace, offset)
        stale = functools.partial(_is_stale, timer) if catch_up == "none" else None
        return Built(
            Handler(
                self.name, policy, work, limits=Limits(Limit(concurrency=1)), keep=keep, is_cron=True, is_stale=stale
            ),
            timer,
        )


def _is_stale(timer: Timer, row: Row) -> bool:
    """Whether a tick has waited in the queue past its grace. A run that a person asked for is never too late."""
    if keys.is_by_hand(row.key) or any("by" in entry for entry in history.entries(row)):
        return False
    return (row.started_at or 0) > row.run_at + timer.grace_at(row.tick or row.run_at)


@runtime_checkable
class CronLock(Protocol):
    """Provide one as a service, and each tick runs only where `claim` returns true. It may be async."""

    def claim(self, name: str, tick: datetime) -> bool | Awaitable[bool]: ...


class MemoryCronLock:
    """For apps that share one process, such as the replicas in a test."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._claimed: dict[tuple[str, float], None] = {}

    def claim(self, name: str, tick: datetime) -> bool:
        with self._lock:
            if (name, tick.timestamp()) in self._claimed:
                return False
            self._claimed[name, tick.timestamp()] = None
            if len(self._claimed) > 100_000:
                self._claimed = dict.fromkeys(list(self._claimed)[50_000:])
            return True


def lock_type(provided: Sequence[Any]) -> Any:
    """The service that is the cron lock: `CronLock` itself, or else a class that declares or ships as one."""
    locks = [
        kind
        for kind in provided
        if isinstance(kind, type) and hasattr(kind, "claim") and callable(kind.claim)
        if CronLock in kind.__mro__ or list(inspect.signature(kind.claim).parameters)[1:] == ["name", "tick"]
    ]
    if CronLock not in locks and len(locks) > 1:
        raise ValueError(f"{locks[0].__name__} and {locks[1].__name__} are both cron locks: provide one as CronLock")
    return CronLock if CronLock in locks else next(iter(locks), None)


def claim_of(kind: Any, services: Services, event_loop: EventLoop) -> AskLock:
    lock = services.get(kind)

    async def wait(answer: Awaitable[bool]) -> bool:
        return await answer

    def ask(name: str, tick: float, deadline: float) -> bool:
        answer = lock.claim(name, to_datetime(tick))
        return bool(
            event_loop.run(wait(answer), deadline - time.monotonic()) if inspect.isawaitable(answer) else answer
        )

    return ask
