"""A `Call`: any SDK behind the mark, and the real Stripe package against a stand-in."""

import asyncio
import contextvars
import logging
import sqlite3
import threading
from dataclasses import dataclass, replace
from uuid import UUID

import pytest

from onceper import Call, JobRecord, Permanent, Refused, Retry, Run, Unknown
from onceper.testing import run_until, wait
from tests.payments import CHARGED, CRASHED_AFTER_CHARGING, DECLINED, KEY_IN_USE, LIMITED, Stripe
from tests.support import sql, until

KEY, LATER = "charge:1", "2026-10-21T12:00Z"
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def delivery(app, function, *, is_async=False, **options):
    def plain(account: int) -> Call:
        return Call(function)

    async def awaited(account: int) -> Call:
        return Call(function)

    job = app.delivery(awaited if is_async else plain, name="charge", **options)
    job.enqueue(1, key="1")
    return job


def charging(app, client, **options):
    @app.delivery(**options)
    def charge(account: int, run: Run) -> Call:
        params, key = {"amount": 1990, "currency": "eur"}, {"idempotency_key": run.idempotency_key}
        return Call(client.v1.payment_intents.create, params, key)

    charge.enqueue(1, key="1")
    return charge


def ending(app, when=LATER):
    run_until(app, when)
    record = app.jobs.get(KEY)
    return record.state, [attempt.outcome for attempt in record.attempts]


@dataclass
class Receipt:
    cents: int


@pytest.mark.parametrize("handler_is_async", [False, True])
@pytest.mark.parametrize("call_is_async", [False, True])
@on_sqlite
def test_it_is_called_after_the_mark_in_the_handlers_context(app, database, handler_is_async, call_is_async):
    tenant, seen = contextvars.ContextVar("tenant"), []

    def bill(cents, *, extra):
        seen.append((sql(database, "SELECT sending FROM onceper_jobs"), tenant.get()))
        return Receipt(cents + extra)

    async def abill(cents, *, extra):
        return bill(cents, extra=extra)

    def charge(cents: int) -> Call[Receipt]:
        tenant.set("acme")
        return Call(abill if call_is_async else bill, cents, extra=1)

    async def acharge(cents: int) -> Call[Receipt]:
        return charge(cents)

    app.delivery(acharge if handler_is_async else charge, name="charge", result=True).enqueue(5, key="1")
    assert ending(app) == ("done", ["ok"])
    assert (seen, app.jobs.get(KEY).result) == ([([(1,)], "acme")], Receipt(6))


@on_sqlite
def test_it_can_use_a_service_that_is_bound_to_the_handlers_thread(app):
    @app.service
    def connection() -> sqlite3.Connection:
        return sqlite3.connect(":memory:")

    @app.delivery(result=True)
    def charge(account: int, connection: sqlite3.Connection) -> Call:
        return Call(lambda: connection.execute("SELECT 7").fetchone())

    charge.enqueue(1, key="1")
    assert (ending(app), app.jobs.get(KEY).result) == (("done", ["ok"]), [7])


@pytest.mark.parametrize(
    ("error", "state", "outcomes"),
    [
        (Retry(), "done", ["retry", "ok"]),
        (Permanent(), "failed", ["permanent"]),
        (Unknown(), "unknown", ["unknown"]),
        (ConnectionRefusedError("hunter2"), "done", ["connect", "ok"]),
        (TimeoutError("hunter2"), "unknown", ["timeout"]),
        (KeyError("hunter2"), "unknown", ["error"]),
        (SystemExit("hunter2"), "unknown", ["error"]),
    ],
)
@on_sqlite
def test_an_error_is_doubt_unless_it_shows_that_nothing_happened(app, caplog, error, state, outcomes):
    errors = [error]

    def bill():
        if errors:
            raise errors.pop()

    delivery(app, bill)
    assert ending(app) == (state, outcomes)
    assert "hunter2" not in f"{app.jobs.get(KEY).history} {caplog.text}"


@on_sqlite
def test_a_mistake_in_making_the_call_is_a_plain_retry(app):
    delivery(app, lambda cents: None, attempts=2)
    assert ending(app) == ("failed", ["error", "error"])
    assert "missing a required argument: 'cents'" in app.jobs.get(KEY).error
    with pytest.raises(TypeError, match="takes a function"):
        Call({"id": "pi_1"})


