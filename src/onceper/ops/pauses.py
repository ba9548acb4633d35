"""Pausing and resuming. A pause is stored, so every replica obeys it."""

import shlex
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onceper.engine.repairs import operator
from onceper.errors import InvalidInput
from onceper.jobs import Job
from onceper.model import keys, rests
from onceper.ops.handles import known_name
from onceper.registry import Registry
from onceper.store.names import EVERYTHING, PauseRow
from onceper.store.subject_pauses import SubjectPause
from onceper.support.instants import to_datetime


@dataclass(frozen=True)
class Pause:
    name: str | None  # None: everything
    activity: str  # "scheduling" or "working"
    since: datetime
    by: str
    subject: str | None = None

    @property
    def undone_by(self) -> str:
        whose = ["--subject", self.subject] if self.subject else []
        return shlex.join(["onceper", "resume", *filter(None, [self.name]), *whose])


def pauses(registry: Registry, subject: object = None) -> list[Pause]:
    """The pauses of whole names, and with a subject those of that subject too."""
    store = registry.runtime.store
    of_names = [Pause(_named(p.name), p.activity, to_datetime(p.at), p.by) for p in store.names.pauses()]
    of_subject = store.subject_pauses.of([] if subject is None else [keys.subject_text(subject)])
    return [*of_names, *map(_of_subject, of_subject)]


def newest_subject_pauses(registry: Registry, limit: int) -> list[Pause]:
    return [_of_subject(pause) for pause in registry.runtime.store.subject_pauses.newest(limit)]


def pause(
    registry: Registry,
    name: "str | Job[Any] | None",
    scheduling: bool | None,
    working: bool | None,
    by: str | None,
    subject: object = None,
) -> None:
    runtime = registry.runtime
    target = EVERYTHING if name is None else known_name(registry, name)
    other_names_in_use = runtime.store.workers.known_names().intersection(_other_names(registry, target))
    names = [target, *other_names_in_use]
    now, activities = runtime.now(), _activities(scheduling, working)
    if subject is None:
        runtime.store.names.pause([PauseRow(one, what, now, operator(by)) for one in names for what in activities])
        return
    text = _checked_subject(registry, target, subject, scheduling, working)
    runtime.store.subject_pauses.add([SubjectPause(one, text, now, operator(by)) for one in names])


def resume(
    registry: Registry,
    name: "str | Job[Any] | None",
    scheduling: bool | None,
    working: bool | None,
    subject: object = None,
    origin: str | None = None,
) -> None:
    store, activities = registry.runtime.store, _activities(scheduling, working)
    target = EVERYTHING if name is None else known_name(registry, name)
    text = None if subject is None else _checked_subject(registry, target, subject, scheduling, working)
    resting = rests.targets(text, "" if origin is None else keys.checked(origin.strip().rstrip("/").lower(), "origin"))
    for one in (*_other_names(registry, target), target):
        if text:
            store.subject_pauses.remove(one, text)
        elif not resting:
            store.names.resume(one, activities)
        if "working" in activities:
            store.rests.end(_named(one), resting)
    registry.runtime.wake([""])  # the empty name stands for every lane


def _named(name: str) -> str | None:
    return None if name == EVERYTHING else name


def _of_subject(pause: SubjectPause) -> Pause:
    return Pause(_named(pause.name), "working", to_datetime(pause.at), pause.by, pause.subject)


def _checked_subject(
    registry: Registry, name: str, subject: object, scheduling: bool | None, working: bool | None
) -> str:
    if scheduling or working is False:
        raise InvalidInput("a subject's pause holds its jobs back, and cannot stop them from being scheduled")
    if schedule := registry.runtime.store.schedules.get([name]).get(name):
        hint = f": name its job, {schedule.target}" if schedule.target != name else ""
        raise InvalidInput(f"{name} is a schedule, whose own runs have no subject{hint}")
    return keys.subject_text(subject)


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
