"""What a run reports of itself, and threads that outlast their timeout."""

import threading
import time
from contextlib import closing

import pytest

from onceper import App, Permanent, Run
from onceper.model.progress import MAX_NOTE_CHARS
from onceper.testing import wait
from tests.support import connect, sql, until


def test_progress_shows_during_the_run_once_a_second_at_most(app):
    go_on, seen = threading.Event(), set()

    @app.job
    def export(rows: int, run: Run) -> None:
        done = 0
        while not go_on.wait(0.001):
            run.progress(done := done + 1, note="reading")
        run.progress(rows, rows, "finished")

    key = export.enqueue(7).key
    assert app.jobs.get(key).progress is None
    began = time.monotonic()
    with app:
        until(lambda: seen.add(app.jobs.get(key).progress) or len(seen - {None}) == 2)
        assert time.monotonic() - began >= 1
        go_on.set()
    assert {(one.total, one.note) for one in seen - {None}} == {(None, "reading")}
    assert (app.jobs.get(key).state, app.jobs.get(key).progress) == ("done", (7, 7, "finished"))


@pytest.mark.parametrize("ending", ["raises", "completes", "returns"])
def test_the_last_report_is_stored_with_any_outcome(app, database, ending):
    @app.job(result=True)
    def export(n: int, run: Run) -> int:
        run.progress(0.5, 1, "a\0" + "b" * 1000)
        if ending == "raises":
            raise Permanent
        if ending == "completes":
            with closing(connect(database)) as connection:
                run.complete_in(connection)
                connection.commit()
        return n

    key = export.enqueue(1).key
    wait(app)
    job = app.jobs.get(key)
    assert job.progress == (0.5, 1, "a\ufffd" + "b" * (MAX_NOTE_CHARS - 2))
    assert (job.state, job.result) == (("failed", None) if ending == "raises" else ("done", 1))


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_report_during_the_handlers_transaction_does_not_fail_it(app, database, level):
    sql(database, "CREATE TABLE ledger (n integer)")

    @app.job(attempts=1)
    def book(n: int, run: Run) -> None:
        with connect(database) as connection:
            connection.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
            connection.execute("INSERT INTO ledger VALUES (%s)", [n])
            run.progress(1, 2)
            until(lambda: app.jobs.get(run.key).progress)
            run.progress(2, 2)
            run.complete_in(connection)

    key = book.enqueue(7).key
    wait(app, raise_errors=True)
    assert (app.jobs.get(key).progress, sql(database, "SELECT n FROM ledger")) == ((2, 2, None), [(7,)])


def test_a_report_is_kept_for_its_own_run_and_no_longer(app, database, virtual):
    go_on, store = threading.Event(), app.registry.runtime.store

    @app.job
    def export(n: int, run: Run) -> None:
        if run.attempt == 1:
            run.progress(1, 3)
            until(lambda: app.jobs.get(run.key).progress)
            store.progress.trim()
            assert app.jobs.get(run.key).progress == (1, 3, None)
            run.progress(2, 3)
            raise Permanent
        go_on.wait(30)

    key = export.enqueue(7).key
    with app:
        wait(app)
        app.jobs.retry(key)
        until(lambda: app.jobs.get(key).state == "running")
        assert app.jobs.get(key).progress == (2, 3, None)
        go_on.set()
        virtual.advance("1m")
        wait(app)
    assert sql(database, "SELECT count(*) FROM onceper_progress") == [(0,)]


def test_the_last_stored_report_outlasts_a_killed_worker(project, database):
    project.write(f"""
        import threading
        from onceper import App, Run

        app = App({database!r}, lease="2s")

        @app.job
        def export(n: int, run: Run) -> None:
            run.progress(n, 9)
            threading.Event().wait()
    """)
    worker, jobs = project.worker(), App(database).jobs
    project.command("--app", "jobs:app", "enqueue", "export", "4", "--key", "a")
    until(lambda: jobs.get("export:a").progress)
    worker.kill()
    project.worker()
    until(lambda: jobs.get("export:a").state == "unknown")
    assert jobs.get("export:a").progress == (4, 9, None)


def test_a_report_that_makes_no_sense_is_an_error_of_the_handler(app):
    reports = [("3",), (-1,), (float("nan"),), (10**400,), (1, float("inf")), (1, 2, b"note")]

    @app.job(attempts=1)
    def export(n: int, run: Run) -> None:
        run.progress(*reports[n])

    export.enqueue_many(range(len(reports)))
    wait(app)
    assert {(job.error.partition(":")[0], job.progress) for job in app.jobs.list()} == {("InvalidInput", None)}


def test_threads_past_their_timeout_hold_up_their_own_name_alone(make_app, virtual):
    app, stuck, free, together = make_app(concurrency=6), [], threading.Event(), threading.Barrier(6)
    hang = app.job(lambda n: (stuck.append(n), free.wait()), name="hang", timeout="1m")
    other = app.job(lambda n: together.wait(20), name="other", attempts=1)
    hang.enqueue_many(range(8), key=str)
    with app:
        try:
            until(lambda: len(stuck) == 6)
            virtual.advance("2m")
            other.enqueue_many(range(12))
            until(lambda: app.jobs.counts(other) == {"done": 12})
            assert len(stuck) == 6
            [problem] = until(lambda: [one for one in app.status().problems if one.kind == "past_timeout"])
            assert problem.message.startswith("6 runs past the timeout: hang:")
            assert problem.message.endswith(f" on {app.engine.lease.id} and 3 more")
        finally:
            free.set()
        wait(app)
        assert (app.jobs.counts(hang), app.engine.worker.claims.slots.busy) == ({"done": 8}, 0)
