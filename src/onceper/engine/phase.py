"""Where a replica is in its life. The engine moves it on, and its parts read it."""

from dataclasses import dataclass
from enum import IntEnum, auto


class Phase(IntEnum):
    NEW = auto()
    RUNNING = auto()
    WINDING_DOWN = auto()  # it claims nothing and fires no more ticks, but still runs a tick that it has won
    CUTTING_OFF = auto()  # the wait is over: nothing starts, and the runs have been asked to end
    CLOSED = auto()


@dataclass
class Stage:
    phase: Phase = Phase.NEW

    def advance(self, phase: Phase) -> None:
        self.phase = max(self.phase, phase)
