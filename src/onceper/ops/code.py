"""What this process has of the user's code. With only a database named, it has none."""

from onceper.errors import BuildError
from onceper.registry import Registry


def count_definitions(registry: Registry) -> int:
    return len(registry.definitions)


def has_code(registry: Registry) -> bool:
    return bool(registry.definitions)


def mistakes(registry: Registry) -> list[str]:
    try:
        registry.build()
    except BuildError as error:
        return error.mistakes
    return []


def zone(registry: Registry) -> str | None:
    return str(registry.zone) if registry.zone else None


def has_lookup(registry: Registry, job: str) -> bool:
    handler = registry.build().handlers.get(job)
    return bool(handler and handler.lookup)


def listable_jobs(registry: Registry) -> set[str]:
    """The jobs whose subjects this process has the code to list."""
    return {fan_out.job.name for fan_out in registry.fan_outs}
