"""An address means what it means to SQLAlchemy or to libpq, and a function may give a new one for each connection."""

import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, create_engine, make_url, text

from onceper import App
from onceper.errors import DatabaseError
from onceper.store.address import as_text, read
from onceper.store.drivers import pool
from tests.orm.shop import Shop
from tests.servers import Postgres, Standby
from tests.support import sql, until


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgres://me:p%40ss+word@db:5433/shop?sslmode=require&application_name=a+b",
        "postgresql://[::1]:5433/caf%C3%A9",
        "postgresql://%2Fvar%2Frun%2Fpostgresql/shop",
        "postgresql:///shop?host=/var/run/postgresql&port=5433",
        "postgresql://db:5432/shop?user=me@server&password=a+b",
        "postgresql://?host=%3A%3A1&dbname=a%40b",
        "postgresql://db/shop?options=-c%20TimeZone%3DEtc/GMT+2",
        "postgresql://db/shop?ssl=true",
        "postgresql://db/shop?requiressl=1",
        "postgresql://one:1,two,[::1]:3/shop?target_session_attrs=any",
    ],
)
def test_a_url_means_what_it_means_to_libpq(url):
    assert read(url) == conninfo_to_dict(url)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:two words@db/shop",
        "postgresql://me:a/b?c#d@db:5433/shop",
        "postgresql://me@server:secret@db/shop",
        "postgresql://db/shop?options=-c+search_path%3Dpublic",
        "postgresql+psycopg://db/shop?application_name=my+shop&options=-c+a%3D1+-c+b%3D%2B2",
        "postgresql+psycopg2://me@/shop?host=one:1&host=two:2&target_session_attrs=any",
        "postgresql+psycopg2://me@/shop?host=one:1",
    ],
)
def test_a_url_means_what_it_means_to_sqlalchemy(url):
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg2"))
    _, expected = engine.dialect.create_connect_args(engine.url)
    assert read(url) == read(as_text(make_url(url))) == {name: str(value) for name, value in expected.items()}


def test_asyncpgs_options_are_translated_or_left_to_it():
    url = "postgresql+asyncpg://db/shop?ssl=verify-full&prepared_statement_cache_size=0"
    assert read(url) == {"host": "db", "dbname": "shop", "sslmode": "verify-full"}


@pytest.mark.parametrize(
    ("address", "named"),
    [
        ("postgresql://127.0.0.1/shop?sslmod=require", "'sslmod'.*did you mean 'sslmode'"),
        ("postgresql://127.0.0.1/shop?pgbouncer=true", "'pgbouncer'"),
        ("sqlite:///file:shop.db?mode=ro&uri=true", "mode="),
        ("sqlite:///file::memory:?cache=shared&uri=true", "cache="),
        ("~nobody-at-all/jobs.db", "nobody-at-all"),
    ],
)
def test_what_cannot_be_followed_is_named(address, named):
    with pytest.raises(DatabaseError, match=named):
        App(address).jobs.counts()


@pytest.mark.parametrize("path", ["caf%C3%A9.db", "a+b c.db?timeout=5", "file:shop.db?mode=rwc&uri=true"])
@pytest.mark.parametrize("as_object", [False, True])
def test_a_sqlite_url_opens_the_engines_file(path, as_object, tmp_path, monkeypatch):
    if "%" in path and not as_object and sqlalchemy.__version__.startswith("2.0."):
        pytest.skip("before 2.1, SQLAlchemy reads no escape in a path")
    monkeypatch.chdir(tmp_path)
    engine = create_engine(f"sqlite:///{path}")
    app = App(engine.url if as_object else f"sqlite:///{path}")
    app.job(lambda payload: None, name="job").enqueue(1)
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM onceper_jobs")) == 1
    app.stop()
    engine.dispose()


def test_an_escaped_memory_url_makes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert App("sqlite:///%3Amemory%3A").jobs.counts() == {}
    assert list(tmp_path.iterdir()) == []


def test_a_server_that_is_too_old_is_refused_by_name(postgres, monkeypatch):
    [(version,)] = sql(postgres.url(), "SHOW server_version")
    monkeypatch.setattr(pool, "OLDEST_SERVER", 99)
    with pytest.raises(DatabaseError, match=f"needs PostgreSQL 99 or newer.* is on {version.split()[0]}"):
        App(postgres.url()).jobs.counts()


