"""`isolate=True`, with real child processes."""

import asyncio
import logging
import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from contextvars import Context, ContextVar
from pathlib import Path

import pytest
import sqlalchemy

from onceper import App, JobFailed, Request, Retry, Run, Snooze, testing
from onceper.engine.isolation import children
from onceper.testing import Receiver, wait
from tests.support import connect, sql, until

request_id = ContextVar("request_id", default=None)


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def run_away():
    """It holds the interpreter, so no other thread of the process gets a turn."""
    re.match(r"(a+)+$", "a" * 80 + "!")


@pytest.fixture
def pids(tmp_path):
    """A file in which a handler names its process, and those that it has started."""
    return tmp_path / "pids"


def start_programs(pids):
    programs = [subprocess.Popen(["sleep", "300"], start_new_session=apart) for apart in (False, True)]
    pids.write_text(f"{os.getpid()} {programs[0].pid} {programs[1].pid}\n")


def named_in(pids):
    until(lambda: pids.exists() and pids.read_text().endswith("\n"))
    return list(map(int, pids.read_text().split()))


class Pool:
    pid: int


@pytest.mark.parametrize("is_async", [False, True])
def test_a_reused_child_has_the_closure_services_wrappers_and_logs(make_app, tmp_path, caplog, is_async):
    app, closed, around = make_app(carry=[request_id]), tmp_path / "closed", ContextVar("around")

    @app.service
    def pool() -> Iterator[Pool]:
        made = Pool()
        made.pid = os.getpid()
        yield made
        closed.write_text(str(made.pid))

    @app.around
    def wrap(run: Run):
        around.set(os.getpid())
        yield

    def plain(n: int, pool: Pool, run: Run) -> list:
        logging.getLogger("shop").warning("order %s", n, extra={"lock": threading.Lock()})
        run.progress(n, note=str(app.clock.now().year))
        follow_up.enqueue(n, delay="1d")
        return [os.getpid(), pool.pid, around.get(), request_id.get()]

    async def looped(n: int, pool: Pool, run: Run) -> list:
        await asyncio.sleep(0)
        return plain(n, pool, run)

    work = app.job(looped if is_async else plain, name="work", isolate=True, result=True)
    follow_up = app.job(lambda n: None, name="follow_up")
    context = Context()
    context.run(request_id.set, "r-1")
    with app:
        app.clock.advance("365d")
        child, *others = context.run(work.enqueue, 1).result(20)
        assert (child != os.getpid(), others) == (True, [child, child, "r-1"])
        second = work.enqueue(2)
        assert second.result(20) == [child, child, child, None]
        assert (app.jobs.get(second.key).progress, app.jobs.counts(follow_up)) == ((2, None, "2027"), {"queued": 2})
    until(lambda: not is_alive(child))
    assert closed.read_text() == str(child)
    assert [record.getMessage() for record in caplog.records if record.name == "shop"] == ["order 1", "order 2"]


class Awkward(Exception):
    def __init__(self, order, reason):
        super().__init__(f"order {order} {reason}")


def test_errors_are_judged_as_anywhere_and_logged_with_their_real_stack(app, caplog):
    errors = {"plain": KeyError("tea"), "awkward": Awkward(7, "is gone"), "retry": Retry(), "snooze": Snooze("1h")}
    errors["timeout"] = TimeoutError()

    def deep_inside(name):
        raise errors[name]

    work = app.job(lambda name: deep_inside(name), name="work", isolate=True, backoff=lambda failures: "2h")
    work.enqueue_many(list(errors), key=str)
    with app:
        wait(app)
        with pytest.raises(KeyError, match="tea") as raised:
            testing.run(app, work, "plain")
    jobs = {name: app.jobs.get(f"work:{name}") for name in errors}
    assert {name: (job.state, job.error_class) for name, job in jobs.items()} == {
        "plain": ("queued", "error"),
        "awkward": ("queued", "error"),
        "retry": ("queued", "retry"),
        "snooze": ("queued", None),
        "timeout": ("unknown", "timeout"),
    }
    assert (jobs["plain"].run_at - app.clock.now()).seconds == 7200
    [record] = [record for record in caplog.records if getattr(record, "key", "") == "work:awkward"]
    assert "in deep_inside\n    raise errors[name]" in record.exc_text
    assert record.exc_text.endswith("Awkward: order 7 is gone")
    assert "in deep_inside" in str(raised.value.__cause__)


