"""`result=True`: a job keeps what it returned."""

import itertools
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from onceper import Run, testing
from onceper.model import transitions
from onceper.model.job import Row
from onceper.model.outcome import Cause, Result
from onceper.ops.plain import plain
from tests.support import connect


@dataclass
class Invoice:
    total: Decimal
    due: datetime
    pdf: bytes


INVOICE = Invoice(Decimal("19.90"), datetime(2026, 11, 1, tzinfo=ZoneInfo("Europe/Paris")), b"\xff\x00")


def finished(app, job, payload=None):
    key = job.enqueue(payload).key
    with app:
        testing.wait(app)
    return app.jobs.get(key)


def test_a_result_reads_back_in_its_declared_type(app):
    @app.job(result=True)
    async def bill() -> Invoice:
        return INVOICE

    record = finished(app, bill)
    assert (record.state, record.error, record.result) == ("done", None, INVOICE)
    assert record.result.due.tzinfo == ZoneInfo("Europe/Paris")
    assert [one.result for one in app.jobs.list()] == [INVOICE]


def test_jobs_with_and_without_a_result_are_finished_together(app):
    kept = app.job(lambda number: number or None, name="kept", result=True)
    dropped = app.job(lambda number: number, name="dropped")
    for job in kept, dropped:
        job.enqueue_many(range(100))
    with app:
        testing.wait(app)
    assert {one.payload: one.result for one in app.jobs.list(name=kept)} == {n: n or None for n in range(100)}
    assert {(one.state, one.result_json) for one in app.jobs.list(name=dropped)} == {("done", None)}


def test_without_the_code_or_with_another_type_it_is_plain_json(app, make_app):
    @app.job(result=True)
    def bill() -> dict[str, Decimal]:
        return {"total": Decimal("1.50")}

    def changed() -> Invoice: ...

    key, newer = finished(app, bill).key, make_app()
    newer.job(changed, name="bill", result=True)
    assert make_app().jobs.get(key).result == newer.jobs.get(key).result == {"total": "1.50"}


def test_it_is_shown_only_with_payloads(app):
    record = finished(app, app.job(lambda _: {"iban": "FR76"}, name="work", result=True))
    assert "FR76" not in f"{record!r} {plain(record)}"
    assert plain(record, payloads=True)["result"] == {"iban": "FR76"}


def test_a_value_that_cannot_be_kept_neither_fails_nor_repeats_the_job(app, caplog):
    values = {
        "a value of type": threading.Lock(),
        "the limit is 1 MiB": "x" * 2**20,
        "NaN": [float("nan")],
        "iterator": itertools.count(),
        "surrogate": "\ud800",
    }
    work = app.job(lambda reason: values[reason], name="work", result=True)
    work.enqueue_many(list(values))
    with app:
        testing.wait(app)
    for record in app.jobs.list():
        assert (record.state, record.attempt, record.error_class) == ("done", 1, "result_not_kept")
        assert record.result is None
        assert record.payload in record.error
    assert caplog.text.count("its result was not kept") == len(values)


def test_a_value_of_the_wrong_type_is_not_kept(app):
    @app.job(result=True)
    def bill() -> Invoice:
        return "paid"

    record = finished(app, bill)
    assert (record.state, record.result) == ("done", None)
    assert "result has the wrong type" in record.error


def test_a_job_that_completes_in_its_own_transaction_keeps_its_result(app, database):
    @app.job(result=True)
    def work(_: None, run: Run) -> int:
        with closing(connect(database)) as connection, connection:
            connection.execute("UPDATE onceper_jobs SET depth = depth WHERE key = ''")
            run.complete_in(connection)
        return 7

    assert finished(app, work).result == 7
    assert app.jobs.counts() == {"done": 1}


def test_a_cron_keeps_its_result(app):
    app.cron("@hourly", lambda: 7, name="count", result=True)
    with app:
        testing.run_until(app, "2026-10-18T13:30:00+02:00")
    assert [record.result for record in app.jobs.list(state="done")] == [7]


@pytest.mark.parametrize("state", ["unknown", "queued", "done"])
def test_a_late_success_brings_its_result(state):
    row = Row(**dict.fromkeys(Row._fields))._replace(state=state)
    late = transitions.late(row, Result(Cause.OK, value="7"), 1)
    assert (late.state, late.result) == ("done", "7")
    assert transitions.late(late, Result(Cause.OK, value="8"), 2) is None
