"""`connection=` with each SQLAlchemy form, over each driver."""

import asyncio
import inspect
import sqlite3
import sys
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from onceper import InvalidInput, Run
from onceper.testing import await_, wait
from tests.support import at, connect, sql

DRIVERS = [
    ("sqlite", "pysqlite"),
    ("sqlite", "aiosqlite"),
    ("postgres", "psycopg"),
    ("postgres", "psycopg2"),
    ("postgres", "psycopg_async"),
    ("postgres", "asyncpg"),
]
each_driver = pytest.mark.parametrize(("database", "driver"), DRIVERS, indirect=["database"])
AWKWARD = "50% :name \\ ' é $1 ?"


async def done(value):
    return await value if inspect.isawaitable(value) else value


class User:
    """Makes the same calls on a synchronous driver as on an async one."""

    def __init__(self, database, driver, **options):
        self.is_async = driver in ("aiosqlite", "asyncpg", "psycopg_async")
        url = database.replace(":", f"+{driver}:", 1) if "://" in database else f"sqlite+{driver}:///{database}"
        self.engine = (create_async_engine if self.is_async else create_engine)(url, poolclass=NullPool, **options)

    async def open(self, form):
        if form == "connection":
            return await done(self.engine.connect())
        if form == "session":
            return (AsyncSession if self.is_async else Session)(self.engine)
        if self.is_async:
            return async_scoped_session(async_sessionmaker(self.engine), asyncio.current_task)
        return scoped_session(sessionmaker(self.engine))

    def call(self, owner, method, *args, **options):
        return done(getattr(owner, f"a{method}" if self.is_async else method)(*args, **options))


@each_driver
def test_every_write_commits_and_rolls_back_with_each_form(app, database, driver):
    user, seen = User(database, driver), []
    job = app.job(lambda payload: seen.append(payload), name="job")

    async def write(connection, label):
        def call(*args, **options):
            return user.call(*args, **options, connection=connection)

        assert (await call(job, "enqueue", f"{label} {AWKWARD}", key=label, delay=0)).created
        assert not (await call(job, "enqueue", "repeat", key=label)).created
        assert await call(job, "enqueue_many", [f"{label} many"] * 2, key=str) == 1
        rule = await call(app.rules, "create", job, "old", "@yearly", key=label)
        assert (await call(app.rules, "create", job, "old", "@yearly", key=label)).id == rule.id
        await call(app.rules, "update", rule, payload=f"{label} rule", schedule="@monthly")
        assert (await call(app.rules, "pause", rule)).paused
        assert not (await call(app.rules, "resume", rule)).paused
        await call(app.rules, "run_now", rule)
        assert await call(app.rules, "delete", await call(app.rules, "create", job, "gone", "@yearly"))
        await call(app.events, "publish", label, AWKWARD)

    async def main():
        for form in forms:
            connection = await user.open(form)
            await write(connection, f"undone-{form}")  # as the first statement, which no driver has begun for
            await done(connection.rollback())
            await write(connection, form)
            await done(connection.commit())
            await done(connection.close())

    forms = ["connection", "session", "scoped"]
    asyncio.run(main())
    wait(app)
    assert sorted(seen) == sorted(f"{form} {what}" for form in forms for what in (AWKWARD, "many", "rule"))
    assert {(rule.key, rule.next_run_at) for rule in app.rules.list()} == {(f, at("2026-10-31T23:00Z")) for f in forms}
    assert [name for (name,) in sql(database, "SELECT name FROM onceper_events ORDER BY id")] == forms


@each_driver
def test_an_effect_and_its_completion_commit_together_or_not_at_all(app, database, driver):
    user = User(database, driver)
    sql(database, "CREATE TABLE ledger (attempt integer)")

    @app.job(backoff=0)
    async def book(run: Run):
        session = await user.open("session")
        try:
            await done(session.execute(text("INSERT INTO ledger VALUES (:n)"), {"n": run.attempt}))
            await user.call(run, "complete_in", session)
            if run.attempt > 1:
                await done(session.commit())
            raise OSError("after the transaction")
        finally:
            await done(session.close())

    async def main():
        await book.aenqueue(None)
        await await_(app)

    asyncio.run(main())
    assert sql(database, "SELECT * FROM ledger") == [(2,)]
    assert app.jobs.counts() == {"done": 1}


