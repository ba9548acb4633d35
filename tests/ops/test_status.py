import socket
import threading

import pytest

from onceper import NotFound, Request, Run, Unknown
from onceper.engine.drain import Drain
from onceper.testing import Receiver, run_until, wait
from tests.ops.conftest import Shop
from tests.support import sql, until

MONDAY = "2026-10-19T08:00+02:00"


def problems(app, **thresholds):
    return sorted((problem.kind, problem.name) for problem in app.status(**thresholds).problems)


def test_a_delivered_period_is_healthy(app, shop):
    with app:
        run_until(app, MONDAY)
        until(lambda: app.status().leader)
        status = app.status()
        assert (status.healthy, status.leader) == (True, app.engine.lease.id)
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
        assert app.status().workers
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
    started, release = threading.Event(), threading.Event()
    app.cron("* * * * *", lambda: started.set() or release.wait(), name="slow", timeout="30s")
    with app:
        virtual.advance("1m")
        until(started.is_set)  # Otherwise its timeout may pass before its thread has begun.
        for _ in range(3):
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
    shop.digest.enqueue_many(["flaky", "ann"])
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


@pytest.mark.parametrize("kind", ["job", "cron"])
def test_a_run_with_no_timeout_that_goes_on_and_on_is_a_problem_until_it_is_cancelled(app, virtual, kind):
    def hangs(run: Run):
        run.cancelled.wait()

    if kind == "job":
        app.job(hangs, if_unknown="retry").enqueue(None)
    else:
        app.cron("0 13 * * SUN", hangs)
    app.job(hangs, name="patient", timeout="1d").enqueue(None)
    with app:
        virtual.advance("1h" if kind == "cron" else 0)
        until(lambda: app.jobs.counts()["running"] == 2)
        virtual.advance("59m")
        until(lambda: app.status().healthy)
        virtual.advance("2m")
        until(lambda: problems(app) == [("stuck", "hangs")])
        assert problems(app, stuck="2h") == []
        app.jobs.cancel(name="hangs")
        until(lambda: app.status().healthy)
        app.jobs.cancel(name="patient")


def test_a_receiver_that_refuses_everyone_is_a_problem_within_five_minutes_and_until_its_address_is_corrected(app):
    with socket.socket() as closed, Receiver() as receiver:
        closed.bind(("127.0.0.1", 0))
        urls = [receiver.url]
        digest = app.delivery(lambda to: Request(urls[-1]), name="digest", allow_private=["127.0.0.1/32"])
        digest.enqueue("before")
        wait(app)
        urls.append(f"http://127.0.0.1:{closed.getsockname()[1]}/")
        digest.enqueue_many(range(5))
        run_until(app, "2026-10-18T12:02+02:00")
        assert app.status().healthy
        run_until(app, "2026-10-18T12:05+02:00")
        [problem] = app.status().problems
        assert (problem.kind, problem.origin) == ("resting", urls[-1].rstrip("/"))
        assert "it has rested for 5m after connect" in problem.message
        assert problems(app, failing="10m") == []
        urls.pop()
        run_until(app, "2026-10-18T12:20+02:00")
        assert app.status().healthy and app.jobs.counts() == {"done": 6}


def test_a_receiver_that_is_busy_for_everyone_is_a_problem_within_five_minutes_and_until_one_gets_through(app):
    statuses = [200]
    with Receiver(script=lambda request: statuses[-1]) as receiver:
        digest = app.delivery(lambda to: Request(receiver.url), name="digest", allow_private=["127.0.0.1/32"])
        digest.enqueue("before")
        wait(app)
        statuses.append(429)
        digest.enqueue_many(range(5))
        run_until(app, "2026-10-18T12:02+02:00")
        assert app.status().healthy
        run_until(app, "2026-10-18T12:05+02:00")
        [problem] = app.status().problems
        assert (problem.kind, problem.message) == ("failing", "all its attempts have failed for 5m (http_429 5)")
        assert problems(app, failing="10m") == []
        statuses.pop()
        digest.enqueue("after")
        wait(app)
        assert app.status().healthy and app.jobs.counts()["queued"] == 5


