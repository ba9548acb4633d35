"""`onceper run --drain`."""

import threading
from collections import Counter

import pytest

from onceper import Period, Permanent, Retry, Run, Unknown
from onceper.testing import wait
from tests.processes.stage import kill, logged
from tests.support import do_chores


def drain(app):
    return app.run_worker(5, drain=True)


def kinds_of_problems(app):
    return [problem.kind for problem in app.status().problems]


def test_each_schedule_runs_its_latest_tick_however_late(app, virtual):
    ran = []

    def note(run: Run):
        ran.append(run.key)

    @app.job
    def task(subject: str, run: Run):
        ran.append(f"rule:{run.tick:%d}" if run.rule_id else run.key)

    @app.fan_out(task, "0 8 * * MON", period="week", catch_up="none")
    def subjects(period: Period):
        return ["ada"]

    app.cron("0 3 * * *", note, name="nightly", grace="1s")
    app.cron("0 20 * * *", note, name="jittered", jitter="20h")
    app.cron("0 4 * * *", note, name="each", catch_up="all")
    app.rules.create(task, "x", "0 9 * * *", catch_up="none")
    task.enqueue("later", delay="30d")
    assert (drain(app), ran) == (0, [])
    virtual.set("2026-10-20T20:01+02:00")
    assert drain(app) == drain(app) == 0
    assert sorted(ran) == [
        "each:2026-10-19T02:00:00Z",
        "each:2026-10-20T02:00:00Z",
        "jittered:2026-10-20T18:00:00Z",
        "nightly:2026-10-20T01:00:00Z",
        "rule:20",
        "task:ada:2026-W43",
    ]


def test_the_first_drain_runs_a_tick_of_the_last_hour_and_none_before(app, virtual):
    ran = []
    virtual.set("2026-10-19T08:20+02:00")
    app.cron("0 8 * * MON", lambda: ran.append("weekly"), name="weekly")
    app.cron("* * * * *", lambda: ran.append("often"), name="often", catch_up="all")
    app.cron("0 7 * * *", lambda: ran.append("earlier"), name="earlier")
    assert drain(app) == drain(app) == 0
    assert sorted(ran) == ["often", "weekly"]
    assert app.status().healthy


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("error", "status"), [(Permanent("no"), 1), (Unknown("maybe"), 1), (OSError(), 1), (Retry(after="1h"), 0)]
)
def test_the_status_tells_of_this_drain_alone(app, virtual, error, status):
    @app.job
    def work(payload: int):
        raise error

    work.enqueue(1)
    assert drain(app) == status
    virtual.advance(1)
    assert drain(app) == 0


def test_a_job_that_waits_for_the_next_drain_is_no_problem_until_it_is_overdue(app, make_app, virtual):
    work = app.job(lambda payload: None, name="work")
    drain(app)
    work.enqueue(1)
    assert kinds_of_problems(app) == []
    virtual.advance("6m")
    assert kinds_of_problems(app) == ["overdue"]

    with app:  # From now on, a resident worker is expected.
        wait(app)
    work.enqueue(2)
    assert kinds_of_problems(app) == ["no_worker"]

    drain(app)
    make_app().job(lambda payload: None, name="work", version=2).enqueue(3)
    assert kinds_of_problems(app) == ["no_worker"]


def test_a_drain_is_not_taken_to_read_an_older_version(app, make_app):
    app.job(lambda payload: None, name="work", version=2)
    make_app().job(lambda payload: None, name="work").enqueue(1)
    drain(app)
    assert kinds_of_problems(app) == ["no_worker"]


def test_one_drain_beside_resident_workers_does_not_hide_their_end(app, make_app, virtual):
    work, once = app.job(lambda payload: None, name="work"), make_app()
    once.job(lambda payload: None, name="work")
    with app:
        drain(once)
        virtual.advance("1m")
        do_chores(app)
    work.enqueue(1)
    assert kinds_of_problems(app) == ["no_worker"]


