"""Snoozing, rescheduling and expiry."""

import asyncio
import logging
import threading
from datetime import timedelta

import pytest

from onceper import InvalidInput, NotFound, Refused, Request, Run, Snooze, Unknown
from onceper.testing import Receiver, run_until, wait
from tests.support import until

HOUR = timedelta(hours=1)


@pytest.mark.parametrize("subject", [None, "ann"])
def test_snoozing_spends_nothing_and_troubles_nobody(app, virtual, caplog, subject):
    caplog.set_level(logging.INFO, "onceper")
    start, runs, told, asked = virtual.now(), [], [], []
    app.on_trouble(lambda job: told.append(job), name="tell")

    @app.job(attempts=1)
    def poll(report: int, run: Run) -> None:
        runs.append((virtual.now() - start, run.attempt))
        if len(runs) < 4:
            raise Snooze("5h")

    poll.lookup(lambda: asked.append(1))
    key = poll.enqueue(1, subject=subject).key
    with app:
        run_until(app, start + 14 * HOUR)
        assert (app.jobs.get(key).state, app.jobs.get(key).error, app.status().healthy) == ("queued", None, True)
        run_until(app, start + 15 * HOUR)
    assert runs == [(hours * HOUR, 1) for hours in (0, 5, 10, 15)]
    assert [entry.what for entry in app.jobs.get(key).history] == ["snooze"] * 3 + ["attempt"]
    assert (app.jobs.get(key).state, told, asked) == ("done", [], [])
    assert {record.levelno for record in caplog.records} == {logging.INFO}
    assert sum("job snoozed" in record.getMessage() for record in caplog.records) == 3


def test_a_snooze_ends_a_run_of_failures_but_gives_no_attempt_back(app, virtual):
    errors = iter([ValueError(), Snooze("1d"), ValueError()])

    @app.job(attempts=2, backoff=0)
    def poll() -> None:
        raise next(errors)

    key = poll.enqueue(None).key
    with app:
        run_until(app, virtual.now() + 23 * HOUR)
        assert app.status().healthy
        run_until(app, virtual.now() + HOUR)
    assert (app.jobs.get(key).state, app.jobs.get(key).attempt) == ("failed", 2)


def test_a_delivery_can_snooze_and_a_bad_wait_is_an_error(app, virtual):
    waits = iter(["1h", "soon"])
    with Receiver() as receiver:

        @app.delivery(allow_private=True)
        async def hook(n: int) -> Request:
            if wait := next(waits, None):
                raise Snooze(wait)
            return Request(receiver.url)

        key = hook.enqueue(1).key
        run_until(app, virtual.now() + 2 * HOUR)
    snooze, error, success = app.jobs.get(key).history
    assert (snooze.what, error.outcome, success.outcome, len(receiver.requests)) == ("snooze", "error", "ok", 1)
    assert "Snooze()" in error.error


@pytest.mark.parametrize("placing", [{}, {"subject": "ann"}, {"priority": 5}, {"debounce": "ann"}], ids=str)
def test_a_waiting_job_moves_either_way(app, virtual, placing):
    start, runs = virtual.now(), []
    work = app.job(lambda n: runs.append((n, virtual.now() - start)), name="work")
    put_off = work.enqueue("put off", **placing).key
    assert app.jobs.reschedule(put_off, at=start + 2 * HOUR, by="ann") == 1
    with app:
        run_until(app, start + 3 * HOUR)
        brought_forward = work.enqueue("brought forward", delay="1d", **placing).key
        asyncio.run(app.jobs.areschedule(brought_forward, delay="1h"))
        run_until(app, start + 48 * HOUR)
    assert runs == [("put off", 2 * HOUR), ("brought forward", 4 * HOUR)]
    assert [(entry.what, entry.by) for entry in app.jobs.get(put_off).history[:1]] == [("reschedule", "ann")]


