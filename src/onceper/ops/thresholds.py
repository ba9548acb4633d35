"""How much of each kind of trouble `status` puts up with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from onceper.errors import InvalidInput
from onceper.schedule import Duration, seconds
from onceper.support.suggest import nearest

_COUNTS = ("failed", "skipped")


@dataclass(frozen=True)
class Thresholds:
    overdue: Duration = "5m"  # how long a due job may wait
    in_doubt: Duration = "15m"  # how long a lookup or a dedupe window may take to settle a doubt
    stuck: Duration = "1h"  # how long a job may keep being retried, or run without a timeout, or a fan-out list
    late: Duration = "1m"  # how late a tick or a rule may be
    no_worker: Duration = 0  # how long a job may wait that no live worker knows
    failed: int = 0  # how many failed jobs a name may have
    skipped: int = 3  # this many skipped ticks in a row are a problem
    failing: Duration = "3m"  # how long all of a name's attempts may fail, or a receiver rest
    # Other values for some names, as in {"hook": {"failed": 100}}.
    names: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        known = [one.name for one in fields(self) if one.name != "names"]
        for name, given in self.names.items():
            for threshold in given.keys() - known:
                raise InvalidInput(f"{name}: there is no threshold {threshold!r}{nearest(threshold, known)}")

    def of(self, name: str) -> "Thresholds":
        return replace(self, **self.names[name]) if name in self.names else self

    def with_overrides(self, overrides: Iterable[str]) -> "Thresholds":
        """Each is written `name:threshold=value`."""
        names = {name: dict(given) for name, given in self.names.items()}
        for text in overrides:
            name, _, rest = text.strip().partition(":")
            threshold, _, value = (word.strip() for word in rest.lower().replace("-", "_", 1).partition("="))
            if not value or (threshold in _COUNTS and not value.isdecimal()):
                raise InvalidInput(
                    f"a name's threshold is written as in hook:failed=100 or hook:overdue=1h, not {text!r}"
                )
            names.setdefault(name, {})[threshold] = int(value) if threshold in _COUNTS else seconds(value, threshold)
        return replace(self, names=names)
