import pytest

from onceper.store import Store
from onceper.store.workers import WorkerRow


def pytest_generate_tests(metafunc):
    """The pooler is a third way to a database, and must give the same answers."""
    if "database" in metafunc.fixturenames:
        metafunc.parametrize("database", ["sqlite", "postgres", "pgbouncer"], indirect=True)


@pytest.fixture
def store(database):
    store = Store(database)
    for worker in "ab":
        store.workers.add(WorkerRow(worker, "host", 1, 20, 30, 0, 0), [])
    yield store
    store.database.close()
