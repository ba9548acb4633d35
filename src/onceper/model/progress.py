"""How far a run says that it has come."""

import json
import math
from numbers import Integral
from typing import Any, NamedTuple

from onceper.errors import InvalidInput
from onceper.support.redact import storable

MAX_NOTE_CHARS = 500


class RunProgress(NamedTuple):
    done: int | float
    total: int | float | None = None
    note: str | None = None

    @classmethod
    def checked(cls, done: object, total: object, note: object) -> "RunProgress":
        """A long note is cut short, since a report must not be what fails the job."""
        if note is not None and not isinstance(note, str):
            raise InvalidInput(f"note must be a str, not {type(note).__name__}")
        whole = None if total is None else _amount(total, "total")
        return cls(_amount(done, "done"), whole, note and note[:MAX_NOTE_CHARS])

    @classmethod
    def restored(cls, text: str) -> "RunProgress":
        return cls(*json.loads(text))

    def stored(self) -> str:
        return json.dumps([self.done, self.total, self.note and storable(self.note)], separators=(",", ":"))


def _amount(value: Any, what: str) -> int | float:
    try:
        if math.isfinite(value) and value >= 0:
            return int(value) if isinstance(value, Integral) else float(value)
    except (TypeError, OverflowError):
        pass
    raise InvalidInput(f"{what} must be a finite number from 0 up, not {value!r:.50}")
