import asyncio
import logging
import sqlite3
import threading
from contextlib import closing

import psycopg
import pytest
import sqlalchemy
from psycopg import sql
from sqlalchemy.ext.asyncio import create_async_engine

from onceper import App
from onceper.dev import records
from onceper.engine.capture import runs
from tests.support import connect, until

log = logging.getLogger("shop")
only_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def app(make_app):
    return make_app(dev=True)


def record_of(app, function):
    app.cron("@yearly", function, name="work")
    app.run_cron("work")
    return records(app).cron_runs()[0]


def texts(entries):
    return [entry.text for entry in entries]


def test_a_record_has_the_users_statements_without_values_and_none_of_ours(app, database):
    mark = "%s" if database.startswith("postgresql:") else "?"
    later = app.job(lambda payload: None, name="later")

    def work():
        later.enqueue(1)
        with closing(connect(database)) as connection:
            connection.execute("CREATE TABLE people (name text)")
            log.warning("adding %d", 2)
            connection.cursor().executemany(f"INSERT INTO people VALUES ({mark})", [["Ada"], ["Bo"]])
            later.enqueue(2, connection=connection)
            assert list(connection.execute(f"SELECT name FROM people WHERE name = {mark}", ["Ada"])) == [("Ada",)]

    record = record_of(app, work)
    assert texts(record.timeline) == [
        "CREATE TABLE people (name text)",
        "adding 2",
        f"INSERT INTO people VALUES ({mark})",
        f"SELECT name FROM people WHERE name = {mark}",
    ]
    assert all(s.duration > 0 and s.where.startswith("test_records.py:") and not s.error for s in record.statements)
    assert records(app).for_key(record.key) == [record]


@only_sqlite
def test_sqlite_keeps_the_users_own_classes(app):
    class Rows(sqlite3.Cursor):
        def execute(self, text):
            return super().execute(text.upper())

    class Mine(sqlite3.Connection):
        def cursor(self):
            return super().cursor(Rows)

    def work():
        with closing(sqlite3.connect(":memory:", factory=Mine)) as connection:
            connection.row_factory = sqlite3.Row
            assert isinstance(connection, Mine) and isinstance(connection.cursor(), Rows)
            assert connection.cursor().execute("select 1 as n").fetchone()["n"] == 1
            assert connection.execute("select 2 as n").fetchmany(size=1)[0]["n"] == 2
            connection.executescript("select 3; select 4")

    assert texts(record_of(app, work).statements) == ["SELECT 1 AS N", "select 2 as n", "select 3; select 4"]


@only_postgres
def test_every_way_to_run_a_statement_in_psycopg_counts_once(app, database):
    later = app.job(lambda payload: None, name="later")
    composed = sql.SQL("SELECT {} AS {}").format("secret", sql.Identifier("n"))

    async def work():
        with psycopg.connect(database) as connection:
            connection.execute(composed)
            assert list(connection.cursor().stream("SELECT 1")) == [(1,)]
            with connection.cursor("named") as named:
                named.execute(query="SELECT 2")
            with connection.cursor().copy("COPY (SELECT 3) TO STDOUT") as copy:
                assert list(copy.rows()) == [("3",)]
        async with await psycopg.AsyncConnection.connect(database) as connection:
            await connection.execute("SELECT pg_sleep(%s)", [0.05])
            await later.aenqueue(1, connection=connection)
            assert [row async for row in connection.cursor().stream("SELECT 4")] == [(4,)]
            async with connection.cursor().copy("COPY (SELECT 5) TO STDOUT") as copy:
                assert [row async for row in copy.rows()] == [("5",)]

    record = record_of(app, work)
    assert texts(record.statements) == [
        'SELECT %s AS "n"',
        "SELECT 1",
        "SELECT 2",
        "COPY (SELECT 3) TO STDOUT",
        "SELECT pg_sleep(%s)",
        "SELECT 4",
        "COPY (SELECT 5) TO STDOUT",
    ]
    assert record.statements[4].duration >= 0.05