@pytest.mark.parametrize(
    ("customers", "options", "is_problem"),
    [
        (["flaky"], {}, True),
        (["flaky"] * 200, {"backoff": "15m"}, True),
        (["flaky", "flaky", "ann"], {}, True),
        (["flaky", "ann"], {}, False),
        (["flaky"], {"backoff": "15m"}, False),
    ],
    ids=["its only job", "one try each", "all that are left", "one beside a success", "a single try"],
)
def test_what_counts_as_a_name_whose_attempts_all_fail(app, customers, options, is_problem):
    Shop(app, **options).digest.enqueue_many(customers)
    run_until(app, "2026-10-18T12:05+02:00")
    assert problems(app) == [("failing", "digest")] * is_problem


def test_jobs_that_keep_failing_beside_steady_successes_are_no_problem_at_first(app, shop):
    shop.digest.enqueue_many(["flaky"] * 3)
    for minute in range(0, 20, 2):
        shop.digest.enqueue("ann", delay=minute * 60)
    with app:
        for minute in range(1, 20):
            run_until(app, f"2026-10-18T12:{minute:02}+02:00")
            assert app.status().healthy


def scheduled(app):
    Shop(app)
    app.cron("0 3 * * *", lambda: None, name="purge")
    return app


UNSCHEDULED = [("unscheduled", "customers"), ("unscheduled", "purge")]


@pytest.mark.parametrize("was_scheduled", [False, True])
@pytest.mark.parametrize("how", ["crons=False", "--only"])
def test_a_schedule_that_every_live_worker_leaves_to_others_is_a_problem(make_app, how, was_scheduled):
    if was_scheduled:
        wait(scheduled(make_app()))
    worker = scheduled(make_app(crons=how != "crons=False"))
    worker.start_worker(only=["digest"] if how == "--only" else [])
    with worker:
        assert problems(worker) == problems(make_app()) == UNSCHEDULED
        worker.pause("purge")
        assert problems(worker) == UNSCHEDULED[:1]
        worker.resume("purge")
        with scheduled(make_app()):
            assert problems(worker) == problems(make_app()) == []


def test_with_no_worker_a_schedule_that_nobody_ran_is_a_problem_once_it_is_due(make_app, virtual):
    app = scheduled(make_app(crons=False))
    virtual.advance("7d")
    assert app.status().healthy  # no replica has had it, so it owes nothing
    wait(app)
    virtual.set("2026-10-26T02:59+01:00")
    assert app.status().healthy
    virtual.set("2026-10-26T03:00+01:00")
    wait(app)
    assert problems(app) == [("unscheduled", "purge")]
    wait(scheduled(make_app()))
    assert app.status().healthy


def test_a_schedule_that_the_live_workers_do_not_have_is_a_problem_to_the_code_that_has_it(make_app):
    with Shop(make_app()).app as old:
        assert (problems(old), problems(scheduled(make_app()))) == ([], [("unscheduled", "purge")])


def test_workers_that_do_not_schedule_are_healthy_beside_drains_until_one_is_late(make_app, virtual):
    draining = scheduled(make_app())
    draining.start_worker(drain=(drain := Drain()))
    until(drain.over)
    draining.stop()
    with scheduled(make_app(crons=False)) as web:
        assert problems(web) == []
        virtual.set("2026-10-19T03:02+02:00")
        until(lambda: web.status().workers)
        assert [(problem.kind, problem.command) for problem in make_app().status().problems] == [("missed_tick", None)]


def test_a_process_that_only_runs_one_cron_by_hand_is_no_worker_that_fails_to_schedule(make_app):
    app, seen = make_app(), []
    app.cron("@daily", lambda: seen.append(problems(app) + problems(make_app())), name="purge")
    app.run_cron("purge")
    assert seen == [[]]


