"""Waiting for a job's result."""

import asyncio
import pickle
import threading
from contextlib import closing
from dataclasses import dataclass

import pytest

from onceper import App, Enqueued, JobFailed, NotFound, Permanent, Refused, Run, Unknown, testing
from onceper.engine import waiters
from tests.support import connect, sql, until


@dataclass
class Report:
    rows: int


def report(rows: int) -> Report:
    return Report(rows)


def test_what_enqueue_returns_is_still_a_pair(app):
    queued = app.job(report, result=True).enqueue(1, key="one")
    key, created = queued
    assert (key, created) == queued == pickle.loads(pickle.dumps(queued)) == Enqueued("report:one", True)
    assert repr(queued) == "Enqueued(key='report:one', created=True)"


def test_a_worker_elsewhere_wakes_the_caller(make_app, monkeypatch):
    monkeypatch.setattr(waiters, "POLL_SECONDS", 3600)
    caller, worker, go_on = make_app(), make_app(), threading.Event()
    job = caller.job(report, result=True)
    worker.job(lambda rows: go_on.wait() and {"rows": rows}, name="report", result=True)
    with worker:
        queued = job.enqueue(3, key="three")
        with pytest.raises(TimeoutError, match=r"report:three has not ended after 0\.05s"):
            queued.result(timeout=0.05)
        go_on.set()
        assert [job.enqueue(n).result(20) for n in range(20)] == list(map(Report, range(20)))
    assert job.enqueue(4, key="three").result(0) == caller.jobs.result(queued.key) == Report(3)


@pytest.mark.parametrize("database", ["pgbouncer"], indirect=True)
def test_behind_a_pooler_it_is_found_by_polling(make_app):
    caller, worker = make_app(), make_app()
    worker.job(report, result=True)
    with worker:
        assert caller.job(report, result=True).enqueue(1).result(20) == Report(1)


def test_many_tasks_wait_at_once_without_a_thread_each(app):
    job = app.job(report, result=True)

    async def main():
        queued = [await job.aenqueue(n) for n in range(100)]
        with pytest.raises(TimeoutError):
            await queued[0].aresult(0.01)
        waits = [asyncio.create_task(one.aresult(20)) for one in queued]
        while len(app.registry.runtime.waiters._waits) < len(waits):
            await asyncio.sleep(0.01)
        waits.pop().cancel()
        async with app:
            with pytest.raises(Refused, match="aresult"):
                job.enqueue(0, delay="1h").result()
            return await asyncio.gather(*waits), await app.jobs.aresult(queued[-1].key)

    assert asyncio.run(main()) == (list(map(Report, range(99))), Report(99))


def test_any_other_ending_raises_with_the_record(app, virtual):
    errors = {"failed": Permanent("no such order"), "unknown": Unknown()}

    @app.job(result=True)
    def work(state: str) -> None:
        raise errors[state]

    queued = {state: work.enqueue(state, expires="1d") for state in ("failed", "unknown", "cancelled")}
    queued["skipped"] = work.enqueue("", expires="1s")
    app.jobs.cancel(queued["cancelled"].key)
    virtual.advance("1m")
    with app:
        for state, one in queued.items():
            with pytest.raises(JobFailed, match=f"{one.key} ended {state}") as raised:
                one.result(20)
            assert raised.value.record.state == state
    with pytest.raises(JobFailed, match="Permanent: no such order"):
        queued["failed"].result()


def test_it_waits_through_retries_and_for_a_value_that_follows_complete_in(app, make_app, database):
    release, stranger = threading.Event(), make_app()

    @app.job(result=True, backoff=0)
    def work(n: int, run: Run) -> int:
        if run.attempt == 1:
            raise ValueError
        with closing(connect(database)) as connection:
            run.complete_in(connection)
            connection.commit()
        release.wait(60)
        return n

    with app:
        queued = work.enqueue(7)
        until(lambda: app.jobs.get(queued.key).state == "done")
        assert (app.jobs.get(queued.key).result, app.jobs.get(queued.key).error_class) == (None, None)
        for waiter in app, stranger:  # The second lacks the job's code.
            with pytest.raises(TimeoutError):
                waiter.jobs.result(queued.key, timeout=0.1)
        release.set()
        assert queued.result(20) == stranger.jobs.result(queued.key, timeout=20) == 7


@pytest.mark.parametrize("isolate", [False, True])
def test_a_handler_that_raises_after_complete_in_leaves_no_value_to_wait_for(app, database, isolate):
    @app.job(result=True, isolate=isolate)
    def work(n: int, run: Run) -> int:
        with closing(connect(database)) as connection:
            run.complete_in(connection)
            connection.commit()
        raise ValueError

    with app, pytest.raises(NotFound, match="did not return after complete_in"):
        work.enqueue(7).result(20)
    assert app.jobs.counts() == {"done": 1}


def test_nor_does_a_worker_that_is_lost_after_complete_in(app, database):
    key = app.job(report, result=True).enqueue(1).key
    sql(database, "UPDATE onceper_jobs SET state = 'done', finished_at = 1, worker = 'gone', result = ''")
    with pytest.raises(NotFound, match="its worker was lost"):
        app.jobs.result(key, timeout=20)


def test_where_there_is_no_value_to_wait_for(app, database):
    plain = app.job(lambda n: n, name="plain")
    odd = app.job(lambda n: object(), name="odd", result=True)
    with pytest.raises(Refused, match="result=True"):
        plain.enqueue(1).result()
    with closing(connect(database)) as connection, pytest.raises(NotFound, match="not committed"):
        odd.enqueue(1, connection=connection).result()
    with app, pytest.raises(NotFound, match="is done, but its result was not kept"):
        odd.enqueue(1).result(20)


def test_waiting_starts_a_sandbox_and_leaves_no_thread_behind():
    app = App()
    job = app.job(report, result=True)
    with testing.sandbox(app):
        assert job.enqueue(2).result(20) == Report(2)
    until(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith("onceper-results")])
