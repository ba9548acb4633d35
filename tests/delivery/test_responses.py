"""`on_response`, and the key under another header."""

import asyncio
import gzip
import sqlite3
import threading

import pytest

from onceper import App, BuildError, Email, Permanent, Request, Response, Retry, Run, Unknown
from onceper.testing import Receiver, Reply, wait
from tests.delivery.test_outcomes import ending, hook

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_the_hook_judges_the_body_and_its_value_is_the_result(app):
    refusal = Reply(body='{"ok": false, "error": "rate_limited"}')
    with Receiver(refusal, Reply(body='{"ok": true}', headers={"Request-Id": "r-1"})) as receiver:

        @hook(app, receiver, result=True).on_response
        def check(response: Response, run: Run) -> tuple[str, int]:
            if not response.json()["ok"]:
                raise Retry(response.json()["error"])
            return response.headers.get("request-id"), run.attempt

        assert ending(app) == ("done", ["retry", "ok"])
    assert app.jobs.get("hook:1").result == ("r-1", 2)


@pytest.mark.parametrize(
    ("status", "error", "state", "outcomes"),
    [
        (200, Permanent(), "failed", ["permanent"]),
        (200, Unknown(), "unknown", ["unknown"]),
        (500, Retry(), "done", ["retry", "ok"]),
        (500, Permanent(), "failed", ["permanent"]),
        (500, None, "unknown", ["http_500"]),
        (400, None, "failed", ["http_400"]),
        (429, KeyError(), "done", ["http_429", "ok"]),
    ],
)
@on_sqlite
def test_raising_overrules_the_table_and_returning_keeps_it(app, status, error, state, outcomes):
    errors = [error]
    with Receiver(status) as receiver:

        @hook(app, receiver).on_response
        async def check(response):
            if errors and (error := errors.pop()):
                raise error

        assert ending(app) == (state, outcomes)


@pytest.mark.parametrize("option", [{}, {"dedupes_for": "24h"}, {"if_unknown": "retry"}, "lookup"])
@on_sqlite
def test_a_bug_in_the_hook_after_a_2xx_never_repeats_the_request(app, caplog, option):
    with Receiver(Reply(body="hunter2")) as receiver:
        job = hook(app, receiver, **({} if option == "lookup" else option))
        job.on_response(lambda response: int(response.body))
        if option == "lookup":
            job.lookup(lambda: False)
        assert (ending(app), len(receiver.requests)) == (("unknown", ["on_response"]), 1)
    record = app.jobs.get("hook:1")
    assert "answered 200, and on_response raised ValueError at test_responses.py:" in record.error
    assert "hunter2" not in f"{record.history} {caplog.text}"


@on_sqlite
def test_a_hook_that_hangs_is_cut_off_and_the_request_is_not_repeated(app, virtual):
    began = threading.Event()
    with Receiver() as receiver, app_with_hanging_hook(app, receiver, began):
        assert began.wait(30)
        virtual.advance("31s")
        assert (ending(app), len(receiver.requests)) == (("unknown", ["on_response"]), 1)


def app_with_hanging_hook(app, receiver, began):
    @hook(app, receiver, if_unknown="retry").on_response
    async def check(response: Response) -> None:
        began.set()
        await asyncio.Event().wait()

    return app


@on_sqlite
def test_the_hook_shares_the_runs_services_and_one_that_cannot_be_made_stops_the_send(app):
    made = []

    @app.service
    class Audit:
        def __init__(self):
            made.append(self)
            assert len(made) > 1, "not yet"

    @app.service
    def connection() -> sqlite3.Connection:
        return sqlite3.connect(":memory:")

    with Receiver(201) as receiver:

        @app.delivery(allow_private=True, result=True)
        def hook(event: int, connection: sqlite3.Connection) -> Request:
            connection.execute("CREATE TABLE sent AS SELECT ? AS event", [event])
            return Request(receiver.url)

        @hook.on_response
        def check(connection: sqlite3.Connection, audit: Audit, response: Response) -> list[int]:
            return [*connection.execute("SELECT event FROM sent").fetchone(), response.status]

        hook.enqueue(7, key="1")
        assert (ending(app), len(receiver.requests)) == (("done", ["error", "ok"]), 1)
    assert app.jobs.get("hook:1").result == [7, 201]


@pytest.mark.parametrize(
    ("reply", "size", "complete"),
    [
        (Reply(body=b"x" * 2**20), 2**20, True),
        (Reply(body=b"x" * 2**21), 2**20, False),
        (Reply(body=gzip.compress(b"x" * 100), headers={"Content-Encoding": "gzip"}), 100, True),
        (Reply(body=gzip.compress(b"x" * 2**24), headers={"Content-Encoding": "gzip"}), 2**20, False),
        (Reply(body=b"x" * 5, headers={"Content-Length": 9}), 5, False),
        (Reply(body=b"x" * 5, headers={"Content-Length": 3}), 3, True),
    ],
    ids=["at the limit", "over it", "gzip", "gzip over it", "stalled", "over its length"],
)
@on_sqlite
def test_the_body_is_read_until_the_deadline_and_up_to_its_limit(app, reply, size, complete):
    got = []
    with Receiver(reply) as receiver:
        hook(app, receiver, timeout="1s" if size == 5 else "30s").on_response(lambda response: got.append(response))
        assert ending(app) == ("done", ["ok"])
    assert [(response.body == b"x" * size, response.complete) for response in got] == [(True, complete)]


def test_a_hook_that_could_never_run_is_a_mistake():
    app = App()

    @app.delivery
    def digest(customer: str) -> Email | None: ...

    digest.on_response(lambda response: None)
    digest.on_response(lambda response: None)
    with pytest.raises(BuildError, match=r"(?s)on_response twice.*only a Request"):
        app.build()


@on_sqlite
def test_the_key_goes_under_another_name_or_as_the_caller_gave_it(app):
    with Receiver() as receiver:

        @app.delivery(allow_private=True, concurrency=1)
        def hook(own: bool, run: Run) -> Request:
            if own:
                return Request(receiver.url, headers={"idempotency-key": f'"{run.idempotency_uuid}"'})
            return Request(receiver.url, key_header="Cko-Idempotency-Key")

        hook.enqueue(False, key="1")
        wait(app)
        hook.enqueue(True, key="2")
        wait(app)
    renamed, own = receiver.requests
    assert (renamed.key, renamed.headers["Cko-Idempotency-Key"]) == (None, "hook:1")
    assert (len(own.key), own.key[0]) == (38, '"')
