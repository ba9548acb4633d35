"""Spaces out a look at the database that has become slow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

REST_FOR_EACH_SECOND = 15
LONGEST_REST = 30


class Pace:
    """While someone's transaction stays open, PostgreSQL keeps the index entries of all jobs that have ended since.

    A look that passes over those must then not take up the time that is needed for the work itself.
    """

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._took = [0.0, 0.0, 0.0]

    @contextmanager
    def timing(self) -> Iterator[None]:
        began = self._monotonic()
        yield
        self._took = [*self._took[1:], self._monotonic() - began]

    @property
    def rest(self) -> float:
        """The least time until the next look. One or two slow ones, as in an outage, count for nothing."""
        return min(REST_FOR_EACH_SECOND * min(self._took), LONGEST_REST)