@pytest.fixture(scope="module")
def guarded():
    """A server that asks the role `shop` for its password."""
    server = Postgres(fsync="off", password_encryption="scram-sha-256")  # the default only from version 14
    rules = server.folder / "data/pg_hba.conf"
    rules.write_text("host all shop 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
    with server:
        sql(server.url(), "CREATE ROLE shop LOGIN SUPERUSER")
        yield server


def change_password(server, password):
    sql(server.url(), f"ALTER ROLE shop PASSWORD '{password}'")
    sql(server.url(), "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop'")
    until(lambda: not sql(server.url(), "SELECT 1 FROM pg_stat_activity WHERE usename = 'shop' AND state = 'idle'"))


def test_an_engines_url_brings_its_password_and_options(guarded):
    database = guarded.new_database()
    sql(database, "CREATE SCHEMA jobs")
    change_password(guarded, password := "a b+c/d@e%")
    name, query = database.rpartition("/")[2], {"options": "-c search_path=jobs", "application_name": "my shop"}
    app = App(URL.create("postgresql", "shop", password, "127.0.0.1", guarded.port, name, query))
    app.job(lambda payload: None, name="job").enqueue(1)
    assert sql(database, "SELECT count(*) FROM jobs.onceper_jobs") == [(1,)]
    assert sql(database, "SELECT 1 FROM pg_stat_activity WHERE application_name = 'my shop'")
    app.stop()


def test_a_worker_goes_on_after_its_token_has_changed_and_its_source_has_failed(guarded):
    database, tokens, asked, ran = guarded.new_database(), ["first"], [], []

    def address():
        asked.append(len(tokens))
        return f"postgresql://shop:{tokens[-1]}@{database.rpartition('@')[2]}"

    change_password(guarded, "first")
    worker, producer = App(address), App(database)
    worker.job(lambda payload: ran.append(payload), name="job")
    job = producer.job(lambda payload: None, name="job")
    assert asked == []
    with worker:
        job.enqueue(1)
        until(lambda: producer.jobs.counts() == {"done": 1})
        tokens.clear()
        change_password(guarded, "second")
        until(lambda: 0 in asked)
        with pytest.raises(DatabaseError, match="the function that names the database raised IndexError"):
            worker.jobs.counts()
        tokens.append("second")
        job.enqueue(2)
        until(lambda: producer.jobs.counts() == {"done": 2})
    producer.stop()
    assert ran == [1, 2]


def test_the_command_uses_an_apps_function(project):
    project.write("""
        from onceper import App
        app = App(lambda: "jobs.db", migrate=False)
    """)
    for command in ("migrate", "jobs"):
        done = project.command("--app", "jobs:app", command)
        assert done.returncode == 0, done.stderr
    assert (project.folder / "jobs.db").exists()


def test_djangos_settings_are_read_for_each_connection(guarded, project):
    change_password(guarded, "first")
    shop = Shop(project, guarded.new_database())
    shop.set('POSTGRES |= {"USER": "shop", "PASSWORD": "first"}')
    script = """
from django.db import connection
from onceper.django import app

app.jobs.counts()
others = "FROM pg_stat_activity WHERE usename = 'shop' AND pid <> pg_backend_pid()"
with connection.cursor() as cursor:
    cursor.execute("ALTER ROLE shop PASSWORD 'second'")
    cursor.execute(f"SELECT pg_terminate_backend(pid) {others}")
    while cursor.fetchall():
        cursor.execute(f"SELECT 1 {others}")
connection.settings_dict["PASSWORD"] = "second"
print("jobs:", app.jobs.counts().total())
"""
    assert "jobs: 0" in shop.manage("shell", "-c", script)


def test_of_a_list_of_hosts_the_one_that_takes_writes_is_used():
    with Postgres(fsync="off") as primary, Standby(primary) as standby:
        app = App(f"postgresql://onceper@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres")
        assert app.job(lambda payload: None, name="job").enqueue(1).created
        app.stop()