@pytest.mark.parametrize(
    ("database", "driver"),
    [
        ("sqlite", "pysqlite"),
        ("sqlite", "aiosqlite"),
        ("postgres", "psycopg"),
        ("postgres", "psycopg_async"),
        ("postgres", "asyncpg"),
    ],
    indirect=["database"],
)
def test_sqlalchemy_counts_once_whatever_its_driver(app, database, driver):
    url = database.replace(":", f"+{driver}:", 1) if "://" in database else f"sqlite+{driver}://"

    def queries(connection):
        connection.exec_driver_sql("SELECT 101")
        with pytest.raises(sqlalchemy.exc.DBAPIError):
            connection.exec_driver_sql("SELECT 102 FROM nowhere")
        with closing(sqlite3.connect(":memory:")) as other:
            other.execute("SELECT 103")

    def work():
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            queries(connection)

    async def async_work():
        async with create_async_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            await connection.run_sync(queries)

    record = record_of(app, work if driver in ("pysqlite", "psycopg") else async_work)
    mine = [(s.text, bool(s.error), s.duration > 0) for s in record.statements if "SELECT 10" in s.text]
    assert mine == [("SELECT 101", False, True), ("SELECT 102 FROM nowhere", True, True), ("SELECT 103", False, True)]


@only_sqlite
def test_concurrent_runs_never_mix(app):
    shared, lock = sqlite3.connect(":memory:", check_same_thread=False), threading.Lock()
    threads, tasks = threading.Barrier(4), asyncio.Barrier(4)

    def step(number):
        with lock:
            shared.execute(f"SELECT {number}")
        log.info("I am %d", number)

    @app.job(name="thread")
    def on_thread(number: int):
        for _ in range(3):
            threads.wait(20)
            step(number)

    @app.job(name="task")
    async def on_loop(number: int):
        for _ in range(3):
            await tasks.wait()
            await asyncio.to_thread(step, number)

    keys = [(on_thread if number % 2 else on_loop).enqueue(number).key for number in range(8)]
    app.start()
    until(lambda: step(99) or all(app.jobs.get(key).state == "done" for key in keys))
    for number, key in enumerate(keys):
        [record] = records(app).for_key(key)
        assert texts(record.timeline) == [f"SELECT {number}", f"I am {number}"] * 3


@only_sqlite
def test_errors_and_log_lines_are_redacted_and_the_users_handlers_see_no_change(app, caplog):
    url = "https://bo:" + "hunter2@example.com/hook?token=abc"

    @app.cron("@yearly", name="work")
    def work():
        log.info("calling %s", url)
        logging.getLogger("shop.loud").info("heard")
        raise ValueError(f"no answer from {url}")

    with caplog.at_level("INFO", "shop.loud"), pytest.raises(ValueError):
        app.run_cron("work")
    [record] = records(app).cron_runs()
    assert texts(record.logs) == ["calling https://example.com", "heard"]
    assert record.error == "ValueError: no answer from https://example.com"
    assert "in work" in record.stack.splitlines()[1] and record.stack.endswith(record.error)
    assert [(r.message, r.funcName) for r in caplog.records if r.name.startswith("shop")] == [("heard", "work")]


@only_sqlite
def test_records_are_bounded_and_jobs_do_not_push_out_crons(app):
    job = app.job(lambda payload: None, name="job")

    def work():
        with closing(sqlite3.connect(":memory:")) as connection:
            for _ in range(runs.MAX_ENTRIES + 7):
                connection.execute("SELECT 1")
        for _ in range(100):
            log.warning("word " * 10_000)

    record = record_of(app, work)
    assert len(record.statements) == runs.MAX_ENTRIES
    assert record.left_out == 7 + 100 - len(record.logs)
    assert sum(map(len, texts(record.logs))) < runs.MAX_CHARS + 2 * runs.MAX_ENTRY_CHARS
    keys = [job.enqueue(number).key for number in range(runs.MAX_RUNS + 5)]
    app.start()
    until(lambda: app.jobs.counts(name="job").get("done") == len(keys))
    assert sum(len(records(app).for_key(key)) for key in keys) == runs.MAX_RUNS
    assert records(app).cron_runs() == [record]