def test_a_cron_that_has_become_a_job_of_the_same_name_leaves_no_alarm(make_app):
    wait(scheduled(make_app()))
    Shop(new := make_app())
    new.job(lambda: None, name="purge")
    run_until(new, "2026-10-20T00:00Z")
    assert new.status().healthy


def test_a_replica_that_still_has_a_crons_old_name_and_schedules_nothing_raises_no_alarm(make_app):
    def named(name, **options):
        (app := make_app(**options)).cron("@hourly", lambda: None, name=name)
        return app

    wait(named("purge"))
    with named("purge", crons=False) as web, named("tidy") as new:
        run_until(new, "2026-10-18T15:30+02:00")
        until(lambda: len(new.status().workers) == 2)
        assert problems(web) == problems(new) == problems(make_app()) == []


@pytest.mark.parametrize("trouble", ["missed_tick", "cron_failed"])
def test_a_rename_does_not_hide_what_became_of_a_crons_last_tick(make_app, virtual, trouble):
    old, new = make_app(), make_app()
    old.cron("0 0 1 * *", lambda: 1 / 0, name="purge")
    new.cron("0 0 1 * *", lambda: None, name="tidy")
    wait(old)
    virtual.set("2026-11-01T12:00Z" if trouble == "missed_tick" else "2026-11-01T00:00+01:00")
    wait(old)
    for day in ("02", "20"):
        run_until(new, f"2026-11-{day}T00:00Z")
        assert problems(new) == [(trouble, "tidy")]
    new.run_cron("tidy")
    assert new.status().healthy


@pytest.mark.parametrize("kind", ["cron", "rule"])
@pytest.mark.parametrize("way", ["run it", "dismiss it", "its next run"])
def test_a_missed_tick_stays_a_problem_through_pruning_until_it_is_dealt_with(app, virtual, kind, way):
    if kind == "cron":
        app.cron("0 0 1 * *", lambda: None, name="monthly", keep="1d")
    else:
        rule = app.rules.create(app.job(lambda: None, name="monthly", keep="1d"), None, "0 0 1 * *", catch_up="none")
    wait(app)
    virtual.set("2026-11-01T12:00Z")
    run_until(app, "2026-11-20T00:00Z")
    [problem] = app.status().problems
    assert (problem.kind, problem.command) == (
        ("missed_tick", "onceper run-now monthly")
        if kind == "cron"
        else ("missed_rule", f"onceper rules run-now {rule.id}")
    )
    if way == "run it":
        app.run_cron("monthly") if kind == "cron" else app.rules.run_now(rule)
    elif way == "dismiss it":
        assert app.jobs.dismiss(name="monthly", state="skipped", error_class="missed") == 1
    run_until(app, "2026-12-02T00:00Z" if way == "its next run" else "2026-11-20T00:00Z")
    assert app.status().healthy
    run_until(app, "2026-12-20T00:00Z")
    assert (app.status().healthy, app.jobs.list()) == (True, [])


def test_a_crons_run_in_doubt_is_a_problem_like_any_other_until_it_is_resolved(app):
    errors = [Unknown()]

    @app.cron("@daily")
    def purge():
        if errors:
            raise errors.pop()

    for day in ("2026-10-19", "2026-11-19"):
        run_until(app, f"{day}T12:00Z")
        [problem] = app.status().problems
        assert (problem.kind, problem.command) == ("in_doubt", "onceper jobs --name purge --state unknown")
    app.jobs.resolve(name="purge", happened=True)
    assert app.status().healthy


def test_a_rule_that_was_run_by_hand_before_its_miss_was_recorded_is_no_problem(app, shop, virtual):
    rule = app.rules.create(shop.digest, "ann", "0 13 * * *", catch_up="none")
    virtual.advance("3h")
    app.rules.run_now(rule)
    wait(app)
    assert app.jobs.list(error_class="missed") and app.status().healthy
