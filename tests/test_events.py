import asyncio
import subprocess
import threading
from contextlib import closing

import pytest

from onceper import App, Event, InvalidInput
from onceper.store.events import KEPT
from tests.servers import Postgres
from tests.support import connect, sql, until


@pytest.mark.parametrize("database", ["sqlite", "postgres", "pgbouncer"], indirect=True)
def test_an_event_crosses_processes(app, database, project):
    app.events.publish("task.created", "too early")
    project.write(f"""
        from onceper import App
        events = App({database!r}).events
        for name in ("task.created", "user.created", "task.moved"):
            events.publish(name, {{"id": 7}})
    """)
    with app.events.subscribe("task.*") as events:
        assert project.python("jobs.py").wait() == 0
        assert [next(events), next(events)] == [Event("task.created", {"id": 7}), Event("task.moved", {"id": 7})]


def test_only_what_commits_is_delivered(app, database):
    with app.events.subscribe() as events, closing(connect(database)) as connection:
        app.events.publish("undone", connection=connection)
        connection.rollback()
        app.events.publish("kept", connection=connection)
        connection.commit()
        assert next(events).name == "kept"


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_an_event_that_commits_after_a_later_one_is_not_passed_over(app, database):
    with app.events.subscribe() as events, closing(connect(database)) as connection:
        app.events.publish("slow", connection=connection)
        app.events.publish("quick")
        assert next(events).name == "quick"
        connection.commit()
        app.events.publish("last")
        assert [next(events).name, next(events).name] == ["slow", "last"]


def test_a_slow_subscriber_is_told_and_holds_up_nobody(app):
    with app.events.subscribe(buffer=2) as slow, app.events.subscribe() as quick:
        for n in range(5):
            app.events.publish("count", n)
        assert [next(quick).data for _ in range(5)] == [0, 1, 2, 3, 4]
        app.events.subscribe().close()  # returns once that round of events has been handed out
        assert next(slow).fell_behind
        assert [next(slow).data, next(slow).data, slow.get(0)] == [3, 4, None]


def test_a_flood_is_told_as_falling_behind_and_the_table_stays_bounded(app, database):
    with app.events.subscribe("rare") as events, closing(connect(database)) as connection:
        app.events.publish("undone", connection=connection)
        connection.rollback()
        for _ in range(KEPT + 5):
            app.events.publish("flood", connection=connection)
        connection.commit()
        assert next(events).fell_behind
    with app:
        until(lambda: sql(database, "SELECT count(*) FROM onceper_events") == [(KEPT,)])


def test_async_subscribers_and_closing(app):
    async def main():
        async with await app.events.asubscribe("a") as events:
            assert await events.aget(0) is None
            await app.events.apublish("a", [1])
            assert await anext(events) == Event("a", [1])
            asyncio.get_running_loop().call_soon(events.close)
            assert [event async for event in events] == []

    asyncio.run(main())
    until(lambda: "onceper-events" not in [thread.name for thread in threading.enumerate()])


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [("", 1, "empty"), ("a", float("nan"), "NaN"), ("a", "x" * 70_000, "64 KiB")],
    ids=range(3),
)
def test_a_bad_event_is_refused(app, name, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        app.events.publish(name, data)


def test_events_in_a_dump_are_old_on_the_server_that_it_is_restored_to(postgres):
    def next_transaction(url):
        return int(sql(url, "SELECT pg_current_xact_id()")[0][0])

    old = App(source := postgres.new_database())
    with Postgres(fsync="off") as server:
        target = server.new_database()
        start = next_transaction(target)
        until(lambda: next_transaction(source) > start + 30)
        old.events.publish("old")
        old.stop()
        dump = subprocess.check_output([server.binary.with_name("pg_dump"), source])
        subprocess.run([server.binary.with_name("psql"), "-q1", target], input=dump, check=True, capture_output=True)
        [(restored,)] = sql(target, "SELECT CAST(xid AS text) FROM onceper_events")
        assert int(restored) > next_transaction(target)

        app = App(target)
        with app.events.subscribe() as events:
            app.events.publish("first")
            assert events.get(30) == Event("first")
            # The new server's transactions now pass the one that the old event is stamped with.
            with closing(connect(target, autocommit=True)) as connection:
                while int(connection.execute("SELECT pg_current_xact_id()").fetchone()[0]) <= int(restored):
                    pass
            app.events.publish("second")
            assert events.get(30) == Event("second")
        app.stop()
