"""Databases that an earlier onceper left behind. Each later migration must keep these tests passing."""

from contextlib import closing
from pathlib import Path

import pytest

from onceper import Refused
from onceper.model.job import State
from onceper.store import Store, schema
from onceper.testing import Clock, Receiver, run_until, wait
from tests.stored.shop import Shop
from tests.support import connect, sql

FOLDER = Path(__file__).parent
VERSIONS = sorted({file.stem.partition("-")[2] for file in FOLDER.glob("*.sql")})
SHAPE = {
    "sqlite": "SELECT name, sql FROM sqlite_master WHERE name LIKE 'onceper%'",
    "postgres": """SELECT table_name,
        concat_ws(' ', column_name, data_type, is_nullable, column_default, collation_name)
        FROM information_schema.columns WHERE table_schema = 'public'
        UNION ALL SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'public'
        UNION ALL SELECT proname, prosrc FROM pg_proc WHERE proname LIKE 'onceper%'
        UNION ALL SELECT tgname, pg_get_triggerdef(oid) FROM pg_trigger""",
}


def dialect(database):
    return "postgres" if database.startswith("postgresql:") else "sqlite"


@pytest.fixture(params=VERSIONS)
def stored(request, database):
    text = (FOLDER / f"{dialect(database)}-{request.param}.sql").read_text("utf-8")
    with closing(connect(database)) as connection:
        getattr(connection, "executescript", connection.execute)(text)
        connection.commit()
    return database


def test_the_newest_schema_has_a_stored_database():
    assert int(VERSIONS[-1]) == len(schema.migrations("sqlite")) == len(schema.migrations("postgres"))


def test_a_stored_database_migrates_to_the_shape_of_a_new_one(stored, tmp_path, request):
    kind = dialect(stored)
    new = request.getfixturevalue("postgres").new_database() if kind == "postgres" else str(tmp_path / "new.db")
    for address in (stored, new):
        with closing(Store(address).database) as database:
            database.read("SELECT 1")
    advice = "a released migration must not change; for one that is not released, run `python -m tests.stored.make`"
    assert sorted(sql(stored, SHAPE[kind])) == sorted(sql(new, SHAPE[kind])), advice


def test_the_work_of_a_stored_database_is_finished_and_none_is_repeated(stored):
    before = dict(sql(stored, "SELECT key, state FROM onceper_jobs"))
    assert set(before.values()) == set(State)
    with Receiver() as receiver:
        shop = Shop(stored, Clock("2026-10-18T12:05Z"), receiver.url)
        with shop.app as app:
            run_until(app, "2026-10-19T12:00Z")
            [weekly] = [key for key in shop.effects if key.endswith("2026-10-19T07:00:00Z")]
            assert app.rules.get(app.jobs.get(weekly).rule_id).key == "weekly"
            assert sorted(shop.effects) == sorted(
                [
                    *("mail:later", "mail:stumbles", "index:hangs"),
                    *(weekly, "purge:2026-10-19T01:00:00Z", "digest:ann:2026-10-19", "digest:zoë:2026-10-19"),
                ]
            )
            assert [request.key for request in receiver.requests] == ["hook:hangs"]  # it had no mark
            unknown = {"mail:doubts", "mail:hangs", "hook:doubts", "hook:unanswered"}
            assert {job.key for job in app.jobs.list(state="unknown")} == unknown
            assert {job.key: job.state for job in app.jobs.list(name="charge")} == dict.fromkeys(
                ["charge:doubts", "charge:unanswered"], "done"
            )
            assert [job.key for job in app.jobs.list(state=["queued", "running"])] == ["report:paused"]
            assert [entry.outcome for entry in app.jobs.get("mail:refuses").history] == ["permanent"]
            assert app.jobs.get("mail:unwanted").state == "cancelled"

            assert not shop.mail.enqueue("fine", key="fine").created
            assert app.jobs.counts("digest", period="2026-10-15") == {"done": 2}
            assert "digest:ann:2026-10-15" not in before
            with pytest.raises(Refused, match="pruned"):
                app.replay("digest", "2026-10-15")

            shop.effects.clear()
            app.resume(shop.report)
            app.jobs.retry("mail:refuses")
            app.jobs.resolve("hook:unanswered", happened=False)
            wait(app)
            assert sorted(shop.effects) == ["mail:refuses", "report:paused"]
            assert receiver.effects == {"hook:hangs": 1, "hook:unanswered": 1}
