"""Crons in code, and the lock for replicas that share no database."""

import functools
import hashlib
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import Any, Protocol, TypedDict, runtime_checkable

from onceper.definition import CRON, Built, Definition, Setting
from onceper.engine.handler import Handler, Step
from onceper.engine.run import Run
from onceper.engine.scheduling.cron_lock import AskLock
from onceper.inject.injected import Injected
from onceper.model import history, keys
from onceper.model.job import Row
from onceper.model.limits import Limit, Limits
from onceper.model.policy import Policy
from onceper.model.ticks import CatchUp, Timer
from onceper.schedule import Duration, Schedule, parse
from onceper.support.functions import Mistakes
from onceper.support.instants import to_datetime
from onceper.support.threads import EventLoop

_CLAIMS_REMEMBERED = 100_000  # by a MemoryCronLock


class CronOptions(TypedDict, total=False):
    name: str
    catch_up: CatchUp
    grace: Duration
    jitter: Duration | None
    timeout: Duration | None
    result: bool
    isolate: bool
    keep: Duration


class Cron(Definition):
    kind = CRON

    def __init__(self, spec: str | Schedule, function: Callable[..., Any], options: CronOptions) -> None:
        super().__init__(function, options)
        self.noun = f'cron "{spec}" on'
        self.spec = spec

    def build(self, setting: Setting, mistakes: Mistakes) -> Built | None:
        options, schedule = self.checked_options(mistakes), None
        with mistakes.caught():
            schedule = parse(self.spec, setting.zone)
        self.check_not_generator(mistakes)
        function = Injected(self.function, setting.provided, mistakes, [Run])
        offset = self._offset(options.get("jitter") or 0)
        if not schedule:
            return None
        catch_up, grace = options.get("catch_up", "none"), options.get("grace")
        timer = Timer(self.name, schedule, self.function.path, self.where, catch_up, self.name, grace, offset)
        handler = Handler(
            self.name,
            Policy(attempts=1, timeout=options.get("timeout"), trouble_hooks=setting.trouble_hooks),
            Step(function, conclude=self.conclusion_of_return()),
            limits=Limits(Limit(concurrency=1)),
            keep=options.get("keep"),
            keeps_result=options.get("result", False),
            isolate=options.get("isolate", False),
            is_cron=True,
            is_stale=functools.partial(_is_stale, timer) if catch_up == "none" else None,
        )
        return Built(handler, timer)

    def _offset(self, jitter: float) -> float:
        """How long after each tick it runs. That comes from the name, so that all replicas agree on it."""
        digest = hashlib.sha256(self.name.encode(errors="replace")).digest()
        share = int.from_bytes(digest[:4]) / 2**32
        return int(jitter * share * 1000) / 1000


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
            claim = name, tick.timestamp()
            if claim in self._claimed:
                return False
            self._claimed[claim] = None
            if len(self._claimed) > _CLAIMS_REMEMBERED:
                newer_half = list(self._claimed)[_CLAIMS_REMEMBERED // 2 :]
                self._claimed = dict.fromkeys(newer_half)
            return True


def lock_type(provided: Iterable[Any]) -> Any:
    """The type of the service that is the cron lock, if there is one. `CronLock` itself wins over the others."""
    locks = [kind for kind in provided if _is_lock(kind)]
    if CronLock in locks:
        return CronLock
    if len(locks) > 1:
        raise ValueError(f"{locks[0].__name__} and {locks[1].__name__} are both cron locks: provide one as CronLock")
    return locks[0] if locks else None


def _is_lock(kind: Any) -> bool:
    """Any service may have a method named `claim`, so a lock must inherit from `CronLock` or share its parameters."""
    claim = getattr(kind, "claim", None) if isinstance(kind, type) else None
    if not callable(claim):
        return False
    return CronLock in kind.__mro__ or list(inspect.signature(claim).parameters)[1:] == ["name", "tick"]


def asking(lock: CronLock, event_loop: EventLoop) -> AskLock:
    """The function with which the scheduler asks a lock, plain or async."""

    async def wait(answer: Awaitable[bool]) -> bool:
        return await answer

    def ask(name: str, tick: float, deadline: float) -> bool:
        answer = lock.claim(name, to_datetime(tick))
        if inspect.isawaitable(answer):
            return bool(event_loop.run(wait(answer), deadline - time.monotonic()))
        return bool(answer)

    return ask
