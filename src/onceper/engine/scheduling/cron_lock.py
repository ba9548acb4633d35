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
AT_ONCE = 32  # questions that may be unanswered at one time

AskLock = Callable[[str, float, float], bool]  # takes the name, the tick, and a deadline on the monotonic clock


class Firing(NamedTuple):
    timer: Timer
    tick: Tick


Answer = bool | str  # True if the tick is ours, False if it is another replica's, or why nobody can tell


class _Question(NamedTuple):
    firing: Firing
    deadline: float
    answer: Future[bool]

    @property
    def cron(self) -> str:
        return self.firing.timer.name


class LockClient:
    def __init__(self, claim: AskLock, on_answer: Callable[[], None]) -> None:
        self._claim = claim
        self._on_answer = on_answer
        self._unasked: deque[tuple[Firing, float]] = deque()  # each with its deadline
        self._asked: list[_Question] = []

    @property
    def pending(self) -> bool:
        return bool(self._unasked or self._asked)

    def ask(self, firings: list[Firing]) -> None:
        self._unasked.extend((firing, time.monotonic() + LOCK_SECONDS) for firing in firings)

    def answers(self) -> list[tuple[Firing, Answer]]:
        """Collect the answers that are in, and put as many further questions as there is room for."""
        now = time.monotonic()
        # One cron's ticks are answered together, so that they stay in order.
        undecided = {
            question.cron for question in self._asked if not question.answer.done() and now < question.deadline
        }
        found = [(question.firing, _read(question, now)) for question in self._asked if question.cron not in undecided]
        asked = [question for question in self._asked if question.cron in undecided]
        asked.sort(key=lambda question: question.cron)

        room = AT_ONCE - sum(not question.answer.done() for question in asked)
        while self._unasked:
            firing, deadline = self._unasked[0]
            if now >= deadline:
                found.append((firing, _no_answer()))
            elif room > 0:
                asked.append(self._put(firing, deadline))
                room -= 1
            else:
                break
            self._unasked.popleft()
        self._asked = asked
        return found

    def _put(self, firing: Firing, deadline: float) -> _Question:
        answer = in_thread(functools.partial(self._claim, firing.timer.name, firing.tick.at, deadline))
        answer.add_done_callback(lambda _: self._on_answer())
        return _Question(firing, deadline, answer)


def _read(question: _Question, now: float) -> Answer:
    """The answer to a question that has one, or that is past its deadline."""
    if question.answer.done() and not question.answer.exception():
        return question.answer.result()
    error = question.answer.exception() if now < question.deadline else None
    return f"its lock raised {describe(error)}" if error else _no_answer()


def _no_answer() -> str:
    return f"its lock did not answer within {LOCK_SECONDS}s"
