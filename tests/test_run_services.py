"""Services that each run gets for itself."""

import asyncio
import sqlite3
import threading
from collections.abc import AsyncIterator, Iterator

import pytest
import sqlalchemy
from sqlalchemy.orm import Session

from onceper import App, BuildError, Refused, Request, Run
from onceper.testing import Receiver, wait
from tests.support import sql


class Unit:
    pass


def test_a_failed_jobs_insert_is_not_committed_by_the_next(app, database):
    sql(database, "CREATE TABLE ledger (number integer)")
    url = database.replace("postgresql:", "postgresql+psycopg:") if "://" in database else f"sqlite:///{database}"
    engine = sqlalchemy.create_engine(url)

    @app.service
    def session() -> Iterator[Session]:
        with Session(engine) as session:
            yield session

    @app.service
    class Ledger:
        def __init__(self, session: Session) -> None:
            self.session = session

    @app.job(attempts=1)
    def book(number: int, ledger: Ledger, session: Session):
        ledger.session.execute(sqlalchemy.text(f"INSERT INTO ledger VALUES ({number})"))
        assert number == 2
        session.commit()

    for number in (1, 2):
        book.enqueue(number)
        wait(app)
    engine.dispose()
    assert sql(database, "SELECT number FROM ledger") == [(2,)]


def test_a_connection_is_made_and_closed_on_its_handlers_thread(app):
    made = []

    @app.service
    def connection() -> sqlite3.Connection:
        made.append(sqlite3.connect(":memory:"))
        return made[-1]

    @app.job
    def query(_: int, connection: sqlite3.Connection):
        connection.execute("SELECT 1")

    query.enqueue_many(range(3))
    wait(app)
    assert (len(made), app.jobs.counts()) == (3, {"done": 3})
    with pytest.raises(Refused, match="each run gets its own Connection"):
        app.resolve(sqlite3.Connection)


@pytest.mark.parametrize("async_service", [False, True])
@pytest.mark.parametrize("async_handler", [False, True])
@pytest.mark.parametrize(
    ("handler_raises", "closing_raises", "state"),
    [(None, None, "done"), (KeyError, None, "failed"), (None, OSError, "unknown"), (KeyError, OSError, "failed")],
)
def test_it_is_closed_with_the_runs_error_before_the_outcome_is_recorded(
    app, async_service, async_handler, handler_raises, closing_raises, state
):
    seen = []

    def plain_unit(run: Run) -> Iterator[Unit]:
        error = None
        try:
            yield Unit()
        except KeyError:  # which it cannot swallow
            error = KeyError
        seen.append((error, app.jobs.get(run.key).state))
        if closing_raises:
            raise closing_raises

    async def async_unit(run: Run) -> AsyncIterator[Unit]:
        task, steps = asyncio.current_task(), plain_unit(run)
        try:
            yield next(steps)
        except KeyError as error:
            with pytest.raises(StopIteration):
                steps.throw(error)
        else:
            next(steps, None)
        assert task is asyncio.current_task()

    def plain(_: None, unit: Unit):
        if handler_raises:
            raise handler_raises

    async def on_loop(_: None, unit: Unit):
        plain(None, unit)

    app.service(scope="run")(async_unit if async_service else plain_unit)
    key = app.job(on_loop if async_handler else plain, attempts=1).enqueue(None).key
    wait(app)
    assert (seen, app.jobs.get(key).state) == ([(handler_raises, "running")], state)


def test_a_run_that_is_cut_off_rolls_back(app):
    began, errors = threading.Event(), []

    @app.service(scope="run")
    def unit() -> Iterator[Unit]:
        try:
            yield Unit()
        except Exception as error:
            errors.append(str(error))

    @app.job
    def waits(_: None, run: Run, unit: Unit):
        began.set()
        run.cancelled.wait()

    waits.enqueue(None)
    app.start()
    assert began.wait(30)
    app.stop(0)
    assert errors == ["the worker was stopped before the run ended"]


def test_a_delivery_that_was_sent_is_done_although_closing_fails(app, caplog):
    @app.service(scope="run")
    def unit() -> Iterator[Unit]:
        yield Unit()
        raise OSError(f"after {len(receiver.requests)} request")

    with Receiver() as receiver:

        @app.delivery(allow_private=True)
        def hook(_: None, unit: Unit) -> Request:
            return Request(receiver.url)

        hook.enqueue(None)
        wait(app)
    assert (app.jobs.counts(), len(receiver.requests)) == ({"done": 1}, 1) and "after 1 request" in caplog.text


def test_a_listing_has_its_own_until_it_ends_also_in_a_replay_and_a_dry_run(app):
    events = []

    @app.service(scope="run")
    def unit() -> Iterator[Unit]:
        yield Unit()
        events.append("closed")

    @app.fan_out(app.job(lambda customer: None, name="bill"), "@monthly", period="month")
    def customers(unit: Unit):
        yield 1
        events.append("listed")

    app.dry_run("bill", "2026-10")
    app.replay("bill", "2026-10")
    assert events == ["listed", "closed"] * 2


def test_a_service_for_the_whole_app_cannot_hold_one_of_a_run():
    app = App(":memory:")
    app.service(Unit, scope="run")

    @app.service(scope="app")
    class Cache:
        def __init__(self, unit: Unit) -> None: ...

    with pytest.raises(BuildError, match="serves the whole app, so it cannot have a run's Unit"):
        app.build()
