"""Handlers as people decorate them, and those that return without having had their effect."""

import asyncio
import functools
import logging
import socket
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from onceper import InvalidInput, Permanent, Request, Retry, Run, Unknown
from onceper.testing import Receiver, Reply, run_until, wait
from tests.support import connect, sql, until

if TYPE_CHECKING:
    from decimal import Decimal

TOMORROW = "2026-10-19T12:00Z"


def hiding(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def supplying_last(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs, connection="supplied")

    return wrapper


def supplying_first(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("supplied", *args, **kwargs)

    return wrapper


def spelling_out(function):
    @functools.wraps(function)
    def wrapper(order):
        return function("supplied", order)

    return wrapper


def test_a_decorated_handler_gets_its_payload(app):
    got = []

    def with_default(order: int = 0, rate: "Decimal | None" = None):
        got.append(order)

    def wants_last(order: int, connection: sqlite3.Connection):
        got.append((order, connection))

    def wants_first(connection: sqlite3.Connection, order: int):
        got.append((order, connection))

    def wants_text_first(tenant: str, order: int):
        got.append((order, tenant))

    handlers = [with_default, hiding(with_default), supplying_last(wants_last), supplying_first(wants_first)]
    for number, handler in enumerate([*handlers, spelling_out(wants_text_first)]):
        app.job(handler, name=f"job-{number}").enqueue(42)
    app.job(hiding(lambda: got.append("no payload")), name="bare").enqueue(None)
    wait(app)
    assert sorted(got, key=str) == [*[(42, "supplied")] * 3, 42, 42, "no payload"]


def test_a_payload_that_a_wrapper_cannot_pass_on_is_refused(app):
    with pytest.raises(InvalidInput):
        app.job(lambda **kwargs: None, name="job").enqueue(42)


def test_nothing_ends_done_that_returned_its_work_undone(app):
    def forgets(event: int) -> Request:
        Request("https://example.com")

    def may_skip(event: int) -> Request | None:
        return None

    def generates(event: int):
        yield

    app.delivery(forgets, attempts=1).enqueue(1, key="1")
    app.delivery(may_skip).enqueue(1, key="1")
    app.job(lambda event: Request("https://example.com"), name="plain").enqueue(1, key="1")
    app.job(hiding(generates), name="hidden").enqueue(1, key="1")
    wait(app)
    assert {job.name: (job.state, job.error_class) for job in app.jobs.list()} == {
        "forgets": ("failed", "error"),
        "may_skip": ("done", "nothing_to_send"),
        "plain": ("failed", "not_sent"),
        "hidden": ("failed", "not_run"),
    }


def test_a_coroutine_that_an_async_wrapper_returns_is_awaited(app):
    got = []

    async def work(order: int):
        got.append(order)

    async def wrapper(order: int):
        return work(order)

    app.job(wrapper).enqueue(1)
    app.job(hiding(wrapper), name="twice").enqueue(2)
    wait(app)
    assert sorted(got) == [1, 2]


@pytest.mark.parametrize("commits", [True, False])
def test_a_job_that_calls_complete_in_is_done_only_if_it_commits(app, database, commits):
    sql(database, "CREATE TABLE ledger (number integer)")

    @app.job
    def book(number: int, run: Run):
        with closing(connect(database)) as connection:
            connection.execute("INSERT INTO ledger VALUES (1)")
            run.complete_in(connection)
            if commits:
                connection.commit()

    key = book.enqueue(1).key
    wait(app)
    record, booked = app.jobs.get(key), len(sql(database, "SELECT * FROM ledger"))
    assert (record.state, record.error_class, booked) == (
        ("done", None, 1) if commits else ("failed", "uncommitted", 0)
    )


@pytest.mark.parametrize("new_code_arrives", [True, False])
def test_a_payload_with_a_field_that_a_worker_does_not_know_waits_for_one_that_does(make_app, caplog, new_code_arrives):
    @dataclass
    class Old:
        order: int

    @dataclass
    class New:
        order: int
        express: bool = False

    def replica(kind):
        def ship(parcel):
            got.append(parcel)

        ship.__annotations__["parcel"] = kind
        app = make_app()
        return app, app.job(ship)

    got, (old, _), (new, ship) = [], replica(Old), replica(New)
    key = ship.enqueue(New(1, express=True)).key
    run_until(old, "2026-10-18T10:14:59Z")
    assert (got, old.jobs.get(key).attempt, old.status().healthy) == ([], 0, True)
    run_until(new if new_code_arrives else old, "2026-10-18T10:15:01Z")
    assert got == [New(1, express=True) if new_code_arrives else Old(1)]
    assert ("(express)" in caplog.text) != new_code_arrives


class TestOneNameHoldsUpNoOther:
    """Each blocks until a delivery of another name has gone out."""

    @pytest.fixture
    def delivered(self, app):
        with Receiver() as receiver:
            hook = app.delivery(lambda _: Request(receiver.url), name="hook", allow_private=True)

            def deliver():
                key = hook.enqueue(1).key
                return until(lambda: app.jobs.get(key).state == "done")

            yield deliver

    def test_a_slow_backoff_function(self, app, delivered):
        asked, release = threading.Event(), threading.Event()
        slow = app.job(lambda _: 1 / 0, name="slow", backoff=lambda n: (asked.set(), release.wait(), 77)[-1])
        key = slow.enqueue(1).key
        app.start()
        assert asked.wait(30) and delivered()
        release.set()
        wait(app)
        assert app.jobs.get(key).run_at.timestamp() == app.clock.time() + 77

    def test_a_slow_log_handler(self, app, delivered, monkeypatch):
        logging_began, release = threading.Event(), threading.Event()
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: (logging_began.set(), release.wait())
        monkeypatch.setattr(logging.getLogger("onceper"), "handlers", [handler])
        app.job(lambda _: 1 / 0, name="fails").enqueue(1)
        app.start()
        try:
            assert logging_began.wait(30) and delivered()
        finally:
            release.set()

    def test_slow_host_names(self, app, delivered, monkeypatch):
        asked, release, look_up = [], threading.Event(), socket.getaddrinfo

        def getaddrinfo(host, *args, **kwargs):
            if not str(host).endswith(".invalid"):
                return look_up(host, *args, **kwargs)
            asked.append(host)
            release.wait()
            raise socket.gaierror

        monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
        app.delivery(lambda n: Request(f"http://{n}.invalid"), name="slow").enqueue_many(range(20))
        app.start()
        try:
            until(lambda: len(asked) == 20)
            assert delivered()
        finally:
            release.set()


def test_an_async_job_that_blocks_its_loop_puts_no_request_in_doubt(app):
    answer, blocking, release = threading.Event(), threading.Event(), threading.Event()

    @app.job
    async def blocks(_: None):
        blocking.set()
        release.wait()

    with Receiver(Reply(hold=answer)) as receiver:

        @app.delivery(allow_private=True)
        async def hook(_: None):
            return Request(receiver.url)

        key = hook.enqueue(None).key
        app.start()
        receiver.wait_for(1)
        blocks.enqueue(None)
        assert blocking.wait(30)
        answer.set()
        try:
            until(lambda: app.jobs.get(key).state == "done")
            until(lambda: "event loop" in (app.engine.watchdog.stalled(0.1) or ""))
        finally:
            release.set()


def test_a_handler_that_stops_the_loop_stops_no_later_job(app):
    @app.job
    async def stops(_: int):
        asyncio.get_running_loop().stop()
        await asyncio.sleep(0)

    with app:
        for number in range(2):
            stops.enqueue(number)
            wait(app)
    assert app.jobs.counts() == {"done": 2}


def test_a_jobs_first_unexpected_error_is_an_error_of_its_own_type_and_groups_by_job_and_type(app, caplog):
    errors = {1: [KeyError("at https://example.com/secret"), KeyError("again"), OSError()], 2: [KeyError("other")]}

    @app.job
    def receipt(order: int):
        if errors[order]:
            raise errors[order].pop(0)

    receipt.enqueue_many([1, 2], key=str)
    run_until(app, TOMORROW)
    first, second, third = (record for record in caplog.records if getattr(record, "key", "") == "receipt:1")
    [other] = (record for record in caplog.records if getattr(record, "key", "") == "receipt:2")
    assert [record.levelname for record in (first, second, third, other)] == ["ERROR", "WARNING", "ERROR", "ERROR"]
    assert first.exc_info[0] is KeyError and "secret" not in f"{first.exc_info[1]!r} {caplog.text}"
    assert first.msg == other.msg != third.msg and "receipt" in first.msg and "KeyError" in first.msg


@pytest.mark.parametrize(("error", "level"), [(Retry, "WARNING"), (Permanent, "ERROR"), (Unknown, "ERROR")])
def test_a_deliberate_outcome_logs_no_stack(app, caplog, error, level):
    @app.job(name="100%")
    def decides(_: None):
        raise error("50% done")

    decides.enqueue(None)
    wait(app)
    [record] = caplog.records
    assert (record.levelname, record.exc_info) == (level, None) and record.getMessage().endswith(": 50% done")


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(7)", 7), ("1 / 0", 1), ("return", 0)])
def test_a_child_that_a_handler_forks_ends_as_its_code_says(project, ending, status):
    project.write(f"""
        import os, sys
        from onceper import App, testing

        app = App("jobs.db")

        @app.job
        def forks(_: None):
            if not (child := os.fork()):
                {ending}
            print("status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        forks.enqueue(None)
        testing.wait(app, timeout=20)
    """)
    process = project.python("jobs.py")
    assert process.wait() == 0 and f"status {status}\n" in process.output()
