"""How tracing, development records and a framework's clean-up get around each run."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from onceper.engine.result import Result
from onceper.store.rows import Row


@dataclass(slots=True)
class Observed:
    """One run, as middleware sees it."""

    row: Row  # as it was claimed
    result: Result  # final by the time that the middleware's block ends


# Its block is entered and left where the handler runs: on its thread, or in its task. No error passes through it.
Middleware = Callable[[Observed], AbstractContextManager[object]]