@pytest.mark.parametrize("handler_is_async", [False, True])
@on_sqlite
def test_an_async_call_is_cancelled_at_its_deadline_and_is_in_doubt(app, virtual, handler_is_async):
    began = threading.Event()

    async def bill():
        began.set()
        await asyncio.Event().wait()

    delivery(app, bill, is_async=handler_is_async)
    with app:
        assert began.wait(30)
        virtual.advance("31s")
        assert ending(app) == ("unknown", ["timeout"])


@pytest.mark.parametrize("handler_is_async", [False, True])
def test_a_call_that_outlives_its_deadline_is_not_repeated_and_its_success_counts(
    app, make_app, virtual, caplog, handler_is_async
):
    release, calls, other = threading.Event(), [], make_app()

    def bill():
        calls.append(1)
        release.wait(60)
        return "pi_1"

    for replica in app, other:
        delivery(replica, bill, is_async=handler_is_async, dedupes_for="24h", result=True)
    with app:
        until(lambda: calls)
        virtual.advance("1h")
        until(lambda: "past its timeout" in caplog.text)
        wait(other)
        with pytest.raises(Refused, match="it is running"):
            app.jobs.resolve(KEY, happened=False)
        release.set()
        wait(app)
    record = app.jobs.get(KEY)
    assert (record.state, record.result, calls) == ("done", "pi_1", [1])


def overdue(app, virtual, error=None):
    """Start the app, and let a call outlive its deadline. Returns what ends it, the calls and the alerts."""
    release, calls, alerts = threading.Event(), [], []

    def bill():
        calls.append(1)
        if len(calls) == 1 and release.wait(60) and error:
            raise error
        return "pi_1"

    @app.on_trouble
    def alert(record: JobRecord) -> None:
        alerts.append(record.key)

    delivery(app, bill, result=True)
    app.start()
    until(lambda: calls)
    virtual.advance("31s")
    until(lambda: app.jobs.get(KEY).state == "unknown" and alerts)
    return release, calls, alerts


@pytest.mark.parametrize(
    ("error", "state", "error_class", "all_calls", "all_alerts"),
    [
        (None, "done", None, 1, 1),
        (Retry(), "done", None, 2, 1),
        (Permanent(), "failed", "permanent", 1, 2),
        (KeyError(), "unknown", "error", 1, 1),
    ],
)
def test_an_overdue_call_is_unknown_until_it_says_more(app, virtual, error, state, error_class, all_calls, all_alerts):
    release, calls, alerts = overdue(app, virtual, error)
    with pytest.raises(Refused, match="its call is still going"):
        app.jobs.resolve(KEY, happened=False)
    release.set()
    ending(app)
    record = app.jobs.get(KEY)
    assert (record.state, record.error_class, len(calls), len(alerts)) == (state, error_class, all_calls, all_alerts)
    assert record.result == ("pi_1" if state == "done" else None)
    if state == "unknown":
        app.jobs.resolve(KEY, happened=False)
        assert ending(app)[0] == "done"


@on_sqlite
def test_a_call_that_hangs_for_ever_can_be_run_again_once_its_worker_is_gone(app, make_app, database, virtual):
    release, _, _ = overdue(app, virtual)
    app.stop(0)
    sql(database, "DELETE FROM onceper_workers")
    make_app().jobs.resolve(KEY, happened=False)
    assert app.jobs.get(KEY).state == "queued"
    release.set()


@on_sqlite
def test_an_operators_word_outranks_an_overdue_calls_refusal(app, virtual):
    release, calls, _ = overdue(app, virtual, Retry())
    app.jobs.resolve(KEY, happened=True)
    release.set()
    assert (ending(app)[0], calls) == ("done", [1])


def test_a_worker_that_lost_its_lease_does_not_make_the_call_beside_itself(app, database):
    release, calls, built = threading.Event(), [], []

    @app.delivery(dedupes_for="24h", result=True)
    def charge(account: int) -> Call:
        built.append(1)
        return Call(lambda: calls.append(1) or release.wait(60))

    charge.enqueue(1, key="1")
    with app:
        until(lambda: calls)
        sql(database, "DELETE FROM onceper_workers")
        until(lambda: app.engine.lease.routine.wake() or app.engine.upkeep.hurry() or len(built) == 2)
        until(lambda: app.jobs.get(KEY).state == "queued")
        assert app.jobs.get(KEY).in_doubt_since
        release.set()
        wait(app)
    record = app.jobs.get(KEY)
    assert (record.state, record.result, calls) == ("done", True, [1])