def test_what_cannot_be_rescheduled(app, virtual):
    @app.job(dedupes_for="1d")
    def unsure(n: int) -> None:
        raise Unknown

    work = app.job(lambda n: None, name="work")
    ordered = app.job(lambda n: None, name="ordered", ordered=True)
    done, doubted = work.enqueue(1).key, unsure.enqueue(1).key
    wait(app)
    waiting = app.jobs.get(work.enqueue(2).key)
    app.jobs.reschedule(waiting.key, delay="1h", seen=waiting.seen)
    for key, how, error, words in [
        (done, {"delay": 1}, Refused, "it is done"),
        (doubted, {"delay": 0}, Refused, "in doubt"),
        (ordered.enqueue(1, subject="ann").key, {"delay": 1}, Refused, "ordered"),
        (waiting.key, {"delay": 1, "seen": waiting.seen}, Refused, "changed meanwhile"),
        ("work:none", {"delay": 1}, NotFound, "no job"),
        (waiting.key, {}, InvalidInput, "at= or delay="),
        (waiting.key, {"delay": 1, "at": virtual.now()}, InvalidInput, "not both"),
        (waiting.key, {"at": virtual.now().replace(tzinfo=None)}, InvalidInput, "naive"),
    ]:
        with pytest.raises(error, match=words):
            app.jobs.reschedule(key, **how)
    assert app.jobs.get(waiting.key).run_at == virtual.now() + HOUR


def test_a_job_that_has_not_started_in_time_is_skipped(app, virtual):
    runs, told = [], []
    app.on_trouble(lambda job: told.append(job), name="tell")
    code = app.job(lambda n: runs.append(n), name="code", expires="10m")
    plain = app.job(lambda n: runs.append(n), name="plain")
    late = [code.enqueue("usual").key, code.enqueue("usual", subject="ann").key, plain.enqueue("own", expires=60).key]
    plain.enqueue_many(["many"], expires="1m")
    code.enqueue("longer", expires="2h")
    code.enqueue("due later", delay="55m")
    plain.enqueue("never")
    virtual.advance("1h")
    with app:
        wait(app)
        assert (sorted(runs), told, app.status().healthy) == (["due later", "longer", "never"], [], True)
        assert {(job.state, job.error_class, job.attempt) for job in map(app.jobs.get, late)} == {
            ("skipped", "expired", 0)
        }
        app.jobs.retry(late[2])
        wait(app)
    assert runs[3:] == ["own"]


def test_a_claim_skips_a_job_that_expired_while_it_waited_for_a_slot(make_app, virtual):
    app, runs, go_on = make_app(concurrency=1), [], threading.Event()
    work = app.job(lambda n: (runs.append(n), go_on.wait()), name="work")
    with app:
        app.engine.upkeep.routine.stop()
        work.enqueue(1)
        until(lambda: runs)
        key = work.enqueue(2, expires="1m").key
        virtual.advance("2m")
        go_on.set()
        until(lambda: app.jobs.get(key).state == "skipped")
    assert (runs, app.jobs.get(key).attempt) == ([1], 0)


def test_jobs_expire_during_a_pause(app, virtual):
    work = app.job(lambda n: None, name="work", expires="1m")
    app.pause(work)
    work.enqueue_many(range(600))
    work.enqueue(0, expires="2m")
    work.enqueue(0, expires="2h")
    with app:
        virtual.advance("1h")
        wait(app)
        until(lambda: app.jobs.counts() == {"skipped": 601, "queued": 1})


@pytest.mark.parametrize("error", [ValueError(), Snooze("1m")], ids=repr)
def test_a_job_that_has_started_no_longer_expires(app, virtual, error):
    errors = [error]

    @app.job(expires="1m")
    def work() -> None:
        if errors:
            raise errors.pop()

    key = work.enqueue(None).key
    wait(app)
    virtual.advance("1d")
    wait(app)
    assert app.jobs.get(key).state == "done"


@pytest.mark.parametrize("expires", [0, -1, "soon"])
def test_a_bad_expiry_is_refused(app, expires):
    with pytest.raises(InvalidInput, match="expires"):
        app.job(lambda n: None, name="work").enqueue(1, expires=expires)
    assert not app.jobs.counts()
