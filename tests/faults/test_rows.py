"""Single rows that are odd, ownerless or unknown, and keys that must hold."""

import asyncio
import threading
from contextlib import closing

import pytest

from onceper import Permanent, Refused, Run, Unknown
from onceper.engine.cluster import upkeep
from onceper.testing import run_until, wait
from tests.support import connect, sql, until


def lose_workers(database):
    sql(database, "DELETE FROM onceper_workers")


def test_a_key_is_refused_while_its_job_runs_and_however_it_ended(app):
    again = []

    @app.job(attempts=2)
    def work(how: str):
        again.append(work.enqueue(how, key=how).created)
        if error := {"failed": Permanent, "unknown": Unknown, "queued": OSError}.get(how):
            raise error

    states = ["done", "failed", "unknown", "queued", "cancelled"]
    work.enqueue_many(states, key=str)
    app.jobs.cancel("work:cancelled")
    wait(app)
    assert (again, app.jobs.counts()) == ([False] * 4, dict.fromkeys(states, 1))
    assert work.enqueue_many(states, key=str) == 0
    assert not any(work.enqueue(state, key=state).created for state in states)


def test_a_key_holds_for_all_of_its_keep(app):
    mail = app.job(lambda _: None, name="mail", keep="23h")
    mail.enqueue(None, key="ann")
    run_until(app, "2026-10-19T10:59+02:00")
    assert not mail.enqueue(None, key="ann").created
    run_until(app, "2026-10-19T11:01+02:00")
    assert mail.enqueue(None, key="ann").created


def test_a_subjects_key_still_holds_against_enqueue_once_its_period_is_pruned(app):
    sent = []
    digest = app.job(lambda customer: sent.append(customer), name="digest", keep="1m")
    app.fan_out(digest, "0 8 * * MON", period="week", name="customers")(lambda period: ["ann"])
    run_until(app, "2026-11-04T00:00Z")
    assert app.jobs.get("digest:ann:2026-W43") is None
    with pytest.raises(Refused, match="2026-W43, which has been pruned"):
        digest.enqueue("ann", key="ann:2026-W43")
    with pytest.raises(Refused, match="2026-W43, which has been pruned"):
        digest.enqueue_many(["2026-W46", "2026-W43"], key=lambda period: f"ann:{period}")
    wait(app)
    assert len(sent) == 3


def test_a_key_that_only_looks_like_a_subjects_is_never_sealed(app):
    mail = app.job(lambda _: None, name="mail", keep="1m")
    mail.enqueue(None, key="order:2019")
    run_until(app, "2026-10-19T00:00Z")
    assert app.jobs.get("mail:order:2019") is None
    assert mail.enqueue(None, key="refund:2019").created


def test_a_subjects_key_can_be_the_first_use_in_a_users_transaction(app, database):
    with closing(connect(database)) as connection:
        assert app.job(lambda _: None, name="digest").enqueue(None, key="ann:2026-W43", connection=connection).created


def test_a_job_that_ends_while_it_is_being_taken_back_stays_done(make_app, database, monkeypatch):
    owner, other, release = make_app(), make_app(), threading.Event()
    key = owner.job(lambda _: release.wait(), name="work").enqueue(None).key
    owner.start()
    until(lambda: owner.jobs.get(key).state == "running")
    store = other.registry.runtime.store
    as_seen = list(store.jobs.get([key]).values())
    release.set()
    until(lambda: owner.jobs.get(key).state == "done")
    monkeypatch.setattr(store.jobs, "orphans", lambda: as_seen)
    assert upkeep.rescue(other.registry.runtime) == 1
    assert owner.jobs.get(key).state == "done"


def test_a_job_with_no_attempt_left_can_be_retried_stopped_and_lost_without_harming_a_claim(make_app, database):
    app, runs = make_app(lease="0.4s"), []

    @app.job(attempts=1, if_unknown="retry", backoff=0)
    async def work(how: str):
        runs.append(how)
        if runs == ["odd"]:
            raise OSError
        if how == "odd" and runs.count("odd") < 4:
            await asyncio.Event().wait()

    work.enqueue("odd", key="odd")
    wait(app)
    app.jobs.retry("work:odd")
    app.start()
    until(lambda: len(runs) == 2)
    app.stop(0)
    app.start()
    until(lambda: len(runs) == 3)
    lose_workers(database)
    work.enqueue_many(["plain"] * 5)
    until(lambda: app.jobs.counts() == {"done": 6})


def test_a_running_job_whose_worker_has_no_row_is_taken_back_by_one_that_lacks_its_code(make_app, database):
    owner, other = make_app(), make_app()
    owner.job(lambda _: None, name="work").enqueue(None, key="1")
    sql(database, "UPDATE onceper_jobs SET state = 'running', worker = 'gone', attempt = 1")
    wait(other)
    assert (other.jobs.get("work:1").state, other.jobs.get("work:1").error_class) == ("unknown", "worker_lost")


def test_a_stopped_async_run_frees_its_names_only_slot(make_app):
    first, second, runs = make_app(), make_app(), []

    async def work(number: int):
        runs.append(number)
        if len(runs) == 1:
            await asyncio.Event().wait()

    job, _ = [app.job(work, name="work", concurrency=1) for app in (first, second)]
    job.enqueue_many(range(3))
    first.start()
    until(lambda: runs)
    first.stop(0)
    wait(second)
    assert (sorted(runs), second.jobs.counts()) == ([0, 1, 2], {"done": 2, "unknown": 1})


def test_a_subject_that_has_gone_uses_up_its_attempts_and_rests(app):
    endpoints, tries = {"ann": "https://ann.example"}, []

    @app.delivery(attempts=3)
    def notify(customer: str, run: Run):
        tries.append(run.attempt)
        return endpoints[customer]

    key = notify.enqueue("ann").key
    endpoints.clear()
    run_until(app, "2026-11-18T00:00Z")
    assert (tries, app.jobs.get(key).state) == ([1, 2, 3], "failed")


def test_a_job_whose_rule_was_deleted_ends_all_the_same(app, virtual):
    task = app.job(lambda _: 1 / 0, name="task")
    rule = app.rules.create(task, None, "@daily", attempts=3)
    key = app.rules.run_now(rule).key
    app.rules.delete(rule)
    run_until(app, "2026-10-22T00:00Z")
    assert [(job.key, job.state, job.attempt) for job in app.jobs.list()] == [(key, "failed", 3)]


def test_older_code_leaves_a_rule_that_it_cannot_read_in_its_table(app, database):
    rule = app.rules.create(app.job(lambda _: None, name="task"), None, "@daily")
    sql(database, "UPDATE onceper_rules SET schedule = '@fortnightly'")
    run_until(app, "2026-10-20T00:00Z")
    assert (app.rules.get(rule).schedule, app.rules.get(rule).state) == ("@fortnightly", "broken")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_command_shows_a_name_that_it_cannot_import_and_changes_nothing(app, database, project):
    key = app.job(lambda _: None, name="elsewhere").enqueue(None).key
    before = sql(database, "SELECT * FROM onceper_jobs")
    for words in (["jobs"], ["show", key]):
        assert "elsewhere" in project.command("--database", database, *words).stdout
    assert sql(database, "SELECT * FROM onceper_jobs") == before
