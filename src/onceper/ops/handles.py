"""Jobs by their name, also in a process that has none of the user's code."""

from datetime import datetime
from typing import Any

from onceper.engine.enqueueing import Enqueued
from onceper.errors import NotFound
from onceper.jobs import Job
from onceper.model import keys
from onceper.model.pauses import EVERYTHING
from onceper.model.payloads import Json
from onceper.registry import Registry
from onceper.schedule import Duration
from onceper.support.suggest import nearest


def handle(registry: Registry, job: "str | Job[Any]") -> Job[Any]:
    """In an app that registers nothing, a stand-in: it takes any JSON, as the version that the workers last had."""
    if isinstance(job, Job) or registry.definitions:
        return registry.job(job)
    store, name = registry.runtime.store, keys.checked_name(job)
    if store.schedules.get([name]):
        raise NotFound(f"{name} is a cron or a fan-out, which takes no payload")
    known = store.names.all().get(name)
    return Job(registry, lambda payload: None, {"name": name, "version": known.version if known else 1})


def enqueue_by_name(
    registry: Registry,
    job: str,
    payload: Json,
    key: str | None,
    at: datetime | None,
    delay: Duration | None,
    by: str,
    *,
    subject: str | int | None = None,
    priority: int | None = None,
    expires: Duration | None = None,
    debounce: str | None = None,
) -> Enqueued:
    target = handle(registry, job)
    text = target.codec.encode(payload)
    whose = target.subject_of(payload, text, subject)
    return target.queue.add(
        text, key, subject=whose, priority=priority, at=at, delay=delay, expires=expires, debounce=debounce, by=by
    )


def awaits_first_worker(registry: Registry, job: str) -> bool:
    """Whether there is no code here to check the name against, and no worker has ever had it either."""
    return not registry.definitions and job not in registry.runtime.store.names.all()


def known_name(registry: Registry, job: "str | Job[Any]") -> str:
    """The name, unless it looks mistyped: others are known here or in the database, and it is not."""
    store, name = registry.runtime.store, keys.checked_name(job.name if isinstance(job, Job) else job)
    if any(one.name == name and not isinstance(one, Job) for one in registry.definitions):
        timers = registry.stored_timers()[1]
        return timers[name].name if name in timers else name
    known = {definition.name for definition in registry.definitions}
    known.update(store.names.all())
    known.update(total.name for total in store.search.totals())
    known.update(pause.name for pause in store.names.pauses() if pause.name != EVERYTHING)
    if known and name not in known:
        raise NotFound(f"nothing is named {name!r}{nearest(name, known)}")
    return name
