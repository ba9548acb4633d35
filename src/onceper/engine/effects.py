"""What a delivery's handler returns is sent from a loop of the engine's own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from onceper.engine.result import Result

if TYPE_CHECKING:
    from onceper.engine.attempt import Attempt


class Sendable:
    """The base of what a delivery's handler may return."""

    __slots__ = ()


class Effect(ABC):
    @abstractmethod
    async def perform(self, attempt: Attempt) -> Result:
        """Have the attempt marked, and only then let anything leave.

        The result says one of four things: nothing was sent, it is done, it was refused, or it is in doubt.
        """


Conclude = Callable[["Attempt", Any], Result | Effect]
