"""At most one job of a label waits, and the last payload always runs."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from onceper import InvalidInput, Permanent, Refused, Retry, Run
from onceper.testing import run_until, wait
from tests.support import connect, until

MINUTE = timedelta(minutes=1)


@pytest.mark.parametrize("placing", [{}, {"subject": "ann"}, {"priority": -3}], ids=str)
def test_a_later_call_replaces_the_payload_and_the_time(app, virtual, placing):
    start, runs = virtual.now(), []
    index = app.job(lambda text: runs.append((text, virtual.now() - start)), name="index")
    other = app.job(lambda text: runs.append((text, virtual.now() - start)), name="other")
    with app:
        first = index.enqueue("old", debounce="doc-1", delay="5m", **placing)
        index.enqueue("another label", debounce="doc-2", delay="1m", **placing)
        other.enqueue("another name", debounce="doc-1", delay="2m", **placing)
        run_until(app, start + 4 * MINUTE)
        assert index.enqueue("new", debounce="doc-1", delay="5m", **placing) == (first.key, False)
        run_until(app, start + 60 * MINUTE)
        assert index.enqueue("again", debounce="doc-1", **placing).created
        wait(app)
    assert runs == [
        ("another label", MINUTE),
        ("another name", 2 * MINUTE),
        ("new", 9 * MINUTE),
        ("again", 60 * MINUTE),
    ]
    assert (first.created, app.jobs.get(first.key).debounce, app.jobs.counts()) == (True, "doc-1", {"done": 4})


def test_steady_calls_put_it_off_by_ten_times_the_first_delay_at_most(app, virtual):
    start, runs = virtual.now(), []
    index = app.job(lambda n: runs.append((n, virtual.now() - start)), name="index")
    with app:
        for n in range(12):
            index.enqueue(n, debounce="doc", delay="2m" if n == 0 else "1h")
            run_until(app, virtual.now() + 1.75 * MINUTE)
    assert runs == [(11, 20 * MINUTE)]


def test_one_that_has_started_absorbs_nothing_and_the_next_waits_for_its_end(make_app, virtual):
    runs, go_on, apps = [], threading.Event(), [make_app(), make_app()]

    def index(text: str) -> None:
        runs.append(text)
        go_on.wait()
        if len(runs) == 1:
            raise ValueError

    job, _ = [app.job(index, backoff="1d") for app in apps]
    with apps[0] as app, apps[1]:
        job.enqueue("running", debounce="doc")
        until(lambda: runs)
        following = job.enqueue("replaced", debounce="doc")
        until(lambda: app.jobs.get(following.key).set_aside == "next")
        assert "debounce label" in app.ops.why_waiting([app.jobs.get(following.key)])[following.key]
        go_on.set()
        until(lambda: app.jobs.counts() == {"queued": 2})
        assert job.enqueue("last", debounce="doc") == (following.key, False)
        virtual.advance("10m")
        until(lambda: app.jobs.get(following.key).set_aside == "next")
        assert runs == ["running"]
        virtual.advance("2d")
        until(lambda: app.jobs.counts() == {"done": 2})
    assert (following.created, runs) == (True, ["running", "running", "last"])


def test_no_repair_collides_with_the_job_that_waits(app, virtual):
    runs = []

    @app.job
    def index(text: str) -> None:
        runs.append(text)
        if runs == ["failed"]:
            raise Permanent

    keys = [index.enqueue("failed", debounce="doc").key]
    wait(app)
    keys.append(index.enqueue("cancelled", debounce="doc").key)
    app.jobs.cancel(keys[-1])
    keys.append(index.enqueue("expired", debounce="doc", expires="1m").key)
    virtual.advance("2m")
    wait(app)
    waiting = index.enqueue("replaced", debounce="doc", delay="1h").key
    assert [app.jobs.retry(key) for key in keys] == [1, 1, 1]
    app.jobs.reschedule(waiting, delay="1d")
    app.jobs.retry(waiting)
    assert index.enqueue("last", debounce="doc") == (waiting, False)
    wait(app)
    assert runs == ["failed", "failed", "cancelled", "expired", "last"]


def test_a_new_payload_does_not_expire_for_the_wait_of_the_one_that_it_replaces(app, virtual):
    runs = []
    index = app.job(lambda text: runs.append(text), name="index", expires="10m")
    for label in ("fresh", "stale"):
        index.enqueue("old", debounce=label, delay="1s")
    virtual.advance("1h")
    index.enqueue("stale", debounce="stale", delay="1s")
    virtual.advance("11m")
    index.enqueue("fresh", debounce="fresh", delay="1s")
    wait(app)
    assert (runs, app.jobs.counts()) == (["fresh"], {"done": 1, "skipped": 1})


def test_it_commits_or_rolls_back_with_the_caller(app, database):
    runs = []
    index = app.job(lambda text: runs.append(text), name="index")
    key = index.enqueue("first", debounce="doc").key
    with closing(connect(database)) as connection:
        assert index.enqueue("kept", debounce="doc", connection=connection) == (key, False)
        connection.commit()
        index.enqueue("undone", debounce="doc", connection=connection)
        index.enqueue("undone", debounce="another", connection=connection)
        connection.rollback()
    wait(app)
    assert runs == ["kept"]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_worker_passes_over_a_job_whose_new_payload_is_not_committed(app, database):
    runs = []
    index = app.job(lambda text: runs.append(text), name="index")
    index.enqueue("old", debounce="doc")
    with closing(connect(database)) as connection:
        index.enqueue("new", debounce="doc", connection=connection)
        with app:
            index.enqueue("another", debounce="another")
            until(lambda: runs)
            connection.commit()
            until(lambda: len(runs) == 2)
    assert runs == ["another", "new"]


def test_a_payload_of_a_newer_version_is_left_to_newer_code(make_app):
    old, new, runs = make_app(), make_app(), []
    old.job(lambda n: runs.append(n), name="index").enqueue(1, debounce="doc")
    new.job(lambda n: runs.append(n), name="index", version=2).enqueue("one", debounce="doc")
    wait(old)
    assert runs == []
    wait(new)
    assert runs == ["one"]


def test_racing_callers_and_workers_never_overlap_reorder_or_lose_the_last(make_app):
    apps, runs, running, overlaps = [make_app(clock=None) for _ in range(2)], {}, set(), []

    def index(edit: tuple[str, int]) -> None:
        label, number = edit
        overlaps.extend(running & {label})
        running.add(label)
        runs.setdefault(label, []).append(number)
        running.remove(label)

    def edit(label, job):
        for number in range(60):
            job.enqueue((label, number), debounce=label, delay=random.choice([0, 0.002]))
            job.enqueue(("shared", 0), debounce="shared")

    jobs = [app.job(index) for app in apps]
    with apps[0], apps[1], ThreadPoolExecutor(4) as pool:
        list(pool.map(edit, "abcd", jobs * 2))
        until(lambda: set(apps[0].jobs.counts()) == {"done"})
    assert not overlaps
    for label in "abcd":
        assert (runs[label], runs[label][-1]) == (sorted(set(runs[label])), 59)


def test_what_does_not_go_with_it(app):
    index = app.job(lambda n: None, name="index")
    ordered = app.job(lambda n: None, name="ordered", ordered=True)
    for job, how, words in [
        (index, {"debounce": "doc", "key": "k"}, "key= or debounce="),
        (index, {"debounce": ""}, "debounce is empty"),
        (index, {"debounce": 7}, "debounce must be a str"),
        (index, {"debounce": "x" * 600}, "the limit is 512"),
        (ordered, {"debounce": "doc", "subject": "ann", "delay": 1}, "take no debounce="),
    ]:
        with pytest.raises(InvalidInput, match=words):
            job.enqueue(1, **how)
    assert not app.jobs.counts()


def test_a_job_whose_cancel_is_undone_absorbs_later_calls_again(app, virtual):
    start, runs = virtual.now(), []
    nudge = app.job(lambda text: runs.append((text, virtual.now() - start)), name="nudge")
    key = nudge.enqueue("old", debounce="cart", delay="1d").key
    app.jobs.cancel(key)
    app.jobs.retry(key)
    assert nudge.enqueue("new", debounce="cart", delay="1m").key == key
    run_until(app, start + timedelta(days=2))
    assert runs == [("new", MINUTE)]


def test_a_cancel_is_not_undone_where_another_job_waits_under_the_label(app, virtual):
    start, runs = virtual.now(), []
    nudge = app.job(lambda text: runs.append(text), name="nudge")
    keys = []
    for text in ("first", "second"):
        keys.append(nudge.enqueue(text, debounce="cart", delay="1d").key)
        app.jobs.cancel(keys[-1])
        virtual.advance("1m")
    assert app.jobs.retry(name=nudge, state="cancelled") == 1
    with pytest.raises(Refused, match="debounce label"):
        app.jobs.retry(keys[0])
    run_until(app, start + timedelta(days=2))
    assert runs == ["second"]


def test_undoing_a_cancel_does_not_let_an_older_payload_run_last(app, virtual):
    start, runs = virtual.now(), []

    @app.job(backoff="10m")
    def index(text: str, run: Run):
        if (text, run.attempt) == ("second", 1):
            raise Retry
        runs.append(text)

    first = index.enqueue("first", debounce="doc", delay="1h").key
    app.jobs.cancel(first)
    index.enqueue("second", debounce="doc")
    wait(app)
    with pytest.raises(Refused, match="debounce label"):
        app.jobs.retry(first)
    index.enqueue("third", debounce="doc", delay="1m")
    run_until(app, start + timedelta(hours=3))
    assert runs == ["second", "third"]


def test_a_call_that_races_with_the_undoing_of_cancels_costs_only_its_own_label(app, monkeypatch):
    nudge = app.job(lambda text: None, name="nudge")
    keys = [nudge.enqueue("old", debounce=label, delay="1h").key for label in ("raced", "another")]
    app.jobs.cancel(name=nudge)
    jobs = app.registry.runtime.store.jobs
    exchange = jobs.exchange

    def after_a_call(**changes):
        nudge.enqueue("new", debounce="raced", delay="1h")
        return exchange(**changes)

    monkeypatch.setattr(jobs, "exchange", after_a_call)
    assert app.jobs.retry(name=nudge, state="cancelled") == 1
    assert [app.jobs.get(key).state for key in keys] == ["cancelled", "queued"]
