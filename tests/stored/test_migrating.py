import fcntl
import threading
from contextlib import closing

import pytest

from onceper.errors import DatabaseError
from onceper.store import schema
from onceper.testing import wait
from tests.support import connect, sql, until

everywhere = pytest.mark.parametrize("database", ["sqlite", "postgres", "pgbouncer"], indirect=True)
TABLES = "jobs workers worker_names names schedules rules events pauses periods limits minutes counts schema"


def contents(database):
    return {table: sorted(sql(database, f"SELECT * FROM onceper_{table}"), key=repr) for table in TABLES.split()}


@pytest.mark.long
@everywhere
def test_eight_processes_migrate_an_empty_database_at_once(database, project):
    project.write("""
        import fcntl, sys
        from onceper import App

        app = App(sys.argv[1])
        job = app.job(lambda payload: None, name="job")
        app.registry.runtime.store  # loads the driver, and opens nothing
        print("ready")
        fcntl.flock(open("gate"), fcntl.LOCK_SH)
        job.enqueue(None, key=sys.argv[2])
    """)
    with open(project.folder / "gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        processes = [project.python("jobs.py", database, str(number)) for number in range(8)]
        until(lambda: all(process.output() for process in processes), timeout=120)
    assert [(process.wait(), process.output()) for process in processes] == [(0, "ready\n")] * 8
    assert sql(database, "SELECT version FROM onceper_schema") == [(len(schema.migrations("sqlite")),)]
    assert sql(database, "SELECT count(*) FROM onceper_jobs") == [(8,)]


@everywhere
@pytest.mark.parametrize("used_before", [False, True])
def test_code_that_the_schema_no_longer_serves_is_refused_and_touches_nothing(make_app, database, used_before):
    def replica():
        app = make_app()
        return app, app.job(lambda payload: None, name="job")

    app, job = replica()
    key, rule = job.enqueue(None).key, app.rules.create(job, None, "@daily")
    with closing(connect(database)) as mine:
        calls = [
            lambda app, job: app.start(),
            lambda app, job: job.enqueue(None),
            lambda app, job: job.enqueue(None, connection=mine),
            lambda app, job: job.enqueue_many([None]),
            lambda app, job: app.jobs.cancel(key),
            lambda app, job: app.pause(),
            lambda app, job: app.events.publish("news", 1),
            lambda app, job: app.events.publish("news", 1, connection=mine),
            lambda app, job: app.rules.create(job, None, "@daily"),
            lambda app, job: app.rules.create(job, None, "@daily", connection=mine),
            lambda app, job: app.rules.pause(rule, connection=mine),
            lambda app, job: app.rules.delete(rule, connection=mine),
        ]
        replicas = [replica() for _ in calls]  # one each, so that none learns from an earlier refusal
        for app, _ in replicas * used_before:
            app.jobs.get(key)
        sql(database, "UPDATE onceper_schema SET version = 99, oldest_code = 99")
        before = contents(database)
        for call, (app, job) in zip(calls, replicas, strict=True):
            with pytest.raises(DatabaseError, match="upgrade onceper"):
                call(app, job)
            mine.commit()
    assert contents(database) == before


@everywhere
def test_a_running_worker_touches_nothing_once_the_schema_has_moved_on(make_app, database, virtual, caplog):
    app, runs, release = make_app(lease="1s"), [], threading.Event()

    @app.job
    def job(payload: str):
        runs.append(payload)
        release.wait(30)

    app.cron("@every 1m", lambda: runs.append("tick"), name="tick")
    app.rules.create(job, "rule", "@every 1m")
    job.enqueue("waiting", delay="1m")
    job.enqueue("running", key="running")
    app.start()
    until(lambda: runs)
    with closing(connect(database)) as migration:
        if database.startswith("postgresql:"):
            migration.execute("LOCK TABLE onceper_schema")  # so that what began before it has committed
        migration.execute("UPDATE onceper_schema SET version = 99, oldest_code = 99")
        migration.commit()
    before = contents(database)
    release.set()
    virtual.advance("1m")
    engine = app.engine
    until(lambda: not engine.lease.good and "upgrade onceper" in str(engine.worker.routine.error))
    assert engine.stalled() and "upgrade onceper" in caplog.text
    assert (contents(database), runs) == (before, ["running"])

    sql(database, "UPDATE onceper_schema SET oldest_code = 1")  # as a rollback would
    until(lambda: app.engine.lease.good and "waiting" in runs)
    assert app.jobs.get("job:running").state == "done" and runs.count("running") == 1


@everywhere
def test_old_code_works_on_through_a_migration_that_still_serves_it(make_app, database, monkeypatch):
    runs = []

    def replica():
        app = make_app()
        return app, app.job(lambda payload: runs.append(payload), name="job")

    running, job = replica()
    running.start()
    job.enqueue("before")
    wait(running)
    released = schema.migrations
    later = f"""ALTER TABLE onceper_jobs ADD COLUMN colour INTEGER NOT NULL DEFAULT 0;
        UPDATE onceper_schema SET version = {len(released("sqlite")) + 1};\n"""
    with monkeypatch.context() as newer:
        newer.setattr(schema, "migrations", lambda dialect: [*released(dialect), later])
        make_app().jobs.counts()
    job.enqueue("during")
    wait(running)
    running.stop()
    restarted, job = replica()
    job.enqueue("after")
    wait(restarted)
    assert runs == ["before", "during", "after"]
    assert sql(database, "SELECT state, colour FROM onceper_jobs") == [("done", 0)] * 3
