"""Per-minute counts as columns, ready to be drawn."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime

from onceper.engine.runtime import Runtime
from onceper.ops.status import age
from onceper.store.minutes import Minute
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


def charts(runtime: Runtime, span: str) -> list[Chart]:
    width = SPANS[span]
    first = (int(runtime.now() // 60) // width - COLUMNS + 1) * width
    sums = [Counter[str]() for _ in range(COLUMNS)]
    for minute in runtime.store.minutes.since(first):
        if (index := (minute.minute - first) // width) < COLUMNS:
            for name, value in zip(Minute._fields[1:], minute[1:], strict=True):
                sums[index][name] += value
    whole, each = sum(sums, Counter[str]()), f"per {age(width * 60) if width > 1 else 'minute'}"

    def chart(
        title: str, figure: str, caption: str, values: list[Mapping[str, float]], spell: Callable[[float], str]
    ) -> Chart:
        top = _round_up(max(sum(value.values()) for value in values))
        columns = [
            Column(
                to_datetime((first + index * width) * 60),
                {name: round(max(1.5, 100 * part / top), 1) for name, part in value.items() if part},
                ", ".join(f"{spell(part)} {name}" for name, part in value.items()),
            )
            for index, value in enumerate(values)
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
