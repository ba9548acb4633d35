"""On PostgreSQL a write passes over a job that another transaction holds. It is then tried again, or reported."""

from contextlib import closing, contextmanager

import pytest

from onceper import Permanent, Refused, Unknown
from onceper.engine import repairs
from onceper.testing import run_until, wait
from tests.local.digest import PARIS, World
from tests.support import connect

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)

W43, FRIDAY = "2026-W43", "0 8 * * FRI"
ADAS_JOB = f"digest:ada:{W43}"


@pytest.fixture
def holding(database, monkeypatch):
    monkeypatch.setattr(repairs, "LOCKED_SECONDS", 0.1)

    @contextmanager
    def hold(key):
        with closing(connect(database)) as other:
            assert other.execute("SELECT 1 FROM onceper_jobs WHERE key = %s FOR UPDATE", [key]).fetchone()
            yield

    return hold


@pytest.fixture
def failed_digest(app):
    """Ada's digest has failed, and would now succeed. Returns the errors that the next listings end with."""
    errors, refusals = [], [Permanent()]

    @app.job
    def digest(customer: str):
        if refusals:
            raise refusals.pop()

    @app.fan_out(digest, "0 8 * * MON", period="week")
    def customers():
        yield "ada"
        if errors:
            raise errors.pop()

    run_until(app, "2026-10-19T09:00Z")
    assert app.jobs.get(ADAS_JOB).state == "failed"
    return errors


@pytest.mark.parametrize("is_replayed", [False, True])
@pytest.mark.parametrize("wish", [None, (PARIS, "0 8 * * SAT")], ids=["withdrawn", "moved"])
def test_a_listing_is_tried_again(app, holding, wish, is_replayed):
    world = World(ada=(PARIS, FRIDAY), bob=(PARIS, FRIDAY))
    run_until(world.deploy(app), "2026-10-22T12:00Z")
    world.customers = dict.fromkeys(world.customers, wish) if wish else {}
    with holding(ADAS_JOB):
        run_until(app, "2026-10-23T00:00Z")  # the last listing that is planned before Friday morning
        [error] = [job.error for job in app.jobs.list(name="customers", state="queued") if job.error]
        assert f"an open transaction holds {ADAS_JOB}" in error
    if is_replayed:
        app.replay("digest", W43)
    run_until(app, "2026-10-25T00:00Z")
    assert world.got("ada") == world.got("bob") == ([(W43, "Sat 08:00")] if wish else [])


def test_a_cancel_says_that_it_could_not_stop_the_listing(app, holding):
    world = World(ada=(PARIS, FRIDAY))
    run_until(world.deploy(app), "2026-10-20T00:00Z")
    [planned] = app.jobs.list(name="customers", state="queued")
    with holding(planned.key), pytest.raises(Refused, match="not their listing"):
        app.jobs.cancel(name="digest", period=W43)
    assert app.jobs.get(ADAS_JOB).state == "cancelled"
    app.jobs.cancel(name="digest", period=W43)
    world.customers["bob"] = (PARIS, FRIDAY)
    run_until(app, "2026-10-25T00:00Z")
    assert not world.sent


def test_a_replay_tells_the_operator(app, holding, failed_digest):
    with holding(ADAS_JOB):
        assert app.ops.replay("digest", W43).left == {repairs.HELD: 1}


def test_a_worker_that_finishes_a_replay_tries_again(app, holding, failed_digest):
    failed_digest.append(OSError())
    with holding(ADAS_JOB):
        with pytest.raises(OSError):
            app.replay("digest", W43)
        run_until(app, "2026-10-19T09:00:31Z")
    run_until(app, "2026-10-19T10:00Z")
    assert app.jobs.get(ADAS_JOB).state == "done"


def test_a_job_that_a_second_send_made_good_is_closed_later(app, holding, failed_digest):
    app.replay("digest", W43, again="sorry")
    with holding(ADAS_JOB):
        app.start()
        wait(app)
    wait(app)
    assert app.jobs.get(ADAS_JOB).error_class == "made_good"


def test_a_new_lookup_is_asked_later_about_an_old_doubt(make_app, holding):
    def charge(order: int):
        raise Unknown

    old, new = make_app(), make_app()
    key = old.job(charge).enqueue(1).key
    wait(old)
    new.job(charge).lookup(lambda: True)
    with holding(key):
        new.start()
        wait(new)
    run_until(new, "2026-10-20T00:00Z")
    assert new.jobs.get(key).state == "done"
