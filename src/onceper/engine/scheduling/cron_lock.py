"""Asks a cron lock about ticks, on threads, so that one slow answer holds up no other cron."""

import functools
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from onceper.model.ticks import Tick, Timer
from onceper.support.redact import describe
from onceper.support.threads import in_thread

LOCK_SECONDS = 5
AT_ONCE = 32

AskLock = Callable[[str, float, float], bool]  # takes the name, the tick, and a deadline on the monotonic clock


class Firing(NamedTuple):
    timer: Timer
    tick: Tick


class _Question(NamedTuple):
    tick: Firing
    deadline: float
    answer: Future[bool]


class LockClient:
    def __init__(self, claim: AskLock, answered: Callable[[], None]) -> None:
        self._claim = claim
        self._answered = answered
        self._unasked: deque[tuple[Firing, float]] = deque()
        self._asked: list[_Question] = []

    @property
    def pending(self) -> bool:
        return bool(self._unasked or self._asked)

    def ask(self, ticks: list[Firing]) -> None:
        self._unasked.extend((tick, time.monotonic() + LOCK_SECONDS) for tick in ticks)

    def answers(self) -> list[tuple[Firing, bool | str]]:
        """Those that are in: True if the tick is ours, False if it is another replica's, or why nobody can tell."""
        now, silent = time.monotonic(), f"its lock did not answer within {LOCK_SECONDS}s"
        found: list[tuple[Firing, bool | str]] = []
        waiting: dict[str, list[_Question]] = {}
        for question in self._asked:
            if not question.answer.done() and now < question.deadline:
                waiting[question.tick.timer.name] = []
        for question in self._asked:
            tick, deadline, answer = question
            if tick.timer.name in waiting:  # one cron's ticks are answered together, and so stay in order
                waiting[tick.timer.name].append(question)
            elif answer.done() and not answer.exception():
                found.append((tick, answer.result()))
            else:
                error = answer.exception() if now < deadline else None
                found.append((tick, f"its lock raised {describe(error)}" if error else silent))
        asked = [question for questions in waiting.values() for question in questions]
        room = AT_ONCE - sum(not question.answer.done() for question in asked)
        while self._unasked and (room > 0 or now >= self._unasked[0][1]):
            tick, deadline = self._unasked.popleft()
            if now >= deadline:
                found.append((tick, silent))
                continue
            answer, room = in_thread(functools.partial(self._claim, tick.timer.name, tick.tick.at, deadline)), room - 1
            answer.add_done_callback(lambda _: self._answered())
            asked.append(_Question(tick, deadline, answer))
        self._asked = asked
        return found