@pytest.mark.parametrize(
    ("first", "second", "expected"), [("shop", "shop", ["no_worker"]), ("shop", "another", []), (None, None, [])]
)
def test_no_drain_is_expected_for_a_name_that_has_left_its_apps_code(make_app, first, second, expected):
    old, new = make_app(name=first), make_app(name=second)
    removed = old.job(lambda payload: None, name="removed")
    new.job(lambda payload: None, name="work")
    drain(old)
    drain(new)
    removed.enqueue(1)
    assert kinds_of_problems(old) == expected


def test_a_resident_worker_leaves_the_drains_a_version_that_it_does_not_read(app, make_app):
    work, resident = app.job(lambda payload: None, name="work"), make_app()
    resident.job(lambda payload: None, name="work", version=2)
    drain(app)
    wait(resident)
    work.enqueue(1)
    assert kinds_of_problems(app) == []


def test_a_mistyped_name_is_not_taken_for_a_failed_job(project):
    project.write("from onceper import App\napp = App('jobs.db')\napp.job(lambda payload: None, name='work')")
    done = project.command("--app", "jobs:app", "run", "--drain", "--only", "wrok")
    assert (done.returncode, "did you mean 'work'" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_it_waits_for_a_rate_but_not_for_a_pause_or_for_ticks_that_keep_coming(make_app):
    app, ran = make_app(clock=None), Counter()
    limited = app.job(lambda payload: ran.update(["limited"]), name="limited", rate="5/s")
    paused = app.job(lambda payload: ran.update(["paused"]), name="paused")
    app.cron("@every 1s", lambda: (ran.update(["slow"]), threading.Event().wait(1.1)), name="slow")
    limited.enqueue_many(range(8))
    paused.enqueue(1)
    app.pause(paused)
    assert drain(app) == 0
    assert ran == {"limited": 8, "slow": 1}


APP = """
    from onceper import Period, Run
    from tests.processes.apps.jobs import app, plain
    from tests.processes.apps.common import call

    @app.cron("CRON_TZ=UTC 0 8 * * *")
    def daily(run: Run):
        call(run.key)

    @app.fan_out(plain, "CRON_TZ=UTC 0 8 * * MON", period="week")
    def subjects(period: Period):
        return map(str, range(SUBJECTS))
"""


def start_drain(stage, *options):
    return stage.project.python("-m", "onceper", "--app", "jobs", "run", "--drain", *options)


@pytest.mark.parametrize("database", ["sqlite", "postgres", "pgbouncer"], indirect=True)
def test_two_drains_at_once_run_nothing_twice(stage):
    stage.project.write(APP.replace("SUBJECTS", "50"))
    stage.set_time("2026-10-19T08:00:20Z")
    drains = [start_drain(stage), start_drain(stage, "--processes", "2")]
    assert [process.wait(60) for process in drains] == [0, 0]
    assert stage.requests() == Counter(["daily:2026-10-19T08:00:00Z", *(f"plain:{n}:2026-W43" for n in range(50))])


def test_a_killed_drains_jobs_are_taken_back_before_the_next_tick_runs(stage):
    stage.project.write(APP.replace("SUBJECTS", "0"))
    stage.set_time("2026-10-19T08:00:20Z")
    held = ["daily:2026-10-19T08:00:00Z", "plain:1", "repeatable:1"]
    stage.hold(*held)
    stage.enqueue(*held[1:])
    first = start_drain(stage)
    stage.arrived(*held)
    kill(first)
    stage.set_time("2026-10-20T08:00:20Z")
    second = start_drain(stage)
    assert second.wait(60) == 1
    logged(second, "drained: 1 failed, 1 unknown")
    assert stage.states(*held) == ["failed", "unknown", "done"]
    assert stage.requests() == Counter([*held, "repeatable:1", "daily:2026-10-20T08:00:00Z"])


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_drain_that_is_stopped_early_does_not_exit_0(stage):
    stage.hold("plain:1")
    stage.enqueue("plain:1")
    process = stage.worker("--drain", "--timeout", "0")
    stage.arrived("plain:1")
    process.terminate()
    assert process.wait(20) == 1
    logged(process, "the drain did not finish")
