"""PostgreSQL plans a worker's statements once, often without statistics. None may come to read a whole lane."""

import re
from contextlib import suppress

import psycopg
import pytest

from onceper.model.job import Lane, Part
from onceper.store.database import placeholders
from onceper.store.turns import Group
from tests.support import connect, sql

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)

TURNS, RESTING = Lane("send").beside(Part.TURNS), Lane("send").beside(Part.RESTING)


def statement_of(app, call):
    """The one statement that the call would send."""
    store, statements = app.registry.runtime.store, []
    store.jobs.lanes()  # which makes the tables
    with pytest.MonkeyPatch.context() as patch, suppress(ValueError):  # The call gets an empty answer.
        for name in ("batch", "read_many"):
            patch.setattr(store.database, name, lambda given, **options: statements.extend(given) or [[]])
        patch.setattr(
            store.database, "read", lambda text, params={}, **options: statements.append((text, params)) or []
        )
        call(store)
    [statement] = statements
    return statement


def explained(database, statement, options=""):
    text, params = statement
    with connect(database, cursor_factory=psycopg.ClientCursor) as connection:
        connection.execute("SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off")
        return str(connection.execute(f"EXPLAIN {options} {placeholders(text)}", params).fetchall())


@pytest.mark.parametrize(
    ("index", "call"),
    [
        ("turns", lambda store: store.turns.subjects(TURNS, after="ada", limit=20)),
        ("turns", lambda store: store.turns.holders(RESTING)),
        ("turns", lambda store: store.turns.release(RESTING, [Group("origin:a", "ada", 20)])),
        ("turns", lambda store: store.turns.count(RESTING, Group("origin:a", None, 20))),
        ("resting", lambda store: store.turns.release_due(RESTING, 0, 20)),
        ("resting", lambda store: store.turns.next_release(RESTING, 0)),
        ("expiring", lambda store: store.jobs.expired(0, {}, 20)),
    ],
)
def test_the_index_of_all_queued_jobs_is_no_rival_to_a_statements_own(app, database, index, call):
    """Where it expects one row, the planner takes the flatter index. A fan-out's jobs leave that one very flat."""
    statement = statement_of(app, call)
    assert f"onceper_jobs_{index}" in explained(database, statement)
    sql(database, f"DROP INDEX onceper_jobs_{index}")
    assert "onceper_jobs_queued" not in explained(database, statement)


def test_the_lanes_are_found_without_reading_a_backlog_that_the_statistics_do_not_know(app, database):
    send = app.job(lambda payload: None, name="send")
    send.enqueue_many(range(100))
    app.jobs.cancel(name=send)
    sql(database, "ANALYZE onceper_jobs")
    send.enqueue_many(range(100))
    plan = explained(database, statement_of(app, lambda store: store.jobs.lanes()), "ANALYZE")
    assert max(map(int, re.findall(r"actual [^)]*rows=(\d+)", plan))) < 10
