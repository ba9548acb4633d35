"""What a run reports of itself, and threads that outlast their timeout."""

import threading
import time
from contextlib import closing

import pytest

from onceper import Permanent, Run
from onceper.model.progress import MAX_NOTE_CHARS
from onceper.testing import wait
from tests.support import connect, until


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
