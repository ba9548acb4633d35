"""The database as a whole: which one it is, its migrations, and pruning."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace

from onceper.engine import enrolment
from onceper.engine.cluster import prune as pruning
from onceper.engine.runtime import Runtime
from onceper.errors import DatabaseError
from onceper.registry import Registry
from onceper.store.address import MEMORY, Address
from onceper.store.drivers.sqlite import Sqlite


def now(registry: Registry) -> float:
    """By the clock that the replicas share."""
    return registry.runtime.now()


def address(registry: Registry) -> Address:
    """It is "" if no database is named anywhere."""
    return registry.runtime.named


def use(registry: Registry, address: Address, *, migrate: bool) -> None:
    """Switch to this database. It is created or migrated only if both the caller and the app allow that."""
    old = registry.runtime
    registry.use(type(old)(address, old.clock, migrate=migrate and old.migrate))


def create_no_relative_file(registry: Registry) -> None:
    """If the database is a relative path, use it only if it exists and is up to date."""
    database = registry.runtime.store.database
    if isinstance(database, Sqlite) and database.is_relative:
        database.may_migrate = False


def check_shared(registry: Registry, runner: str) -> None:
    """Raise unless a database is named that several processes can share. It opens nothing."""
    database = registry.runtime.store.database
    if database.in_memory:
        raise DatabaseError(
            f"under {runner} each process would have its own {MEMORY} database, and do the same work: "
            "name a file or PostgreSQL"
        )


def pending_migrations(registry: Registry) -> list[str]:
    """Their SQL."""
    return registry.runtime.store.database.pending()


def migrate(registry: Registry) -> None:
    """Apply the pending migrations, even for an app with migrate=False."""
    own = registry.runtime
    with nullcontext(own) if own.migrate else closing(Runtime(own.named)) as runtime:
        runtime.store.names.pauses()  # any query would do, since the first use migrates


def record_keeps(registry: Registry) -> None:
    """Store the `keep` of each name in the code, as a worker does when it starts."""
    stored_names = enrolment.recognise(registry.runtime, registry.code()).names
    handlers = [replace(one, name=stored_names.get(name, name)) for name, one in registry.build().handlers.items()]
    pruning.record_names(registry.runtime, handlers)


def count_expired(registry: Registry, *, confirm_keep: bool = False) -> int:
    """How many jobs `prune` would delete."""
    return pruning.count_expired(registry.runtime, confirmed=confirm_keep)


def prune(registry: Registry, *, confirm_keep: bool, progress: Callable[[int], None] = lambda count: None) -> int:
    """Returns how many jobs it deleted. With `confirm_keep`, a shorter `keep` takes effect before its week is over."""
    if confirm_keep:
        pruning.confirm_keeps(registry.runtime)
    deleted = 0

    def count(jobs: int) -> None:
        nonlocal deleted
        deleted += jobs
        progress(jobs)

    pruning.prune(registry.runtime, progress=count)
    return deleted
