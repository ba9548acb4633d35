"""A job's handle by its name, also in a process that has none of the user's code."""

from typing import Any

from onceper import keys
from onceper.jobs import Job
from onceper.registry import Registry
from onceper.store.search import Filter


def handle(registry: Registry, job: "str | Job[Any]") -> Job[Any]:
    """In an app that registers nothing, a stand-in: it takes any JSON, as the newest version in the database."""
    if isinstance(job, Job) or registry.definitions:
        return registry.job(job)
    store, name = registry.runtime.store, keys.checked_name(job)
    versions = [version for known, version in store.workers.live_names(0) if known == name and version]
    versions = versions or [row.version for row in store.search.rows(Filter(name), 1)]
    return Job(registry, lambda payload: None, {"name": name, "version": max(versions, default=1)})
