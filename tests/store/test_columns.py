"""The table of columns against the database, and the store's fast SQL against the transitions that it stands for."""

from contextlib import closing

import pytest

from onceper.model import transitions
from onceper.model.job import Change, Fixed, Lane, NewJob, Row
from onceper.model.policy import Policy
from onceper.store.claims import Claim
from onceper.store.columns import marked, typed
from onceper.store.jobs import NewJobs
from tests.support import connect

LANE = Lane("work", 2)
PLAIN = NewJob("work:1", LANE, "job", created_at=1, run_at=2)
NOT_IN_ROW = {"schedule_id", "occasion", "kept_from"}  # only an index and pruning read these


def sample(kind, number):
    return {str: f"text {number}", int: number, float: number + 0.5}[kind]


def stored(store):
    return store.jobs.get([PLAIN.key])[PLAIN.key]


def with_every_column_set(store):
    """A waiting job in which no two columns are alike, so that none can be mistaken for another."""
    changing = typed(Row, set(Row._fields) - {*marked(Row, Fixed), "revision", "state", "lane", "run_at"})
    values = {name: sample(kind, number) for number, (name, kind) in enumerate(changing.items(), 10)}
    row = stored(store)._replace(**values)
    store.jobs.exchange(changes=[Change(row)])
    assert stored(store) == row._replace(revision=1)
    return stored(store)


def claimed(store, policy):
    claim = Claim(LANE, 1, policy.stored, policy.timeout, policy.has_lookup)
    [[row]] = store.jobs.exchange(worker="a", now=100, claims=[claim]).claimed
    return row


def test_a_row_has_the_columns_that_the_migrations_make(store, database):
    store.search.totals()
    with closing(connect(database)) as connection:
        columns = {column[0] for column in connection.execute("SELECT * FROM onceper_jobs").description}
    assert columns == {*Row._fields, *NOT_IN_ROW}


@pytest.mark.parametrize("shape", [NewJobs.like, lambda job: NewJobs.of([job])], ids=["shared", "row by row"])
@pytest.mark.parametrize("given", [False, True])
def test_a_new_job_is_stored_as_it_was_given(store, shape, given):
    optional = typed(NewJob, NewJob._field_defaults if given else ())
    job = PLAIN._replace(**{name: sample(kind, number) for number, (name, kind) in enumerate(optional.items(), 10)})
    assert store.jobs.add(shape(job)) == 1
    expected = job._asdict() | {"lane": str(job.placed), "name": "work", "version": 2}
    assert {name: getattr(stored(store), name) for name in expected.keys() - NOT_IN_ROW}.items() <= expected.items()


@pytest.mark.parametrize("policy", [Policy(), Policy(timeout=30, settle=5)])
@pytest.mark.parametrize("is_new", [True, False])
def test_the_sql_of_a_claim_equals_its_transition(store, policy, is_new):
    store.jobs.add(NewJobs.like(PLAIN._replace(history="[]", tick=7)))
    before = stored(store) if is_new else with_every_column_set(store)
    expected = transitions.claimed(before, policy, "a", 100)._replace(revision=before.revision + 1)
    assert claimed(store, policy) == stored(store) == expected


@pytest.mark.parametrize("way", ["worker", "complete_in"])
def test_the_sql_of_a_plain_success_equals_its_transition(store, way):
    store.jobs.add(NewJobs.like(PLAIN))
    with_every_column_set(store)
    row = claimed(store, Policy())
    if way == "worker":
        store.jobs.exchange(worker="a", finished=[(row, 101.25)])
    else:
        store.jobs.complete(store.database.write, row, 101.25)
    assert stored(store) == transitions.done(row, 101.25)._replace(revision=row.revision + 1)


def test_a_mark_writes_all_that_its_transition_changes(store):
    store.jobs.add(NewJobs.like(PLAIN))
    mark = transitions.marked(claimed(store, Policy()), Policy(timeout=30), 101, "digest", "https://example.com")
    store.jobs.exchange(marks=[mark])
    assert stored(store) == mark._replace(revision=mark.revision + 1)
