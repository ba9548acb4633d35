"""Payload versions, limits across replicas, trouble hooks and dry runs."""

import asyncio
import threading
from dataclasses import dataclass
from itertools import pairwise

import pytest

from onceper import BuildError, InvalidInput, Request, Run, Unknown
from onceper.testing import Receiver, run_until, wait
from tests.support import until


@dataclass
class Name:
    first: str
    last: str


def test_new_code_reads_old_payloads_and_old_code_leaves_new_ones_waiting(make_app):
    old, new, seen = make_app(), make_app(), []
    v1 = old.job(lambda name: seen.append(name), name="greet")

    @new.job(version=2, upgrade={1: lambda name: Name(*name.split())})
    def greet(name: Name, run: Run) -> None:
        seen.append((name, run.version))

    newer = greet.enqueue(Name("C", "D")).key
    wait(old)
    assert (old.jobs.get(newer).state, old.jobs.get(newer).attempt) == ("queued", 0)
    v1.enqueue("A B")
    wait(new)
    assert sorted(seen, key=str) == [(Name("A", "B"), 1), (Name("C", "D"), 2)]


def test_raising_the_version_changes_the_idempotency_key_but_sends_no_period_twice(make_app):
    with Receiver() as receiver:
        for version, when in [(1, "2026-10-20T00:00Z"), (2, "2026-10-27T00:00Z")]:
            app = make_app()
            digest = app.delivery(lambda to: Request(receiver.url), name="d", version=version, allow_private=True)
            app.fan_out(digest, "0 8 * * MON", period="week", name="all")(lambda period: ["ann"])
            run_until(app, when)
            assert app.replay(digest, "2026-W43") == 0
    assert [request.key for request in receiver.requests] == ["d:ann:2026-W43", "d:ann:2026-W44;v2"]


def test_concurrency_holds_across_replicas(make_app):
    running, peaks, turn = [], [], threading.Semaphore(0)

    def work(n: int) -> None:
        running.append(n)
        peaks.append(len(running))
        turn.acquire()
        running.remove(n)

    apps = [make_app() for _ in range(3)]
    jobs = [app.job(work, concurrency=2) for app in apps]
    jobs[0].enqueue_many(range(12))
    with apps[0], apps[1], apps[2]:
        for done in range(12):
            until(lambda done=done: len(peaks) >= min(done + 2, 12))
            turn.release()
        until(lambda: apps[0].jobs.counts() == {"done": 12})
    assert max(peaks) == 2


def test_a_rate_holds_across_replicas(make_app, virtual):
    starts, apps = [], [make_app(), make_app()]
    jobs = [app.job(lambda n: starts.append(virtual.time()), name="work", rate="2/s") for app in apps]
    jobs[0].enqueue_many(range(10))
    with apps[0], apps[1]:
        while len(starts) < 10:
            wait(apps[0])
            wait(apps[1])
            virtual.advance(0.25)
    assert [later - earlier for earlier, later in pairwise(starts)] == [0.5] * 9


def test_a_lookup_that_is_deployed_later_settles_the_jobs_in_doubt(make_app):
    def charge(payload: str) -> None:
        raise Unknown

    before, after = make_app(), make_app()
    key = before.job(charge).enqueue("x").key
    wait(before)
    assert before.jobs.get(key).state == "unknown"
    after.job(charge, settle="10m").lookup(lambda: True)
    run_until(after, "2026-10-18T12:09+02:00")
    assert after.jobs.get(key).state == "queued"  # the far side may still be at work
    run_until(after, "2026-10-18T12:10+02:00")
    assert after.jobs.get(key).state == "done"


def test_a_deadline_that_does_not_fit_the_dedupe_window_is_a_build_error(app):
    app.delivery(lambda to: None, name="d", timeout="2m", dedupes_for="1m")
    with pytest.raises(BuildError, match="dedupes_for"):
        app.build()


def test_a_dry_run_compares_and_renders_but_opens_nothing(make_app, tmp_path):
    app = make_app(database=tmp_path / "absent.db")

    @app.delivery
    def digest(to: str, run: Run) -> Request | None:
        body = {"week": str(run.period), "api_key": "S", "nested": [{"Password": "S"}], "link": "https://a.test/?S"}
        url = f"https://u:S@example.com/S/{to}?sig=S"
        return None if to == "bob" else Request(url, json=body, headers={"X-Key": "S"}, secret="whsec_" + "S" * 32)

    app.fan_out(digest, "0 8 * * MON", period="week", name="all")(lambda period: ["ann", "bob", "ann", "cy"])
    found = asyncio.run(app.adry_run("digest", "2027-W01", expect=["ann", "bob", "di"], show=2))
    assert (found.subjects, found.missing, found.extra, found.ok) == (["ann", "bob", "cy"], ["di"], ["cy"], False)
    ann, bob = found.requests
    assert (ann.url, ann.signed, bob.method) == ("https://example.com/***/ann?sig=***", True, None)
    assert "2027-W01" in ann.body
    assert "S" not in ann.body + "".join(ann.headers.values())
    assert not (tmp_path / "absent.db").exists()


def test_a_dry_run_never_calls_a_plain_job(app, shop):
    assert app.dry_run("digest", "2026-W43").subjects == ["ann", "bob"]
    with pytest.raises(InvalidInput, match="not a delivery"):
        app.dry_run("digest", "2026-W43", show=1)
    assert shop.sent == []
