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
def test_the_index_of_all_queued_jobs_is_no_rival_to_a_statements_own(app, database, monkeypatch, index, call):
    """Where it expects one row, the planner takes the flatter index. A fan-out's jobs leave that one very flat."""
    store, statements = app.registry.runtime.store, []
    store.jobs.lanes()
    driver = type(store.database)
    for name in ("batch", "read_many"):
        monkeypatch.setattr(driver, name, lambda _, given, **options: statements.extend(given) or [[]])
    monkeypatch.setattr(driver, "read", lambda _, *given, **options: statements.append(given) or [])
    with suppress(ValueError):  # The answer that it gets is empty.
        call(store)
    monkeypatch.undo()

    def indexes():
        [(text, params)] = statements
        with connect(database, cursor_factory=psycopg.ClientCursor) as connection:
            connection.execute("SET enable_seqscan = off; SET enable_bitmapscan = off")
            plan = connection.execute(f"EXPLAIN {placeholders(text)}", params).fetchall()
        return set(re.findall(r"using onceper_jobs_(\w+)", str(plan)))

    assert index in indexes()
    sql(database, f"DROP INDEX onceper_jobs_{index}")
    assert "queued" not in indexes()