def test_complete_in_holds_even_if_the_child_then_dies(app, database):
    sql(database, "CREATE TABLE paid (how TEXT)")

    @app.job(isolate=True, concurrency=1)
    def pay(how: str, run: Run) -> None:
        with closing(connect(database)) as connection:
            connection.execute(f"INSERT INTO paid VALUES ('{how}')")
            run.complete_in(connection)
            if how != "forgets":
                connection.commit()
        if how == "dies":
            os._exit(1)

    pay.enqueue_many(["commits", "dies", "forgets"])
    wait(app)
    assert {job.payload: job.error_class or job.state for job in app.jobs.list()} == {
        "commits": "done",
        "dies": "done",
        "forgets": "uncommitted",
    }
    assert sorted(sql(database, "SELECT * FROM paid")) == [("commits",), ("dies",)]


@pytest.mark.parametrize(
    ("how", "state", "error_class"),
    [("timeout", "unknown", "timeout"), ("cancel", "cancelled", "cancelled"), ("stop", "unknown", "stopped")],
)
def test_a_runaway_is_really_ended_with_what_it_started(app, pids, monkeypatch, how, state, error_class):
    monkeypatch.setattr(children, "GRACE_SECONDS", 0.05)

    @app.job(isolate=True, timeout="1h")
    def parse(run: Run) -> None:
        run.progress(1, 2)
        start_programs(pids)
        run_away()

    other = app.job(lambda n: n, name="other", isolate=True, result=True)
    with app:
        key = parse.enqueue(None).key
        family = named_in(pids)
        assert other.enqueue(1).result(20) == 1
        if how == "timeout":
            app.clock.advance("1h")
        elif how == "cancel":
            app.jobs.cancel(key)
        else:
            app.stop(0)
        until(lambda: app.jobs.get(key).state != "running")
        assert not is_alive(family[0])
        until(lambda: not any(map(is_alive, family)))
    job = app.jobs.get(key)
    assert (job.state, job.error_class, job.progress) == (state, error_class, (1, 2, None))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_that_watches_gets_to_clean_up(app, pids, tmp_path, monkeypatch, is_async):
    monkeypatch.setattr(children, "GRACE_SECONDS", 20)

    def plain(run: Run) -> None:
        start_programs(pids)
        run.cancelled.wait()
        (tmp_path / "cleaned").touch()

    async def looped() -> None:
        start_programs(pids)
        try:
            await asyncio.Event().wait()
        finally:
            (tmp_path / "cleaned").touch()

    key = app.job(looped if is_async else plain, name="work", isolate=True, timeout="1h").enqueue(None).key
    with app:
        family = named_in(pids)
        app.clock.advance("1h")
        wait(app)
        until(lambda: not any(map(is_alive, family)))
    assert (app.jobs.get(key).state, (tmp_path / "cleaned").exists()) == ("unknown", True)


def test_a_crash_puts_that_job_alone_in_doubt(app, tmp_path):
    @app.job(isolate=True)
    def work(how: str) -> None:
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "exits":
            os._exit(0)
        until(lambda: app.jobs.counts(work)["unknown"] == 2)

    app.cron("@yearly", lambda: os._exit(3), name="tick", isolate=True)
    work.enqueue_many(["beside", "killed", "exits"])
    with app:
        wait(app)
        with pytest.raises(Exception, match="its process exited with status 3"):
            app.run_cron("tick")
    assert {job.payload: (job.state, (job.error or "").partition(".")[0]) for job in app.jobs.list(name=work)} == {
        "beside": ("done", ""),
        "killed": ("unknown", "its process was killed by SIGKILL"),
        "exits": ("unknown", "its process exited with status 0"),
    }


