"""Which of the database's apps a process's code is. Every function here is pure.

An app with a name is that name. One without is recognised by where it lives and by what it registers, so that it stays
itself when its module moves or its functions are renamed, and is not taken for another that also lives in a `jobs.py`.
"""

import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onceper.engine.ticks import Timer
from onceper.errors import BuildError
from onceper.store.rows import AppRow, Kind, ScheduleRow


@dataclass(frozen=True)
class Origin:
    """Where an app was made."""

    name: str | None
    module: str
    path: str
    where: str  # for messages
    # A crontab's line is named after its command, so the same name in two files is meant to be one schedule.
    shares_names: bool = False


@dataclass(frozen=True)
class Code:
    origin: Origin
    host: str
    jobs: Collection[str]
    timers: Sequence[Timer]


class Identity(NamedTuple):
    app: AppRow  # as this code would store it
    is_new: bool
    names: dict[str, str]  # for each schedule whose name another app has, the one that it is stored under


class _Schedule(NamedTuple):
    name: str  # in the code
    kind: str
    spec: str
    lists_for: str  # a fan-out's job


class _Contents(NamedTuple):
    jobs: Collection[str]
    schedules: Mapping[str, _Schedule]  # by the name that each is stored under

    def traits(self, *, specs: bool) -> set[object]:
        return {*self.jobs, *(one if specs else one._replace(spec="") for one in self.schedules.values())}


def identify(code: Code, apps: Sequence[AppRow], rows: Mapping[str, ScheduleRow], live: Collection[str]) -> Identity:
    """`live` has the names in the code of live workers. Raises if the code may or may not be a known app's."""
    origin, ours = code.origin, _Contents(code.jobs, {timer.name: _described(timer) for timer in code.timers})
    contents = {app.id: _contents(app, rows) for app in apps}
    known = _known_as(code, ours, apps, contents, live)
    others = [app for app in apps if app is not known and not origin.shares_names]
    for other in others:
        if not (origin.name or other.name) and (reason := _confusable(code, ours, other, contents[other.id], known)):
            raise BuildError([_cannot_tell(origin, other, reason)])

    app_id = known.id if known else _free_id(origin.name or origin.module, contents)
    taken = {name for other in others for name in contents[other.id].schedules}
    stored_as = {name: f"{name}@{app_id}" for name in ours.schedules}
    names = {name: own for name, own in stored_as.items() if name in taken or own in rows}
    schedules = {names.get(name, name): one for name, one in ours.schedules.items()}
    text = json.dumps({"jobs": sorted(code.jobs), "schedules": schedules}, separators=(",", ":"))
    name, revision = origin.name or (known and known.name), known.revision if known else 0
    return Identity(AppRow(app_id, name, origin.module, origin.path, code.host, text, revision), not known, names)


def _described(one: Timer | ScheduleRow) -> _Schedule:
    return _Schedule(one.name, str(one.kind), one.spec, one.target if one.kind == Kind.FAN_OUT else "")


def _contents(app: AppRow, rows: Mapping[str, ScheduleRow]) -> _Contents:
    if app.contents is None:
        own = {row.name: _described(row) for row in rows.values() if row.app == app.id and row.retired_at is None}
        return _Contents({one.lists_for for one in own.values() if one.lists_for}, own)
    stored = json.loads(app.contents)
    return _Contents(stored["jobs"], {name: _Schedule(*fields) for name, fields in stored["schedules"].items()})


def _known_as(
    code: Code, ours: _Contents, apps: Sequence[AppRow], contents: Mapping[str, _Contents], live: Collection[str]
) -> AppRow | None:
    name = code.origin.name
    for app in apps:
        if name and name == (app.name or app.id):
            return app
    alike = [
        app
        for app in apps
        if not (name and app.name)
        and _is_same(code, ours, app, contents[app.id], any(one in live for one in contents[app.id].schedules))
    ]
    traits = ours.traits(specs=False)
    return max(alike, key=lambda app: len(traits & contents[app.id].traits(specs=False)), default=None)


def _is_same(code: Code, ours: _Contents, app: AppRow, theirs: _Contents, is_live: bool) -> bool:
    origin = code.origin
    same_module, same_path = app.module == origin.module, app.path == origin.path
    # After a move, a name alone is too little to go by.
    mine, its = ours.traits(specs=not same_module), theirs.traits(specs=not same_module)
    common, fewer = len(mine & its), min(len(mine), len(its))
    if app.contents is None and same_module:  # format 1 knew an app by its module alone
        return common > 0 or _lookalike(ours, theirs) is not None
    if origin.name or app.name:
        # One of the two has been named, perhaps to tell it from the other.
        unchanged = mine == its and (common > 1 or not is_live)
        return unchanged or (same_path and 2 * common > fewer)
    if same_path:
        return app.host == code.host or (common > 0 and 2 * common >= fewer)
    # Two apps may well have jobs in common, such as a library's.
    if not any(isinstance(trait, _Schedule) for trait in mine & its):
        return False
    return 2 * common > fewer and (same_module or common > 1 or not is_live)


def _lookalike(ours: _Contents, theirs: _Contents) -> str | None:
    """One of their schedules that one of ours would continue, if the two were one app."""
    by_name = {one.name: one for one in theirs.schedules.values()}
    by_purpose = {(one.kind, one.lists_for or one.spec): one for one in theirs.schedules.values()}
    for one in ours.schedules.values():
        if found := by_name.get(one.name) or by_purpose.get((one.kind, one.lists_for or one.spec)):
            return found.name
    return None


def _confusable(code: Code, ours: _Contents, other: AppRow, theirs: _Contents, known: AppRow | None) -> str | None:
    """The schedule for which it matters whether this code is a new version of the other app, if that is open."""
    if known:
        return None
    if other.module == code.origin.module:
        return _lookalike(ours, theirs)
    by_name = {one.name: one for one in theirs.schedules.values()}
    for one in ours.schedules.values():
        if (its := by_name.get(one.name)) and (one.spec == its.spec or one.lists_for == its.lists_for):
            return one.name
    return None


def _cannot_tell(origin: Origin, other: AppRow, schedule: str) -> str:
    return (
        f"{origin.where}: this database has an app from {other.path or other.module} with the schedule {schedule!r}, "
        f"and this code may be a new version of it or another app. If it is that app, pass App(name={other.id!r}); "
        "if it is another, pass App(name=) a name of its own"
    )


def _free_id(wanted: str, taken: Collection[str]) -> str:
    numbered = (f"{wanted}-{number}" for number in itertools.count(2))
    return next(one for one in itertools.chain([wanted], numbered) if one not in taken)
