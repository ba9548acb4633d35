"""Which pauses hold a schedule."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from onceper.model.job import Kind

EVERYTHING = "*"  # the name of a pause that holds every name


class PastPause(NamedTuple):
    name: str
    activity: str
    since: float
    until: float


def holds(name: str, activity: str, kind: str, names: Collection[str]) -> bool:
    """Whether the pause of this name and activity holds a cron, fan-out or rule that goes by these names.

    Only a fan-out goes on making jobs while working is paused.
    """
    return name in (EVERYTHING, *names) and (activity == "scheduling" or kind != Kind.FAN_OUT)


def was_held(past: Iterable[PastPause], kind: str, names: Collection[str], at: float) -> bool:
    return any(pause.since <= at <= pause.until and holds(pause.name, pause.activity, kind, names) for pause in past)