@each_driver
def test_what_cannot_be_joined_is_refused_and_nothing_is_written(app, database, driver, postgres, tmp_path):
    job = app.job(lambda payload: None, name="job")
    user, autocommit = User(database, driver), User(database, driver, isolation_level="AUTOCOMMIT")
    other = User(postgres.url() if "://" in database else str(tmp_path / "other.db"), driver)

    async def main():
        closed, unbound = await user.open("connection"), AsyncSession() if user.is_async else Session()
        await done(closed.close())
        for connection, cause in [
            (user.engine, "cannot join a sqlalchemy.*Engine"),
            (sessionmaker(), "cannot join a sqlalchemy.*sessionmaker"),
            (closed, "closed"),
            (unbound, "bind"),
            (await autocommit.open("session"), "autocommit"),
            (await autocommit.open("connection"), "autocommit"),
            (await other.open("session"), "open on .*(postgres|other.db), but the jobs live in"),
        ]:
            with pytest.raises(InvalidInput, match=cause):
                await user.call(job, "enqueue", 1, connection=connection)
            if hasattr(connection, "close"):
                await done(connection.close())
        if user.is_async:
            with pytest.raises(InvalidInput, match="aenqueue"):
                job.enqueue(1, connection=await user.open("session"))

    asyncio.run(main())
    assert not app.jobs.counts()


@pytest.mark.parametrize("database", ["postgres", "pgbouncer"], indirect=True)
def test_another_apps_tables_in_another_schema_are_refused(make_app, database):
    job = make_app().job(lambda payload: None, name="job")
    job.enqueue(0)
    sql(database, "CREATE SCHEMA other CREATE TABLE onceper_jobs (LIKE public.onceper_jobs INCLUDING ALL)")
    with Session(User(database, "psycopg2").engine) as session:
        session.execute(text("SET LOCAL search_path = other"))
        with pytest.raises(InvalidInput, match="another server or schema"):
            job.enqueue(1, connection=session)
        session.rollback()
        assert job.enqueue(1, connection=session).created


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_sqlite_with_transactions_begun_by_the_user_is_joined(app, database):
    job = app.job(lambda payload: None, name="job")
    engines = [User(database, "pysqlite", connect_args={"isolation_level": None}).engine]
    event.listen(engines[0], "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    if sys.version_info >= (3, 12):
        engines.append(User(database, "pysqlite", connect_args={"autocommit": False}).engine)
    for engine in engines:
        with engine.connect() as connection:
            job.enqueue("undone", connection=connection)
            connection.rollback()
            job.enqueue("kept", connection=connection)
            with connection.begin_nested() as savepoint:
                job.enqueue("undone", connection=connection)
                savepoint.rollback()
            connection.commit()
    assert [record.payload for record in app.jobs.list()] == ["kept"] * len(engines)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_deferred_transaction_is_not_made_to_read_first_which_would_keep_it_from_waiting(make_app, database):
    make_app().pause("other")
    job, read = make_app().job(lambda payload: None, name="job"), []
    with closing(connect(database, isolation_level=None)) as connection, closing(connect(database)) as worker:

        def commit_elsewhere(statement):
            if statement.startswith("INSERT") and not read:
                read.append(worker.execute("DELETE FROM onceper_pauses"))
                worker.commit()

        connection.execute("BEGIN")
        connection.set_trace_callback(commit_elsewhere)
        assert job.enqueue(1, connection=connection).created
    assert read


def test_a_drivers_row_and_cursor_factories_change_nothing(app, database):
    job = app.job(lambda payload: None, name="job")
    if "://" in database:
        raw = connect(database, row_factory=psycopg.rows.dict_row, cursor_factory=psycopg.RawCursor)
        engine = User(database, "psycopg", connect_args={"cursor_factory": psycopg.ClientCursor}).engine
    else:
        raw, engine = connect(database), User(database, "pysqlite").engine
        raw.row_factory = lambda cursor, row: dict(enumerate(row))
        event.listen(engine, "connect", lambda driver, _: setattr(driver, "row_factory", sqlite3.Row))
    for connection in (raw, engine.connect()):
        rule = app.rules.create(job, AWKWARD, "@daily", connection=connection)
        assert app.rules.pause(rule, connection=connection).payload == AWKWARD
        connection.commit()
        connection.close()
    assert len(app.rules.list(state="paused")) == 2


def test_completing_in_autocommit_fails_the_job_rather_than_repeat_its_effect(app, database):
    sql(database, "CREATE TABLE ledger (id integer)")

    @app.job(backoff=0)
    def book(run: Run):
        options = {"autocommit": True} if "://" in database else {"isolation_level": None}
        with closing(connect(database, **options)) as connection:
            connection.execute("INSERT INTO ledger VALUES (1)")
            run.complete_in(connection)

    key = book.enqueue(None).key
    wait(app)
    assert sql(database, "SELECT * FROM ledger") == [(1,)]
    assert app.jobs.get(key).state == "failed"
    assert "autocommit" in app.jobs.get(key).error
