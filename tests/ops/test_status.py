import threading

import pytest

from onceper import NotFound
from onceper.testing import run_until, wait
from tests.support import sql, until

MONDAY = "2026-10-19T08:00+02:00"


def problems(app, **thresholds):
    return sorted((problem.kind, problem.name) for problem in app.status(**thresholds).problems)


def test_a_delivered_period_is_healthy(app, shop):
    with app:
        run_until(app, MONDAY)
        until(lambda: app.status().leader)
        status = app.status()
        assert (status.healthy, status.leader) == (True, app.life.engine.lease.id)
    digest = status.jobs["digest"]
    assert (digest.last_full_period, digest.current_period.counts) == ("2026-W43", {"done": 2})


def test_failures_doubts_and_retries_are_told_apart(app, shop):
    with app:
        run_until(app, MONDAY)
        shop.customers += ["refuses", "doubtful", "flaky"]
        run_until(app, "2026-10-26T08:01+01:00")
        digest = app.status().jobs["digest"]
        assert (digest.failed, digest.unknown, digest.retries) == ({"permanent": 1}, {"unknown": 1}, {"error": 1})
        assert (digest.oldest_in_doubt, digest.last_full_period) == (60, "2026-W43")
        assert (digest.current_period.period, digest.current_period.total) == ("2026-W44", 5)
        assert problems(app) == [("failed", "digest"), ("in_doubt", "digest")]
        assert problems(app, failed=1) == [("in_doubt", "digest")]
        app.jobs.resolve(name="digest", happened=True)
        app.jobs.cancel(state="failed")
        assert app.status().healthy


def test_jobs_that_no_live_worker_knows_are_a_problem_once_they_are_due(make_app, virtual):
    old, new = make_app(), make_app()
    old.job(lambda payload: None, name="work")
    new.job(lambda payload: None, name="work", version=2).enqueue(None, delay="1s")
    with old:
        assert old.status().healthy
        virtual.advance("1s")
        assert problems(old) == [("no_worker", "work")]
        assert problems(old, no_worker="1m") == []


def test_live_workers_do_not_make_overdue_work_healthy(app, shop):
    with app:
        app.pause("digest", working=True)
        run_until(app, "2026-10-19T08:06+02:00")
        until(lambda: app.status().workers)
        assert problems(app) == [("overdue", "digest")]
        assert "resume" in app.status().problems[0].advice
        assert problems(app, overdue="10m") == []


def test_a_tick_or_a_rule_that_did_not_fire_is_a_problem(app, shop, virtual):
    app.cron("0 7 * * *", lambda: None, name="purge")
    app.rules.create(shop.digest, "ann", "0 7 * * *")
    wait(app)
    virtual.set("2026-10-19T08:02+02:00")
    assert problems(app) == [("late_rule", None), ("missed_tick", "customers"), ("missed_tick", "purge")]
    wait(app)
    assert [problem.command for problem in app.status().problems] == ["onceper run-now purge"]
    app.run_cron("purge")
    assert app.status().healthy


def test_only_a_crons_last_run_counts(app):
    outcomes = [1, 0]
    app.cron("@hourly", lambda: 1 / outcomes.pop(), name="purge")
    run_until(app, "2026-10-18T13:00+02:00")
    assert problems(app) == [("cron_failed", "purge")]
    run_until(app, "2026-10-18T14:00+02:00")
    assert app.status().healthy


def test_skipped_ticks_and_an_overrunning_thread_are_problems(app, virtual):
    release = threading.Event()
    app.cron("* * * * *", lambda: release.wait(), name="slow", timeout="30s")
    with app:
        for _ in range(4):
            virtual.advance("1m")
        until(lambda: problems(app) == [("cron_skipped", "slow"), ("past_timeout", "slow")])
        assert problems(app, skipped=4) == [("past_timeout", "slow")]
        release.set()


def test_a_run_whose_worker_is_gone_is_a_problem(app, shop, database):
    shop.digest.enqueue("ann")
    sql(database, "UPDATE onceper_jobs SET state = 'running', worker = 'gone'")
    assert problems(app) == [("past_lease", "digest")]


def test_a_pause_over_the_tick_loses_no_digest_and_no_rule(make_app, app, shop):
    operator = make_app()
    app.rules.create(shop.digest, "cy", "0 8 * * MON")
    with app:
        operator.pause(scheduling=True, by="sam")
        shop.digest.enqueue("drained")
        run_until(app, "2026-10-20T00:00Z")
        assert shop.sent == [("drained", "None")]
        [pause] = operator.status().pauses
        assert (pause.name, pause.activity, pause.by) == (None, "scheduling", "sam")
        assert problems(operator) == [("missed_tick", "customers")]
        operator.resume()
        wait(app)
    assert sorted(customer for customer, _ in shop.sent) == ["ann", "bob", "cy", "drained"]


def test_resuming_everything_leaves_one_names_own_pause(app, shop):
    app.pause()
    app.pause(shop.digest, scheduling=False)
    app.resume()
    assert [(pause.name, pause.activity) for pause in app.status().pauses] == [("digest", "working")]
    with pytest.raises(NotFound, match="did you mean 'digest'"):
        app.pause("digets")


def test_work_that_keeps_failing_or_listing_is_a_problem(app, shop, virtual):
    release = threading.Event()
    app.fan_out(shop.digest, "0 9 * * *", period="day", name="hangs")(lambda period: release.wait() and [])
    shop.digest.enqueue("flaky")
    with app:
        run_until(app, "2026-10-18T12:59+02:00")
        assert app.status().healthy
        run_until(app, "2026-10-18T13:01+02:00")
        assert problems(app) == [("retrying", "digest")]
        app.jobs.cancel(name="digest")
        virtual.set("2026-10-19T09:00+02:00")
        until(lambda: app.jobs.counts("hangs") == {"running": 1})
        virtual.advance("61m")
        until(lambda: problems(app) == [("slow_fan_out", "hangs")])
        release.set()


def test_a_missed_period_is_a_problem_until_all_of_it_is_replayed_or_it_is_dismissed(app, shop, virtual):
    wait(app)
    virtual.set("2026-11-03T00:00Z")
    wait(app)
    app.replay("digest", "2026-W44", "ann")
    wait(app)
    assert app.status().jobs["digest"].missed_periods == ["2026-W44", "2026-W43"]
    app.replay("digest", "2026-W44")
    wait(app)
    assert [problem.command for problem in app.status().problems] == ["onceper replay digest 2026-W43"]
    app.jobs.cancel(state="skipped", period="2026-W43")
    assert app.status().healthy


def test_a_failed_cron_stays_a_problem_when_pruned_and_a_bulk_retry_leaves_its_ticks(app):
    app.cron("0 0 1 * *", lambda: 1 / 0, name="monthly")
    run_until(app, "2026-11-02T00:00Z")
    assert app.jobs.retry(state="failed") == 0
    run_until(app, "2026-11-20T00:00Z")
    assert (app.jobs.list(), problems(app)) == ([], [("cron_failed", "monthly")])
