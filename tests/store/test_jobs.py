"""What both databases must do alike with jobs."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from onceper import DatabaseError
from onceper.model.job import Change, Lane, NewJob
from onceper.store import Store
from onceper.store.claims import Claim
from onceper.store.jobs import NewJobs
from tests.support import connect, sql


def add(store, count, lane=Lane("work"), run_at=0.0):  # noqa: B008
    jobs = [NewJob(f"{lane}:{n}", lane, "job", 0, run_at + n) for n in range(count)]
    return store.jobs.add(NewJobs.of(jobs))


def claim(store, limit, worker="a", now=1e6, **writes):
    claims = [Claim(Lane("work"), limit, "{}", None, False)]
    return store.jobs.exchange(worker=worker, now=now, claims=claims, **writes)


def test_a_claim_takes_the_oldest_due_jobs_of_its_lane_up_to_its_limit(store):
    add(store, 10)
    add(store, 3, Lane("work", 2))
    assert sorted(row.run_at for row in claim(store, 2).claimed[0]) == [0, 1]
    assert sorted(row.run_at for row in claim(store, 9, now=4).claimed[0]) == [2, 3, 4]
    assert store.jobs.lanes() == {"work:1": 5, "work:2": 0}


def test_concurrent_claims_never_share_a_job(store, database):
    add(store, 400)

    def drain(worker):
        own, keys = Store(database), []
        while rows := claim(own, 7, worker).claimed[0]:
            keys += [row.key for row in rows]
        return keys

    with ThreadPoolExecutor(4) as pool:
        claims = Counter(key for keys in pool.map(drain, "abab") for key in keys)
    assert (len(claims), set(claims.values())) == (400, {1})


def test_a_worker_without_a_lease_claims_nothing(store):
    add(store, 1)
    store.workers.remove("a")
    assert claim(store, 1).claimed == [[]]


def test_one_exchange_records_and_claims_and_a_stale_write_changes_nothing(store):
    add(store, 5)
    first, second, third = claim(store, 3).claimed[0]
    stale = Change(third._replace(state="failed", revision=third.revision - 1))
    fresh = Change(second._replace(state="failed", finished_at=1.5, error="it's 100% :broken \\ é"))
    written, [claimed] = claim(store, 5, finished=[(first, 2.5)], changes=[stale, fresh])
    assert (written, len(claimed)) == ({first.key, second.key}, 2)
    assert not claim(store, 1, worker="b", finished=[(third, 3)]).written
    rows = store.jobs.get([first.key, second.key, third.key])
    assert rows[second.key] == fresh.row._replace(revision=second.revision + 1)
    assert (rows[first.key].state, rows[first.key].finished_at, rows[third.key]) == ("done", 2.5, third)


def test_a_follower_is_inserted_only_with_its_change(store):
    add(store, 2)
    changes = []
    for row, behind in zip(claim(store, 2).claimed[0], [0, 1], strict=True):
        follower = NewJob(f"tell:{behind}", Lane("tell"), "job", 0, 0)
        changes.append(Change(row._replace(state="failed", history="[1]", revision=row.revision - behind), [follower]))
    store.jobs.exchange(changes=changes)
    assert store.jobs.existing(["tell:0", "tell:1"]) == {"tell:0"}


def test_a_row_that_an_open_transaction_holds_does_not_hold_up_the_others(store, database):
    add(store, 2)
    held, free = claim(store, 2).claimed[0]
    with closing(connect(database, **{"check_same_thread": False} if database.endswith(".db") else {})) as connection:
        assert store.jobs.complete(store.join(connection), held, 1)
        if database.endswith(".db"):  # SQLite has one writer, so there the exchange must wait and not fail
            threading.Timer(0.1, connection.commit).start()
        assert claim(store, 1, finished=[(held, 2), (free, 2)]).written == {free.key}


def test_totals_follow_every_change_even_one_made_by_hand(store, database):
    add(store, 6)
    claim(store, 1, finished=[(row, 1) for row in claim(store, 2).claimed[0]])
    store.database.fold_totals()
    sql(database, "DELETE FROM onceper_jobs WHERE key = 'work:1:5'")
    expected = {"done": 2, "running": 1, "queued": 2}
    assert {total.state: total.jobs for total in store.search.totals()} == expected
    store.database.fold_totals()
    assert {total.state: total.jobs for total in store.search.totals()} == expected


def test_a_store_that_may_not_migrate_creates_nothing(database, tmp_path):
    with pytest.raises(DatabaseError, match=r"unable to open|onceper migrate"):
        Store(database, migrate=False).search.totals()
    assert not list(tmp_path.iterdir())


def test_a_newer_schema_serves_this_code_until_it_says_otherwise(store, database):
    sql(database, "UPDATE onceper_schema SET version = 99")
    assert add(Store(database), 1) == 1
    sql(database, "UPDATE onceper_schema SET oldest_code = 99")
    with pytest.raises(DatabaseError, match="upgrade onceper"):
        add(Store(database), 2)
    assert sql(database, "SELECT count(*) FROM onceper_jobs") == [(1,)]
