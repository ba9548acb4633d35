"""`after_period` runs once, when a period is over."""

from collections.abc import Mapping

import pytest

from onceper import App, BuildError, Period, Permanent, State
from onceper.testing import run_until, wait
from tests.local.digest import PARIS, TOKYO, World, on_sqlite
from tests.support import sql, until
from tests.test_fan_outs import Digest

W43, W44 = "2026-W43", "2026-W44"


def with_report(app, reports):
    @app.service
    class Chat:
        post = staticmethod(reports.append)

    @app.registry.job("digest").after_period
    def report(period: Period, counts: Mapping[str, int], chat: Chat):
        chat.post((period, dict(counts)))

    return app


def test_it_gets_the_period_and_the_count_of_each_state_and_no_repair_repeats_it(app):
    digest, reports = Digest(app), []
    digest.broken.add("bob")
    run_until(with_report(app, reports), "2026-10-19T06:00Z")
    assert reports == [(Period.parse(W43, PARIS), dict.fromkeys(State, 0) | {"done": 1, "failed": 1})]
    digest.broken.clear()
    assert app.replay("digest", W43) == 1
    wait(app)
    assert app.replay("digest", W43, again="sorry") == 2
    wait(app)
    assert len(reports) == 1
    assert app.jobs.get(f"report:{W43}").state == "done"


@on_sqlite
def test_it_waits_for_a_job_that_is_being_retried_and_for_a_later_fan_out(app):
    tries, reports = [], []

    @app.job(backoff="1d")
    def digest(customer: str):
        tries.append(customer)
        assert tries != ["ada", "bob"]

    app.fan_out(digest, "0 8 * * MON", period="week", name="early")(lambda _: ["ada"])
    app.fan_out(digest, "0 8 * * WED", period="week", name="late")(lambda _: ["bob"])
    digest.after_period(name="report")(lambda period, numbers: reports.append((str(period), numbers["done"])))
    run_until(app, "2026-10-21T12:00Z")
    assert (tries, reports) == (["ada", "bob"], [])
    run_until(app, "2026-10-23T00:00Z")
    assert reports == [(W43, 2)]


@on_sqlite
def test_it_waits_until_a_listing_has_reached_its_end(app):
    digest, reports = Digest(app), []

    def cut_off():
        yield "ada"
        raise Permanent

    digest.customers = cut_off()
    run_until(with_report(app, reports), "2026-10-20T00:00Z")
    assert not reports
    digest.customers = ["ada", "bob"]
    app.replay("digest", W43)
    wait(app)
    assert [counts["done"] for _, counts in reports] == [2]


@on_sqlite
def test_a_hook_that_is_added_later_is_not_called_for_earlier_periods(make_app):
    reports = []
    Digest(before := make_app())
    run_until(before, "2026-10-20T00:00Z")
    Digest(after := make_app())
    run_until(with_report(after, reports), "2026-10-27T00:00Z")
    assert [str(period) for period, _ in reports] == [W44]


@on_sqlite
def test_under_local_it_waits_until_the_period_has_ended_everywhere(app):
    world = World(ada=TOKYO)
    run_until(world.deploy(app, relist="3d"), "2026-10-26T11:59:59Z")
    assert not world.reports
    run_until(app, "2026-10-26T12:00Z")
    assert world.reports == [(W43, {"done": 1})]


def test_it_needs_a_fan_out():
    app = App(":memory:")
    app.job(lambda customer: None, name="digest").after_period(lambda period: None, name="report")
    with pytest.raises(BuildError, match="digest has no fan-out"):
        app.build()


KILLED = """
    import os, signal
    from onceper import App, Period
    from onceper.engine import engine
    from onceper.engine.cluster import upkeep

    upkeep.CHORE_SECONDS = 0.1
    app = App(os.environ["DATABASE"], zone="UTC", lease="2s")

    @app.job
    def digest(customer: int):
        pass

    @app.fan_out(digest, "0 0 1 1 *", period="year")
    def customers(period: Period):
        return range(50)

    @digest.after_period
    def report(period: Period, counts):
        print("report", counts["done"])

    def die_before_the_hook(runtime, plan):
        if app.jobs.counts("digest")["done"] == 50:
            os.kill(os.getpid(), signal.SIGKILL)

    if os.environ.get("DOOMED"):
        engine.end_periods = die_before_the_hook
    """


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_it_runs_once_with_two_workers_after_a_kill_between_the_last_job_and_the_hook(project, database):
    project.write(KILLED)
    project.env["DATABASE"] = database
    assert project.command("--app", "jobs:app", "migrate").returncode == 0
    assert project.command("--app", "jobs:app", "replay", "digest", "current", "--yes").returncode == 0
    doomed = project.worker(DOOMED="1")
    assert doomed.wait(30) == -9
    hooks = "SELECT state FROM onceper_jobs WHERE name = 'report'"
    assert sql(database, hooks) == []

    workers = [project.python("-m", "onceper", "--app", "jobs:app", "run") for _ in range(2)]
    until(lambda: sql(database, hooks) == [("done",)] and all(" started on " in one.output() for one in workers))
    for worker in workers:
        worker.terminate()
        worker.wait(30)
    assert "".join(one.output() for one in (doomed, *workers)).count("report 50") == 1
