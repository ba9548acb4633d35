import pytest

from onceper.store import Store
from onceper.store.workers import WorkerRow
from tests.support import empty_database


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def database(request, tmp_path):
    """The pooler is a third way to a database, and must give the same answers."""
    yield from empty_database(request, tmp_path)


@pytest.fixture
def store(database):
    store = Store(database)
    for worker in "ab":
        store.workers.add(WorkerRow(worker, "host", 1, 20, 30, 0, 0), [])
    yield store
    store.database.close()
