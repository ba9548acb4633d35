"""Pausing and resuming. A pause is stored, so every replica obeys it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onceper.engine.repairs import operator
from onceper.errors import InvalidInput
from onceper.jobs import Job
from onceper.model import keys, rests
from onceper.model.pauses import EVERYTHING
from onceper.ops.handles import known_name
from onceper.ops.words import plural
from onceper.registry import Registry
from onceper.store.names import PauseRow
from onceper.store.subject_pauses import SubjectPause
from onceper.support.instants import to_datetime
from onceper.support.redact import storable

NAMED = 3  # pauses that one sentence names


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


def newest_subject_pauses(registry: Registry, limit: int, name: str | None = None) -> list[Pause]:
    """With a name, those that hold jobs of that name."""
    return [_of_subject(pause) for pause in registry.runtime.store.subject_pauses.newest(limit, name)]


def pause(
    registry: Registry,
    name: "str | Job[Any] | None",
    scheduling: bool | None,
    working: bool | None,
    by: str | None,
    subject: object = None,
) -> str:
    """Returns what changed, in words."""
    runtime = registry.runtime
    target = EVERYTHING if name is None else known_name(registry, name)
    other_names_in_use = runtime.store.workers.known_names().intersection(_other_names(registry, target))
    names = [target, *other_names_in_use]
    now, activities = runtime.now(), _activities(scheduling, working)
    text = None if subject is None else _checked_subject(registry, target, subject, scheduling, working)
    before = _paused(registry, target, text)
    if text:
        runtime.store.subject_pauses.add([SubjectPause(one, text, now, operator(by)) for one in names])
    else:
        runtime.store.names.pause([PauseRow(one, what, now, operator(by)) for one in names for what in activities])
    what = _in_words(_named(target), activities, text)
    if _paused(registry, target, text) == before:
        return f"Nothing changed: {what} was paused already."
    return f"Paused {what}."


def resume(
    registry: Registry,
    name: "str | Job[Any] | None",
    scheduling: bool | None,
    working: bool | None,
    subject: object = None,
    origin: str | None = None,
) -> str:
    """Returns what changed, and which pauses still hold some of it, in words."""
    store, activities = registry.runtime.store, _activities(scheduling, working)
    target = EVERYTHING if name is None else known_name(registry, name)
    text = None if subject is None else _checked_subject(registry, target, subject, scheduling, working)
    resting = rests.targets(text, "" if origin is None else keys.checked(origin.strip().rstrip("/").lower(), "origin"))
    before, rests_ended = _paused(registry, target, text), 0
    for one in (*_other_names(registry, target), target):
        if text:
            store.subject_pauses.remove(one, text)
        elif not resting:
            store.names.resume(one, activities, registry.runtime.now())
        if "working" in activities:
            rests_ended += store.rests.end(_named(one), resting)
    registry.runtime.wake([""])  # the empty name stands for every lane

    resumed = sorted(before - _paused(registry, target, text))
    sentences = [f"Resumed {_in_words(_named(target), resumed, text)}."] if resumed else []
    if rests_ended:
        sentences.append(f"Ended {plural(rests_ended, 'rest')}.")
    return " ".join([*(sentences or ["Nothing changed."]), *_still_paused(registry, _named(target), text)])


def end_rest(registry: Registry, name: str, subject: str | None, origin: str | None) -> str:
    """Unlike `resume`, it leaves the subject's pause alone."""
    if not (targets := rests.targets(subject and storable(subject), storable(origin or ""))):
        raise InvalidInput("a rest is that of a subject or of an origin")
    if not registry.runtime.store.rests.end(storable(name), targets):
        return f"Nothing changed: {subject or origin} is not resting."
    registry.runtime.wake([""])
    return " ".join([f"Ended the rest of {subject or origin} for {name}.", *_still_paused(registry, name, subject)])


def _paused(registry: Registry, target: str, subject: str | None) -> set[str]:
    """The activities that are paused for just this name and subject."""
    return {one.activity for one in pauses(registry, subject) if (one.name, one.subject) == (_named(target), subject)}


def _still_paused(registry: Registry, name: str | None, subject: str | None) -> list[str]:
    """A sentence on the pauses that hold some of this name's and subject's work, if there are any."""
    found = pauses(registry, subject)
    if not subject:
        found += newest_subject_pauses(registry, NAMED + 1, name)
    held: dict[tuple[str | None, str | None], list[str]] = {}
    for one in found:
        if name is None or one.name in (None, name):
            held.setdefault((one.name, one.subject), []).append(one.activity)
    words = [_in_words(its_name, activities, whose) for (its_name, whose), activities in held.items()]
    return [f"Still paused: {', '.join(words[:NAMED])}{' and more' * (len(words) > NAMED)}."] if words else []


def _in_words(name: str | None, activities: Sequence[str], subject: str | None) -> str:
    if subject:
        return f"the subject {subject} under {name or 'every name'}"
    whole = name or "everything"
    return f"the {activities[0]} of {whole}" if len(activities) == 1 else whole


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
