"""Pausing and resuming. A pause is stored, so every replica obeys it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onceper.engine.repairs import operator
from onceper.errors import InvalidInput
from onceper.jobs import Job
from onceper.ops.handles import known_name
from onceper.registry import Registry
from onceper.store.names import EVERYTHING, PauseRow
from onceper.support.instants import to_datetime


@dataclass(frozen=True)
class Pause:
    name: str | None  # None: everything
    activity: str  # "scheduling" or "working"
    since: datetime
    by: str


def pauses(registry: Registry) -> list[Pause]:
    rows = registry.runtime.store.names.pauses()
    return [Pause(None if p.name == EVERYTHING else p.name, p.activity, to_datetime(p.at), p.by) for p in rows]


def pause(
    registry: Registry, name: "str | Job[Any] | None", scheduling: bool | None, working: bool | None, by: str | None
) -> None:
    runtime = registry.runtime
    target = EVERYTHING if name is None else known_name(registry, name)
    other_names_in_use = runtime.store.workers.known_names().intersection(_other_names(registry, target))
    names = [target, *other_names_in_use]
    now, activities = runtime.now(), _activities(scheduling, working)
    runtime.store.names.pause([PauseRow(one, activity, now, operator(by)) for one in names for activity in activities])


def resume(registry: Registry, name: "str | Job[Any] | None", scheduling: bool | None, working: bool | None) -> None:
    target = EVERYTHING if name is None else known_name(registry, name)
    for one in (*_other_names(registry, target), target):
        registry.runtime.store.names.resume(one, _activities(scheduling, working))
    registry.runtime.wake([""])  # the empty name stands for every lane


def _other_names(registry: Registry, name: str) -> list[str]:
    """In the middle of a deploy that renames something, replicas know it by two names."""
    return [other for one, other in registry.runtime.store.renames.all() if one == name]


def _activities(scheduling: bool | None, working: bool | None) -> list[str]:
    """Those asked for; with none, all that were not ruled out."""
    given = {"scheduling": scheduling, "working": working}
    chosen = [name for name in given if given[name]] or [name for name in given if given[name] is None]
    if not chosen:
        raise InvalidInput("scheduling and working are both false, so there is nothing to do")
    return chosen
