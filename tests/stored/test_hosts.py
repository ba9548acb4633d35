"""PostgreSQL as hosts set it up."""

import re
from contextlib import closing

import psycopg
import pytest

from onceper import App, Run
from onceper.store import schema
from onceper.testing import run_until, wait
from tests.support import connect, sql, until
from tests.test_docs import page_named

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)
existing = pytest.mark.parametrize("exists_already", [False, True])


def install_format_1(database):
    sql(database, schema.migrations("postgres")[0])


def add_role(database, name):
    sql(database, f"DO $$ BEGIN CREATE ROLE {name} LOGIN; EXCEPTION WHEN duplicate_object THEN END $$")


def test_a_server_that_rounds_floats_completes_every_job(database):
    sql(database, f"ALTER DATABASE {database.rpartition('/')[2]} SET extra_float_digits = 0")
    sql(database, "CREATE TABLE ledger (number integer)")
    app = App(database)

    @app.job(attempts=1)
    def book(number: int, run: Run):
        with connect(database) as connection:
            connection.execute("INSERT INTO ledger VALUES (%s)", [number])
            run.complete_in(connection)

    for number in range(50):
        book.enqueue(number)
    wait(app)
    assert (app.jobs.counts(), sql(database, "SELECT count(*) FROM ledger")) == ({"done": 50}, [(50,)])
    app.stop()


@existing
@pytest.mark.parametrize("role", ["anon", "authenticated"])
def test_the_roles_of_a_hosts_visitors_can_use_no_table(app, database, role, exists_already):
    add_role(database, role)
    for kind in ("TABLES", "SEQUENCES", "FUNCTIONS"):
        sql(database, f"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON {kind} TO {role}")
    if exists_already:
        install_format_1(database)
    app.job(lambda _: None, name="job").enqueue("private")
    tables = sql(database, "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'")
    with closing(connect(database.replace("//onceper:", f"//{role}:"), autocommit=True)) as visitor:
        for statement in (
            *(f"SELECT * FROM {table}" for (table,) in tables),
            "INSERT INTO onceper_jobs (key) SELECT 1",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                visitor.execute(statement)


def test_a_role_that_may_not_change_the_schema_works_on_after_the_upgrade(make_app, database):
    add_role(database, "shop")
    install_format_1(database)
    sql(database, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO shop")
    make_app().jobs.counts()
    app = make_app(database=database.replace("//onceper:", "//shop:"), migrate=False)
    app.cron("@hourly", lambda: None, name="purge")
    run_until(app, "2026-10-18T11:00Z")
    assert app.jobs.counts() == {"done": 1}


def test_the_manuals_grants_are_all_that_an_app_needs(make_app, database):
    add_role(database, "shop")
    sql(database, "REVOKE ALL ON SCHEMA public FROM PUBLIC")
    make_app().jobs.counts()
    [grants] = re.findall(r"```sql\n(.*?)```", page_named("migrations").read_text(), re.S)
    sql(database, grants)
    app = make_app(database=database.replace("//onceper:", "//shop:"), migrate=False)
    job = app.job(lambda payload: None, name="job", keep="1h")
    app.fan_out(job, "0 13 * * *", period="day", name="listing")(lambda: [1, 2])
    app.rules.create(job, 3, "0 13 * * *")
    app.events.publish("started")
    run_until(app, "2026-10-18T15:00Z")
    assert app.jobs.counts("job") == {"done": 3} and app.status().problems == []


@existing
def test_a_publication_of_all_tables_stops_neither_migrating_nor_pruning(app, database, exists_already):
    sql(database, "CREATE PUBLICATION everything FOR ALL TABLES")
    if exists_already:
        install_format_1(database)
    app.job(lambda _: None, name="job").enqueue(None)
    run_until(app, "2026-11-01T00:00Z")
    assert sql(database, "SELECT count(*) FROM onceper_jobs") == [(0,)]
    lacking = """SELECT relname FROM pg_class c WHERE starts_with(relname, 'onceper') AND relkind = 'r'
        AND relreplident <> 'f' AND NOT EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""
    assert sql(database, lacking) == []


def test_a_chore_that_keeps_failing_is_a_problem_and_stops_no_other(app, database, virtual):
    app.job(lambda _: None, name="job").enqueue(None)
    wait(app)
    sql(database, "CREATE PUBLICATION everything FOR ALL TABLES")
    sql(database, "ALTER TABLE onceper_total_changes REPLICA IDENTITY DEFAULT")
    virtual.advance("8d")
    app.start()
    [problem] = until(lambda: app.status().problems)
    assert problem.kind == "upkeep_failing" and "replica identity" in problem.message
    assert sql(database, "SELECT count(*) FROM onceper_jobs") == [(0,)]
    sql(database, "ALTER TABLE onceper_total_changes REPLICA IDENTITY FULL")
    until(lambda: app.status().healthy)
