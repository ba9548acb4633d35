"""Django, under its own test runner and `manage.py`. The tests that run inside the project are in inside/."""

import pytest

from tests.orm.shop import Shop
from tests.support import sql

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_transactions_handlers_and_the_dashboard_on_the_test_database(project, database):
    shop = Shop(project, database)
    shop.set(
        'INSTALLED_APPS += [f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")]',
        'MIDDLEWARE = ["django.contrib.sessions.middleware.SessionMiddleware",',
        '    "django.middleware.csrf.CsrfViewMiddleware", "django.contrib.auth.middleware.AuthenticationMiddleware"]',
        'DATABASES["default"] |= {"CONN_MAX_AGE": None, "ATOMIC_REQUESTS": True}',
        'DATABASES["other"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "other.db"}',
        'ONCEPER = {"CRONS": False}',
    )
    shop.add("working.py", "test_working.py")
    assert "Ran 9 tests" in shop.manage("test", "--noinput")
    assert not (project.folder / "shop.db").exists()
    if "://" in database:
        assert sql(database, "SELECT to_regclass('onceper_jobs')") == [(None,)]


@on_sqlite
@pytest.mark.parametrize("processes", ["1", "2"])
def test_the_in_memory_database_that_django_tests_on_by_default(project, database, processes):
    shop = Shop(project, database)
    shop.set('del SQLITE["TEST"], SQLITE["OPTIONS"]')
    shop.add("in_memory.py", "tests.py")
    output = shop.manage("test", "--parallel", processes)
    assert "Ran 4 tests" in output
    assert "0 orders so far" in output
    assert "onceper.W001" in output


@on_sqlite
def test_mistakes_are_named(project, database):
    shop = Shop(project, database)
    with (project.folder / "shop/jobs.py").open("a") as jobs:
        jobs.write('app.cron("61 * * * *", lambda: None, name="late")\n')
    assert "(onceper.E001) cron" in shop.manage("check", status=1)
    shop.set('ONCEPER = {"CONCURENCY": 5}')
    assert "did you mean 'CONCURRENCY'" in shop.manage("check", status=1)
    shop.set('ONCEPER = {"DATABASE": "postgresql://me:hunter2@db/shop"}')
    output = shop.manage("check", status=1)
    assert "must be one of DATABASES: default" in output
    assert "hunter2" not in output