@pytest.mark.parametrize(
    ("outcome", "options", "state", "outcomes", "charges"),
    [
        (LIMITED, {}, "done", ["http_429", "ok"], 1),
        (KEY_IN_USE, {"dedupes_for": "24h"}, "done", ["http_409", "ok"], 1),
        (DECLINED, {"dedupes_for": "24h"}, "failed", ["http_402"], 0),
        (CRASHED_AFTER_CHARGING, {}, "unknown", ["http_500"], 1),
        (CRASHED_AFTER_CHARGING, {"dedupes_for": "24h", "attempts": 3}, "unknown", ["http_500"] * 3, 1),
    ],
)
@on_sqlite
def test_stripes_answers(app, caplog, outcome, options, state, outcomes, charges):
    caplog.set_level(logging.DEBUG, "onceper")
    with Stripe(outcome) as stripe:
        charging(app, stripe.client, **options)
        assert ending(app) == (state, outcomes)
        assert stripe.effects.total() == charges
    assert "hunter2" not in f"{app.jobs.get(KEY).history} {caplog.text}"


@on_sqlite
def test_a_charge_that_times_out_is_repeated_under_its_key_and_happens_once(app):
    with Stripe(replace(CHARGED, hold=threading.Event())) as stripe:
        charging(app, stripe.impatient_client(), dedupes_for="24h", result=True)
        state, outcomes = ending(app)
        assert (state, outcomes[0], stripe.effects) == ("done", "timeout", {KEY: 1})
    assert app.jobs.get(KEY).result["id"] == "pi_1"


def test_a_stored_402_is_replayed_until_the_key_is_fresh(app):
    with Stripe(DECLINED) as stripe:
        charging(app, stripe.client, dedupes_for="24h")
        assert ending(app) == ("failed", ["http_402"])
        app.jobs.retry(KEY)
        assert ending(app) == ("failed", ["http_402"] * 2)
        assert app.jobs.retry(name="charge", fresh_key=True) == 1
        assert app.jobs.retry(name="charge", fresh_key=True) == 0
        assert ending(app) == ("done", ["http_402", "http_402", "ok"])
        assert stripe.effects == {app.jobs.get(KEY).idempotency_key: 1} == {"charge:1;k2": 1}


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({}, "unknown"),
        ({}, "cancelled"),
        ({"if_unknown": "retry"}, "queued"),
        ({"if_unknown": "retry", "attempts": 1}, "failed"),
    ],
)
@on_sqlite
def test_a_fresh_key_is_refused_in_any_state_while_a_doubt_stands(app, options, state):
    with Stripe(CRASHED_AFTER_CHARGING) as stripe:
        charging(app, stripe.client, **options)
        wait(app)
    if state == "cancelled":
        app.jobs.dismiss(KEY)
    with pytest.raises(Refused, match="resolve it"):
        app.jobs.retry(KEY, fresh_key=True)
    assert app.jobs.retry(state=state, fresh_key=True) == 0
    assert (app.jobs.get(KEY).state, app.jobs.get(KEY).idempotency_key) == (state, KEY)

    app.jobs.resolve(KEY, happened=False)
    assert app.jobs.retry(KEY, fresh_key=True) == 1


@on_sqlite
def test_a_lookup_settles_a_500_after_charging(app):
    with Stripe(CRASHED_AFTER_CHARGING) as stripe:

        @charging(app, stripe.client).lookup
        def charged(run: Run) -> bool:
            return stripe.happened(run.idempotency_key)

        assert (ending(app), len(stripe.requests)) == (("done", ["http_500"]), 1)


@on_sqlite
def test_the_uuid_is_the_same_on_each_attempt_and_follows_a_fresh_key(app):
    uuids = []

    @app.job(attempts=2)
    def charge(account: int, run: Run) -> None:
        uuids.append(run.idempotency_uuid)
        raise Retry

    charge.enqueue(1, key="1")
    ending(app)
    app.jobs.retry(KEY, fresh_key=True)
    wait(app)
    assert uuids[0] == uuids[1] != uuids[2]
    assert (UUID(uuids[0]).version, uuids[0]) == (4, "c4cf5b99-4d81-44e3-9be6-0158eab188ad")
