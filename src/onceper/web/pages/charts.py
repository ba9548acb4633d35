"""Per-minute counts as columns, ready to be drawn."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime

from onceper.ops.door import Ops
from onceper.ops.status import age
from onceper.support.instants import to_datetime
from onceper.web.pages.view import took

COLUMNS = 60
MIN_HEIGHT = 1.5  # in percent, so that a small value can still be seen
SPANS = {"1h": 1, "6h": 6, "24h": 24, "7d": 168}  # the minutes in a column


@dataclass(frozen=True)
class Column:
    at: datetime
    heights: dict[str, float]  # in percent, by series, from the bottom up
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    figure: str
    caption: str
    top: str
    columns: list[Column]


def charts(ops: Ops, span: str) -> list[Chart]:
    width = SPANS[span]
    activity = ops.activity(width, COLUMNS)
    sums = list(activity.values())
    whole = sum(sums, Counter[str]())
    each = f"per {age(width * 60) if width > 1 else 'minute'}"

    def columns(values: list[dict[str, float]], spell: Callable[[float], str]) -> tuple[str, list[Column]]:
        """The label of the axis's top, and a column for each span's series."""
        top = _round_up(max(sum(series.values()) for series in values))
        drawn = [_column(start, series, top, spell) for start, series in zip(activity, values, strict=True)]
        return spell(top), drawn

    top, drawn = columns([{"done": one["done"]} for one in sums], _count)
    throughput = Chart("Throughput", f"{whole['done']:,}", "done", f"{top} {each}", drawn)

    top, drawn = columns([{"failed": one["failed"], "retried": one["retried"]} for one in sums], _count)
    caption = f"failed or in doubt, {whole['retried']:,} retried"
    failures = Chart("Failures", f"{whole['failed']:,}", caption, f"{top} {each}", drawn)

    top, drawn = columns([{"waited": _wait(one)} for one in sums], took)
    waiting = Chart("Waiting time", took(_wait(whole)), "from due to started, on average", top, drawn)
    return [throughput, failures, waiting]


def _column(start: float, series: Mapping[str, float], top: float, spell: Callable[[float], str]) -> Column:
    heights = {name: round(max(MIN_HEIGHT, 100 * value / top), 1) for name, value in series.items() if value}
    text = ", ".join(f"{spell(value)} {name}" for name, value in series.items())
    return Column(to_datetime(start), heights, text)


def _count(value: float) -> str:
    return f"{value:,.0f}"


def _wait(sums: Counter[str]) -> float:
    return sums["waited_ms"] / 1000 / max(1, sums["started"])


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value or 1))
    return max(1, math.ceil(value / unit)) * unit