def test_an_app_outside_development_records_nothing_beside_one_inside():
    App(":memory:", dev=True)
    app = App(":memory:")
    assert records(app) is None and app.registry.middleware == []


def test_outside_development_nothing_is_patched_or_imported(project):
    project.write("""
        import logging, sqlite3, sys
        hooks = lambda: (sqlite3.connect, logging.Logger.info, logging.Logger.callHandlers)
        before = hooks()
        from onceper import App
        from onceper.web import toolbar
        app = App(":memory:", zone="UTC")
        app.cron("@yearly", lambda: None, name="work")
        app.run_cron("work")
        assert toolbar(print, app) is print and hooks() == before
        print([name for name in sys.modules if name.startswith(("onceper.dev.", "psycopg", "sqlalchemy", "jinja2"))])
    """)
    process = project.python("jobs.py")
    process.wait()
    assert process.output() == "[]\n"


@pytest.mark.parametrize("flag", [True, False], ids=["run --dev", "dev=True"])
def test_connect_imported_by_name_and_a_connection_opened_before_the_run(project, flag):
    opening = 'early = connect(":memory:", check_same_thread=False)'
    project.write(f"""
        from sqlite3 import connect
        from onceper import App, Run
        from onceper.dev import records
        {opening if flag else ""}
        app = App("jobs.db", zone="UTC", dev={not flag})
        {"" if flag else opening}

        @app.cron("@every 1s")
        def work(run: Run):
            early.execute("SELECT 1")
            print("recorded", [statement.text for statement in records(app).for_key(run.key)[0].statements])
    """)
    worker = project.worker(*["--dev"] * flag)
    until(lambda: "]\n" in worker.output())
    assert "recorded ['SELECT 1']" in worker.output()


@only_sqlite
def test_a_record_has_sql_as_it_ran_and_lines_however_they_were_logged(app, caplog):
    def work():
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("create table users(password, name)")
            connection.execute("update users set password=?,name=?", ["secret", "Ada"])
            connection.execute("update users set password='secret',name='https://a.test/secret'")
        logging.LoggerAdapter(log, {}).info("by an %s", "adapter")
        log.log(logging.INFO, "by level")
        log.info("with its stack", exc_info=ValueError("why"))
        logging.LoggerAdapter(log, {}).warning("once")

    record = record_of(app, work)
    assert texts(record.statements)[1:] == [
        "update users set password=?,name=?",
        "update users set password='***',name='https://a.test'",
    ]
    assert texts(record.logs) == ["by an adapter", "by level", "with its stack\nValueError: why", "once"]
    assert [(line.message, line.funcName) for line in caplog.records if line.name == "shop"] == [("once", "work")]


@only_sqlite
def test_another_process_sees_a_record_fill_and_sees_that_its_process_died(app, database, project):
    project.write(f"""
        import logging, threading
        from onceper import App
        app = App({database!r}, zone="UTC", dev=True)

        @app.cron("@yearly")
        def quick():
            logging.getLogger("shop").info("quick")

        @app.cron("@yearly")
        def slow():
            logging.getLogger("shop").info("halfway")
            threading.Event().wait()
    """)
    process = project.python("-c", "from jobs import app; app.run_cron('quick'); app.run_cron('slow')")

    def seen():
        return [(record.outcome, texts(record.logs)) for record in records(app).cron_runs()]

    until(lambda: seen() == [(None, ["halfway"]), ("ok", ["quick"])])
    process.kill()
    process.wait()
    assert seen() == [("worker_lost", ["halfway"]), ("ok", ["quick"])]
