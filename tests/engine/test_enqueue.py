import asyncio
import math
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import psycopg
import pytest
from pydantic import VERSION, BaseModel, Field, SecretStr

from onceper import App, DatabaseError, InvalidInput, Run
from onceper.testing import run_until, wait
from tests.servers import PASSWORD, free_port
from tests.support import at, connect, sql, until

IN_WEIGHT = "" if VERSION.startswith("2.11.") else " in weight"  # That version of pydantic does not name the field.


class Order(BaseModel):
    id: int
    total: float | None = None
    note: str = Field("", alias="Note")


@dataclass
class Parcel:
    weight: int
    sent: datetime


def recorder(app, annotation=Any, **options):
    seen = []

    def handler(payload):
        seen.append(payload)

    handler.__annotations__["payload"] = annotation
    return app.job(handler, **{"name": "receipt"} | options), seen


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("annotation", "payload"),
    [
        (Order, Order(id=1, total=1e22, Note="naïve \0 '); DROP TABLE x; -- %s :key 🎉")),
        (Parcel, Parcel(3, at("2026-01-01T00:00Z"))),
        (dict[str, Any], {"b": [1, None, True], "a": 2**70}),
        (Any, nested(100)),
        (str, "x" * (2**20 - 2)),
    ],
    ids=["model", "dataclass", "json", "deepest", "largest"],
)
def test_a_payload_arrives_as_it_was_given(app, annotation, payload):
    job, seen = recorder(app, annotation)
    job.enqueue(payload)
    job.enqueue_many([payload])
    wait(app)
    assert seen == [payload, payload]


def test_a_key_is_taken_in_every_state(app):
    job, seen = recorder(app)
    assert job.enqueue(1, key="order-12") == ("receipt:order-12", True)
    assert not job.enqueue(2, key="order-12").created
    wait(app)
    assert not job.enqueue(3, key="order-12").created
    assert job.enqueue_many([4], key=lambda _: "order-12") == 0
    wait(app)
    assert seen == [1]


def test_enqueue_many_streams_and_counts_what_was_new(app):
    job, seen = recorder(app, int)
    job.enqueue(7, key="7")
    assert job.enqueue_many((n % 4500 for n in range(5000)), key=str) == 4499
    wait(app)
    assert sorted(seen) == list(range(4500))
    assert app.jobs.counts() == {"done": 4500}


def test_one_bad_item_leaves_a_whole_batch_unwritten(app):
    job, _ = recorder(app, int)
    with pytest.raises(InvalidInput, match=r"item 3000: .*expected int, got str"):
        job.enqueue_many([*range(3000), "x"])
    assert not app.jobs.counts()


def test_a_job_waits_for_its_time(app):
    ran = []
    job = app.job(lambda n: ran.append((n, app.clock.now())), name="later")
    job.enqueue(1, at=at("2026-10-18T15:00+02:00"))
    job.enqueue(2, delay="90m")
    run_until(app, "2026-10-19T00:00Z")
    assert ran == [(2, at("2026-10-18T13:30+02:00")), (1, at("2026-10-18T15:00+02:00"))]


