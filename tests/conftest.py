import gc
import os
import signal

import pytest

from onceper import App
from onceper.testing import Clock
from tests.browser import browser, page  # noqa: F401
from tests.servers import PgBouncer, Postgres
from tests.support import Project, empty_database


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"under CI=true a skip is a failure: {report.longrepr[2]}"
    return report


def pytest_configure():
    """A script's background command ignores SIGINT. The processes that the tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """The collector would otherwise walk all that has been imported, again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """The address of an empty database of each kind. Parametrize it indirectly with "pgbouncer" for the pooler."""
    yield from empty_database(request, tmp_path)


@pytest.fixture
def virtual():
    """A virtual clock on Sunday 18 October 2026, the day before the digest of week 43."""
    return Clock("2026-10-18T12:00:00+02:00")


@pytest.fixture
def make_app(database, virtual):
    """Makes replicas on one database and one virtual clock, and stops them afterwards."""
    apps = []

    def make(**options):
        apps.append(App(**{"database": database, "zone": "Europe/Paris", "clock": virtual} | options))
        return apps[-1]

    yield make
    for app in apps:
        app.stop(0)


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()
