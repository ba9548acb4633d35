"""Enqueues that race, on a server whose default isolation is stricter than read committed, or that deadlock."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from onceper import App
from tests.support import connect, sql, until

pytestmark = pytest.mark.parametrize("database", ["postgres", "pgbouncer"], indirect=True)


@pytest.fixture
def job(database):
    app = App(database)
    yield app.job(lambda payload: None, name="job")
    app.stop()


def waiting(postgres):
    return sql(postgres.url(), "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'")


def set_default(postgres, database, level):
    name = database.rpartition("/")[2]
    sql(postgres.url(), f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_on_our_own_connections_the_loser_of_a_race_is_told_that_the_job_exists(postgres, database, job, level):
    set_default(postgres, database, level)
    with closing(connect(database)) as rival, ThreadPoolExecutor(4) as threads:
        job.enqueue(0, key="held", connection=rival)
        loser = threads.submit(job.enqueue, 0, key="held")
        until(lambda: waiting(postgres))
        rival.commit()
        assert not loser.result().created
        created = threads.map(lambda call: job.enqueue(0, key=str(call // 4)).created, range(400))
        assert sum(created) == 100


def test_in_the_users_transaction_the_drivers_error_is_raised_and_a_retry_finds_the_job(postgres, database, job):
    set_default(postgres, database, "repeatable read")
    job.enqueue(0)
    with closing(connect(database)) as connection:
        connection.execute("SELECT 1")
        job.enqueue(0, key="a")
        with pytest.raises(psycopg.errors.SerializationFailure):
            job.enqueue(0, key="a", connection=connection)
        connection.rollback()
        assert not job.enqueue(0, key="a", connection=connection).created


def test_our_own_write_goes_again_when_it_loses_a_deadlock_with_a_users_transaction(postgres, database, job):
    job.enqueue(0)
    with closing(connect(database)) as connection, ThreadPoolExecutor(1) as threads:
        connection.execute("SET LOCAL deadlock_timeout = '1min'")  # so that ours is the one to find it
        job.enqueue("b", key="b", connection=connection)
        ours = threads.submit(job.enqueue_many, ["a", "b", "c"], key=str)
        until(lambda: waiting(postgres))
        job.enqueue("a", key="a", connection=connection)
        connection.commit()
        ours.result()
    keys = sql(database, "SELECT key FROM onceper_jobs WHERE kind = 'keyed' ORDER BY key")
    assert keys == [("job:a",), ("job:b",), ("job:c",)]