@pytest.mark.parametrize(
    ("annotation", "payload", "options", "cause"),
    [
        (Order, "not an order", {}, "expected Order, got str"),
        (Parcel, Parcel("heavy", at("2026-01-01T00:00Z")), {}, f"wrong type{IN_WEIGHT}: expected int, got str"),
        (Any, {"a": object()}, {}, "type object"),
        (Any, [math.nan], {}, "NaN"),
        (Order, Order(id=1, total=math.inf), {}, "infinity"),
        (str, "\ud800", {}, "lone surrogate"),
        (Any, {"\ud800": 1}, {}, "lone surrogate"),
        (str, "x" * 2**20, {}, "limit is 1 MiB"),
        (Any, nested(101), {}, "over 100 deep"),
        (Any, nested(100_000), {}, "over 100 deep"),
        (SecretStr, SecretStr("x"), {}, "secret"),
        (int, 1, {"at": at("2026-01-01T00:00")}, "naive"),
        (int, 1, {"at": at("2026-01-01T00:00Z"), "delay": 1}, "not both"),
        (int, 1, {"delay": "soon"}, "delay"),
        (int, 1, {"key": ""}, "key is empty"),
        (int, 1, {"key": 12}, "key must be a str"),
        (int, 1, {"key": "a\nb"}, "control character"),
        (int, 1, {"key": "é" * 257}, "514 bytes"),
        (int, 1, {"connection": object()}, "cannot join"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and value.isascii() else "",
)
def test_bad_input_names_its_cause_and_writes_nothing(annotation, payload, options, cause):
    app = App(":memory:")
    job, _ = recorder(app, annotation)
    with pytest.raises(ValueError, match=cause):
        job.enqueue(payload, **options)
    assert not app.jobs.counts()


def test_a_stored_payload_that_no_longer_validates_fails_alone(make_app):
    old, _ = recorder(make_app(), Any)
    old.enqueue({"id": "private-value"}, key="bad")
    old.enqueue({"id": 2}, key="good")
    app = make_app()
    _, seen = recorder(app, Order)
    wait(app)
    record = app.jobs.get("receipt:bad")
    assert (record.state, record.error_class, seen) == ("failed", "bad_payload", [Order(id=2)])
    assert "id: Input should be a valid integer" in record.error
    assert "private-value" not in record.error


@pytest.mark.parametrize("database", ["sqlite", "postgres", "pgbouncer"], indirect=True)
def test_a_job_commits_and_rolls_back_with_the_users_transaction(app, database):
    job, seen = recorder(app)
    sql(database, "CREATE TABLE orders (id integer)")
    with closing(connect(database)) as connection:
        for number in range(12):  # past the point where psycopg would prepare the statement
            connection.execute(f"INSERT INTO orders VALUES ({number})")
            job.enqueue(number, connection=connection)
            job.enqueue_many([number + 100], connection=connection)
            connection.commit() if number % 2 else connection.rollback()
    wait(app)
    assert sorted(seen) == [*range(1, 12, 2), *range(101, 112, 2)]


def test_a_job_is_not_committed_when_it_is_the_transactions_first_statement(app, database):
    job, _ = recorder(app)
    with closing(connect(database)) as connection:
        job.enqueue(1, connection=connection)
        connection.rollback()
    assert not app.jobs.counts()


def test_the_async_calls_join_a_transaction_too(app, database):
    job, seen = recorder(app)

    async def main():
        is_postgres = database.startswith("postgresql")
        connection = await psycopg.AsyncConnection.connect(database) if is_postgres else connect(database)
        for number, ending in enumerate(["rollback", "commit", "close"]):
            await job.aenqueue(number, connection=connection)
            await job.aenqueue_many([number + 10], connection=connection)
            if is_postgres:
                with pytest.raises(InvalidInput, match="aenqueue"):
                    job.enqueue(99, connection=connection)
            ended = getattr(connection, ending)()
            await ended if is_postgres else None
        await job.aenqueue(20)

    asyncio.run(main())
    wait(app)
    assert sorted(seen) == [1, 11, 20]


def test_a_connection_to_another_database_is_refused(app, tmp_path):
    job, _ = recorder(app)
    with closing(connect(str(tmp_path / "other.db"))) as other, pytest.raises(InvalidInput, match="the jobs live in"):
        job.enqueue(1, connection=other)


def test_subjects_cannot_spell_each_others_keys_and_a_given_key_may_name_one(app):
    seen = []

    @app.job
    def digest(customer: str, run: Run):
        seen.append(run.key)

    app.fan_out(digest, "0 8 * * MON", period="week", name="customers")(lambda period: ["a", "a:2026-W43:again"])
    digest.enqueue("by hand", key="a:2026-W43")
    run_until(app, "2026-10-20T00:00Z")
    assert app.replay(digest, "2026-W43") == 0
    assert app.replay(digest, "2026-W43", "a", again="2026-W43") == 1
    wait(app)
    assert seen == ["digest:a:2026-W43", "digest:a%3A2026-W43%3Aagain:2026-W43", "digest:a:2026-W43:again:2026-W43"]


def test_with_no_database_named_the_first_use_is_an_error(monkeypatch, tmp_path):
    monkeypatch.delenv("ONCEPER_DATABASE_URL", raising=False)
    job, _ = recorder(App())
    with pytest.raises(DatabaseError, match="ONCEPER_DATABASE_URL"):
        job.enqueue(1)
    monkeypatch.setenv("ONCEPER_DATABASE_URL", f"sqlite:///{tmp_path}/named.db")
    assert job.enqueue(1).created
    assert (tmp_path / "named.db").exists()


@pytest.mark.parametrize(
    ("address", "named"),
    [
        (f"postgresql://me:{PASSWORD}@127.0.0.1:{{port}}/shop", "/shop"),
        (f"postgres://me@127.0.0.1:{{port}}/shop?password={PASSWORD}", "/shop"),
        (f"postgresql://me:x@{PASSWORD}@127.0.0.1:{{port}}/shop", "percent-encode"),
        (f"postgresql://me:{PASSWORD}%zz@127.0.0.1:{{port}}/shop", "percent-encode"),
        (f"postgresql:/me:{PASSWORD}@127.0.0.1/shop", "must be postgresql://"),
        (f"mysql://me:{PASSWORD}@127.0.0.1/shop", "mysql://"),
        ("/no/such/folder/jobs.db", "/no/such/folder/jobs.db"),
    ],
)
def test_a_database_that_cannot_be_opened_is_named_in_one_line_without_its_password(address, named):
    job, _ = recorder(App(address.format(port=free_port())))
    with pytest.raises(DatabaseError, match=named) as raised:
        job.enqueue(1)
    assert PASSWORD not in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_listeners_hear_of_a_job_once_the_users_transaction_has_ended(app, database):
    job, marker = (app.job(lambda _: None, name=name) for name in ("work", "marker"))
    heard, stop = [], threading.Event()
    listener = threading.Thread(target=app.registry.runtime.store.database.listen, args=[heard.append, stop])
    listener.start()
    try:
        until(lambda: heard)
        with closing(connect(database)) as connection:
            job.enqueue(1, connection=connection)
            marker.enqueue(1)
            until(lambda: "marker:1" in heard)
            assert "work:1" not in heard
            connection.commit()
            until(lambda: "work:1" in heard)
    finally:
        stop.set()
        listener.join()
