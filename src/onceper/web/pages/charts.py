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

    def chart(
        title: str, figure: str, caption: str, values: list[Mapping[str, float]], spell: Callable[[float], str]
    ) -> Chart:
        top = _round_up(max(sum(value.values()) for value in values))
        columns = [
            Column(
                to_datetime(start),
                {name: round(max(1.5, 100 * part / top), 1) for name, part in value.items() if part},
                ", ".join(f"{spell(part)} {name}" for name, part in value.items()),
            )
            for start, value in zip(activity, values, strict=True)
        ]
        return Chart(title, figure, caption, f"{spell(top)} {each}" if spell is _count else spell(top), columns)

    failures = f"failed or in doubt, {whole['retried']:,} retried"
    return [
        chart("Throughput", f"{whole['done']:,}", "done", [{"done": one["done"]} for one in sums], _count),
        chart(
            "Failures",
            f"{whole['failed']:,}",
            failures,
            [{"failed": one["failed"], "retried": one["retried"]} for one in sums],
            _count,
        ),
        chart(
            "Waiting time",
            took(_wait(whole)),
            "from due to started, on average",
            [{"waited": _wait(one)} for one in sums],
            took,
        ),
    ]


def _count(value: float) -> str:
    return f"{value:,.0f}"


def _wait(sums: Counter[str]) -> float:
    return sums["waited_ms"] / 1000 / max(1, sums["started"])


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value or 1))
    return max(1, math.ceil(value / unit)) * unit
