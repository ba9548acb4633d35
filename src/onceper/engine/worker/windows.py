"""How many requests a worker lets each origin have in flight: few at first, and one more for each answer.

Each subject earns its own share of an origin in the same way, so that one customer's hanging requests cannot fill a
host that others use.
"""

import math
from dataclasses import dataclass, field

from onceper.model.rests import SPAN

FIRST_FOR_AN_ORIGIN = 5
FIRST_FOR_A_SUBJECT = 3
QUICK_SECONDS = 0.25  # an origin that answers within this is worth waiting for with a slot
FORGET_SECONDS = 60
RELEASE_SECONDS = 1  # a released job that has not come to us by then has gone to another worker


@dataclass(slots=True)
class Window:
    size: int
    in_flight: int = 0
    used_at: float = -math.inf
    quick_until: float = -math.inf  # it has lately answered quickly, or has only just been tried
    is_new: bool = True  # nothing has come back yet
    released: int = 0  # jobs that were released to fill it, and are on their way
    released_at: float = -math.inf

    def on_their_way(self, moment: float) -> int:
        return self.released if moment < self.released_at + RELEASE_SECONDS else 0


@dataclass(slots=True)
class _Origin:
    window: Window
    subjects: dict[str, Window] = field(default_factory=dict)
    silent: set[str] = field(default_factory=set)  # the subjects that have gone unanswered since its last answer


class Windows:
    """Jobs with no subject count as the subject ""."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._origins: dict[str, _Origin] = {}
        self._tidied_at = -math.inf

    def full(self, origin: str, subject: str) -> Window | None:
        """The window that has no room for this request, if there is one."""
        known = self._origins.get(origin)
        if not known:
            return None
        if (own := known.subjects.get(subject)) and own.in_flight >= own.size:
            return own
        return known.window if known.window.in_flight >= self._size(known) else None

    def room(self, origin: str, subject: str | None, moment: float) -> int:
        """How many jobs are worth releasing for a subject, or with None for the whole origin."""
        known = self._origin(origin)
        if subject is None:
            return self._size(known) - known.window.in_flight - known.window.on_their_way(moment)
        own = known.subjects.get(subject)
        return own.size - own.in_flight - own.on_their_way(moment) if own else _first(subject)

    def released(self, origin: str, subject: str, moment: float) -> None:
        for window in self._both(origin, subject):
            window.released = window.on_their_way(moment) + 1
            window.released_at = window.used_at = moment

    def came_back(self, origin: str, subject: str) -> None:
        for window in self._both(origin, subject):
            window.released = max(0, window.released - 1)

    def forget_releases(self) -> None:
        for known in self._origins.values():
            for window in (known.window, *known.subjects.values()):
                window.released = 0

    def left(self, origin: str, subject: str, moment: float) -> None:
        for window in self._both(origin, subject):
            if not window.in_flight and window.is_new:
                window.quick_until = moment + QUICK_SECONDS
            window.in_flight += 1
            window.used_at = moment

    def ended(self, origin: str, subject: str, answered: bool | None, took: float, moment: float) -> None:
        """`answered` is None if the request was withdrawn or cut off."""
        known = self._origins[origin]
        own = known.subjects[subject]
        was_crowded = own.in_flight >= own.size or own.size > _first(subject)
        # A quick failure ties nothing up, whereas each request to a receiver that hangs is one more in doubt.
        own_fewest = _first(subject) if took < QUICK_SECONDS else 1
        for window, fewest in ((known.window, min(FIRST_FOR_AN_ORIGIN, self._most)), (own, own_fewest)):
            window.in_flight -= 1
            if answered is not None:
                window.size = min(window.size + 1, self._most) if answered else max(window.size // 2, fewest)
                window.quick_until = moment + QUICK_SECONDS if took < QUICK_SECONDS else -math.inf
                window.is_new = False
        if answered:
            known.silent.clear()
            if not (was_crowded or own.in_flight or own.released):  # as most subjects of a fan-out are
                del known.subjects[subject]
        elif answered is not None and len(known.silent) < SPAN:
            known.silent.add(subject)

    def tidy(self, moment: float) -> None:
        if moment < self._tidied_at + FORGET_SECONDS / 4:
            return
        self._tidied_at = moment

        def is_in_use(window: Window) -> bool:
            return window.in_flight > 0 or moment < window.used_at + FORGET_SECONDS

        self._origins = {origin: known for origin, known in self._origins.items() if is_in_use(known.window)}
        for known in self._origins.values():
            known.subjects = {subject: own for subject, own in known.subjects.items() if is_in_use(own)}

    @staticmethod
    def _size(known: _Origin) -> int:
        """An origin that is silent towards several subjects is about to rest, so little more should go to it."""
        return 1 if len(known.silent) >= SPAN else known.window.size

    def _origin(self, origin: str) -> _Origin:
        if origin not in self._origins:
            self._origins[origin] = _Origin(Window(min(FIRST_FOR_AN_ORIGIN, self._most)))
        return self._origins[origin]

    def _both(self, origin: str, subject: str) -> tuple[Window, Window]:
        known = self._origin(origin)
        if subject not in known.subjects:
            known.subjects[subject] = Window(_first(subject))
        return known.window, known.subjects[subject]


def _first(subject: str) -> int:
    return FIRST_FOR_A_SUBJECT if subject else FIRST_FOR_AN_ORIGIN
