"""Damages a parser's samples at random, and goes on from each input that is read as a new kind of value."""

import random
import re
import signal
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from onceper import OnceperError

CPU_SECONDS = 2  # for one input, with all the checks on its value
MAX_MESSAGE_BYTES = 2000

ODD_TEXT = [*"0123456789 ,;:=-+/*#.%@?&[]\\'\"$`~\t\n\r\0\x1b\x85\ufeff\ud800\udcff\u00b2\u0663\u00df\u0130\u2028", ""]
EDGES = ["0001", "0002", "366", "999", "9998", "9999", "10000", "100000", "9" * 20, "9" * 5000]


class Parser(NamedTuple):
    samples: list[str]
    check: Callable[[str], str]  # It reads the text and checks the value, and returns a few words on what that is.
    words: list[str]  # what else its language has


class TooSlow(BaseException):
    """It is no `Exception`, so that the parser cannot catch it."""


@contextmanager
def cpu_limit():
    def give_up(*_):
        raise TooSlow(f"over {CPU_SECONDS} s of CPU time")

    earlier = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)


class Search:
    def __init__(self, parser, seed):
        self.parser = parser
        self.read = self.refused = 0
        self.outcomes = set()
        self.faults = {}  # by kind, the shortest input and its error
        self._chance = random.Random(seed)
        self._kept = list(parser.samples)

    def step(self):
        text = self._chance.choice(self._chance.choice([self.parser.samples, self._kept]))
        for _ in range(self._chance.choice([1, 1, 1, 2, 2, 8])):
            text = self._damaged(text)
        try:
            with cpu_limit():
                outcome = self._outcome(text)
        except (Exception, TooSlow) as error:
            kind = type(error).__name__, _shape(str(error))[:30]
            if kind not in self.faults or len(text) < len(self.faults[kind][0]):
                self.faults[kind] = text, error
            return
        if outcome and outcome not in self.outcomes and len(text) < 2000:
            self._kept.append(text)
            self.outcomes.add(outcome)

    def _outcome(self, text):
        """The kind of value, or None if the text is refused."""
        try:
            outcome = self.parser.check(text)
        except OnceperError as error:
            # The message must be short, and fit to print.
            assert 0 < len(str(error).encode()) < MAX_MESSAGE_BYTES, "the message is empty or too long"
            self.refused += 1
            return None
        self.read += 1
        return _shape(outcome)

    def _damaged(self, text):
        choice, chance = self._chance.choice, self._chance
        start = chance.randint(0, len(text))
        end = start + choice([0, 0, 1, 1, 2, 12])
        match choice(["odd", "odd", "number", "number", "number", "word", "word", "splice", "repeat"]):
            case "odd":
                piece = choice(ODD_TEXT)
            case "number":
                numbers = re.finditer(choice(["[0-9]{1,2}", "[0-9]{1,4}"]), text[:2000])
                start, end = choice([found.span() for found in numbers] or [(start, end)])
                piece = choice([choice(EDGES), str(chance.randint(0, 12)), f"{chance.randint(0, 60):02}"])
            case "word":
                start = end = choice([len(text), *(found.start() for found in re.finditer(r"\W", text[:2000]))])
                piece = choice(self.parser.words)
            case "splice":
                other = choice(self._kept)
                piece = other[chance.randint(0, len(other)) :][: choice([4, 12, 60])]
            case "repeat":  # Long runs of one piece find the patterns that backtrack.
                piece = text[start:end] * choice([2, 2, 50, 400, 20_000])
        return (text[:start] + piece + text[end:])[:1_100_000]


def _shape(words):
    """The words without the input's own text and numbers."""
    return re.sub(r"(?s)['\"`].*['\"`]|[0-9]+", "", words[:MAX_MESSAGE_BYTES])[:120]