def test_no_job_pays_for_a_child_or_a_fork_server_that_died_while_idle(app, monkeypatch):
    work = app.job(lambda n: [os.getpid(), os.getppid()], name="work", isolate=True, result=True, attempts=1)
    with app:
        for victim in (0, 1):
            pid = work.enqueue(1).result(20)[victim]
            os.kill(pid, signal.SIGKILL)
            until(lambda pid=pid: not is_alive(pid))
        child, server = work.enqueue(1).result(20)
        monkeypatch.setattr(children, "IDLE_SECONDS", 0)
        wait(app)
        until(lambda: not is_alive(child))
    until(lambda: not is_alive(server))


def test_a_delivery_is_built_in_the_child_and_sent_by_the_worker(app):
    with Receiver() as receiver:

        @app.delivery(isolate=True, allow_private=True, backoff=0, result=True)
        def hook(n: int, run: Run) -> Request:
            if run.attempt == 1:
                os._exit(1)
            return Request(receiver.url, json=os.getpid(), headers={"X-Order": "7"})

        odd = app.delivery(lambda n: threading.Lock(), name="odd", isolate=True, result=True)
        with app:
            hook.enqueue(1).result(20)
            with pytest.raises(JobFailed, match="is pickled for the worker"):
                odd.enqueue(1).result(20)
    [request] = receiver.requests
    assert (int(request.body) != os.getpid(), request.headers["X-Order"]) == (True, "7")


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_child_never_uses_a_connection_of_the_workers(app, database):
    engine = sqlalchemy.create_engine(database.replace("postgresql:", "postgresql+psycopg:"))

    def pooled():
        with engine.connect() as connection:
            return connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()

    with closing(connect(database)) as bare:
        ours = pooled()
        through_pool = app.job(lambda n: pooled(), name="pooled", isolate=True, result=True, attempts=1)
        inherited = app.job(lambda n: bare.execute("SELECT 1"), name="bare", isolate=True, result=True, attempts=1)
        with app:
            assert through_pool.enqueue(1).result(20) != ours
            with pytest.raises(JobFailed, match="OperationalError"):
                inherited.enqueue(1).result(20)
        assert (pooled(), bare.execute("SELECT 1").fetchall()) == (ours, [(1,)])
    engine.dispose()


def test_an_app_that_was_started_from_a_loop_can_isolate_too(app):
    follow_up = app.job(lambda n: None, name="follow_up")
    work = app.job(lambda n: follow_up.enqueue_many([n]), name="work", isolate=True, result=True)

    async def main():
        async with app:
            return await (await work.aenqueue(1)).aresult(20)

    assert asyncio.run(main()) == 1


def test_in_a_sandbox_in_memory_it_runs_beside_the_fakes():
    app, calls = App(), []
    work = app.job(lambda n: calls.append(n), name="work", isolate=True)
    with testing.sandbox(app):
        work.enqueue(1)
        wait(app, raise_errors=True)
    assert calls == [1]


WORKER = """
    import os, pathlib, re, subprocess, time
    from onceper import App

    app = App({database!r})

    @app.job(isolate=True)
    def work(runs_away: bool) -> None:
        program = subprocess.Popen(["sleep", "300"], start_new_session=True)
        pathlib.Path("pids").write_text(f"{{os.getpid()}} {{os.getppid()}} {{program.pid}}\\n")
        if runs_away:
            re.match(r"(a+)+$", "a" * 80 + "!")
        while not os.path.exists("go on"):
            time.sleep(0.01)
        program.terminate()
        print("printed in the child")
"""


def test_no_child_outlives_a_worker_that_is_killed(project, database, pids):
    project.write(WORKER.format(database=database))
    App(database).job(lambda runs_away: None, name="work").enqueue(True)
    worker = project.worker()
    family = named_in(pids)
    os.killpg(worker.pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, family)), timeout=10)


def test_a_signal_to_every_process_still_lets_the_run_finish(project, database, pids):
    project.write(WORKER.format(database=database))
    outside = App(database)
    key = outside.job(lambda runs_away: None, name="work").enqueue(False).key
    worker = project.worker()
    family = named_in(pids)
    for pid in (worker.pid, *family[:2]):
        os.kill(pid, signal.SIGTERM)
    until(lambda: "stopping" in worker.output())
    (project.folder / "go on").touch()
    assert (worker.wait(20), outside.jobs.get(key).state) == (0, "done")
    assert worker.output().count("printed in the child") == 1
    until(lambda: not any(map(is_alive, family)))
