"""Each subject's job runs at its own time, and follows what the subject changes."""

import threading
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from onceper import App, BuildError, Period, Permanent, Refused, Run, Snooze, Subject
from onceper.fanouts import FIRST_CHUNK
from onceper.schedule import weekly
from onceper.store.listings import Listings
from onceper.testing import run_until, wait
from tests.local.digest import NEW_YORK, PARIS, TOKYO, World, on_sqlite
from tests.support import at, sql, until

W43, W44 = "2026-W43", "2026-W44"
WEDNESDAY, FRIDAY = "0 8 * * WED", "0 8 * * FRI"


def ending(app, customer, period=W43):
    job = app.jobs.get(f"digest:{customer}:{period}")
    return job.state, job.error_class


def test_each_subject_has_its_job_at_its_own_time_and_sees_its_own_zone(app):
    seen = {}

    @app.job
    def digest(customer: str, run: Run):
        assert run.tick == app.clock.now()
        seen[customer] = run.tick.isoformat(), run.period.start.isoformat()

    @app.fan_out(digest, "0 8 * * MON", period="week", local=True, relist="1d")
    async def customers(period: Period):
        yield "plain"
        yield Subject("first", zone="Pacific/Kiritimati", schedule="0 0 * * MON")
        yield Subject("last", zone=ZoneInfo("Pacific/Pago_Pago"), schedule="59 23 * * SUN")
        yield Subject("daily", zone="asia/kathmandu", schedule="@daily")
        yield Subject("object", zone=TOKYO, schedule=weekly("fri", at="18:30"))
        yield Subject("prefixed", schedule=f"CRON_TZ={NEW_YORK} 0 9 * * TUE")
        yield Subject("never", schedule="0 8 1 1 *")

    app.clock.set("2026-10-18T09:00Z")
    run_until(app, "2026-10-19T12:00Z")
    assert seen.pop("last")[0] == "2026-10-18T23:59:00-11:00"  # week 42 was not over there
    run_until(app, "2026-10-25T09:00Z")
    assert seen == {
        "plain": ("2026-10-19T08:00:00+02:00", "2026-10-19T00:00:00+02:00"),
        "first": ("2026-10-19T00:00:00+14:00", "2026-10-19T00:00:00+14:00"),
        "daily": ("2026-10-19T00:00:00+05:45", "2026-10-19T00:00:00+05:45"),
        "object": ("2026-10-23T18:30:00+09:00", "2026-10-19T00:00:00+09:00"),
        "prefixed": ("2026-10-20T09:00:00-04:00", "2026-10-19T00:00:00-04:00"),
    }
    assert app.jobs.get(f"digest:never:{W43}") is None
    waiting = app.jobs.get(f"digest:last:{W43}")
    assert (waiting.zone, waiting.local_tick.isoformat()) == ("Pacific/Pago_Pago", "2026-10-25T23:59:00-11:00")
    assert app.status().healthy


@on_sqlite
def test_whatever_a_customer_edits_the_week_has_one_job(app):
    world = World(later=PARIS, abroad=PARIS, earlier=(PARIS, WEDNESDAY), moved=(PARIS, WEDNESDAY))
    run_until(world.deploy(app), "2026-10-19T09:00Z")
    world.customers |= {"later": (PARIS, WEDNESDAY), "abroad": NEW_YORK, "earlier": PARIS, "moved": (TOKYO, FRIDAY)}
    run_until(app, "2026-10-31T00:00Z")
    assert world.got("later") == [(W43, "Mon 08:00"), (W44, "Wed 08:00")]
    assert world.got("abroad") == [(W43, "Mon 08:00"), (W44, "Mon 08:00")]
    assert world.got("earlier") == [(W43, "Mon 12:00"), (W44, "Mon 08:00")]
    assert world.got("moved") == [(W43, "Fri 08:00"), (W44, "Fri 08:00")]
    assert [entry.outcome for entry in app.jobs.get(f"digest:moved:{W43}").history] == ["moved", "ok"]


@on_sqlite
def test_a_newcomer_is_owed_a_tick_only_if_it_is_after_the_last_whole_listing(app):
    world = World()
    run_until(world.deploy(app), "2026-10-19T11:00Z")  # the last listing was at 10:00Z
    world.customers = {"too-late": TOKYO, "between": NEW_YORK, "ahead": (PARIS, FRIDAY)}
    run_until(app, "2026-10-24T00:00Z")
    assert world.sent == [("between", W43, "Mon 18:00"), ("ahead", W43, "Fri 08:00")]


@on_sqlite
def test_nobody_is_owed_a_tick_from_before_the_fan_out_was_created(app):
    world = World(tokyo=TOKYO, york=NEW_YORK)
    app.clock.set("2026-10-19T06:00Z")
    run_until(world.deploy(app), "2026-10-20T00:00Z")
    assert world.sent == [("york", W43, "Mon 08:00")]


def test_a_subject_who_leaves_is_withdrawn_and_may_come_back_unlike_one_that_an_operator_cancelled(app):
    world = World(**dict.fromkeys(["left", "back", "cancelled", "rare"], (PARIS, FRIDAY)))
    run_until(world.deploy(app), "2026-10-19T00:00Z")
    app.jobs.cancel(f"digest:cancelled:{W43}")
    world.customers = {"cancelled": (PARIS, WEDNESDAY), "rare": (PARIS, "@yearly")}
    run_until(app, "2026-10-20T00:00Z")
    assert [ending(app, name) for name in ("left", "back", "rare")] == [("cancelled", "withdrawn")] * 3
    with pytest.raises(Refused, match="withdrawn"):
        app.jobs.retry(f"digest:left:{W43}")
    world.customers["back"] = (TOKYO, WEDNESDAY)
    run_until(app, "2026-10-24T00:00Z")
    assert world.sent == [("back", W43, "Wed 08:00")]
    assert app.status().healthy


@on_sqlite
def test_a_listing_touches_no_job_that_has_started_or_that_was_enqueued(app):
    listed, tries = ["retrying"], []

    @app.job(backoff="2d")
    def digest(customer: str):
        tries.append(customer)
        assert len(tries) > 1

    app.fan_out(digest, "0 8 * * MON", period="week", local=True, relist="12h", name="customers")(lambda _: listed)
    digest.enqueue("guest", key=f"guest:{W43}", at=at("2026-10-23T00:00Z"))
    run_until(app, "2026-10-19T07:00Z")
    listed.clear()
    run_until(app, "2026-10-24T00:00Z")
    assert tries == ["retrying", "retrying", "guest"]


def test_a_listing_with_no_change_writes_no_job(app, database):
    world = World(ada=(PARIS, FRIDAY), sent=TOKYO, bad="Mars/Olympus", left=(PARIS, FRIDAY))
    world.subjects = lambda: [*World.subjects(world), *map(Subject, "abcdefghijklmnop"), Subject("ada", TOKYO)]
    run_until(world.deploy(app), "2026-10-19T00:00Z")
    del world.customers["left"]
    run_until(app, "2026-10-20T00:00Z")
    jobs = "SELECT * FROM onceper_jobs WHERE kind = 'subject' ORDER BY key"
    before, listings = sql(database, jobs), world.listings[W43]
    run_until(app, "2026-10-22T00:00Z")
    assert world.listings[W43] == listings + 4
    assert sql(database, jobs) == before
    assert app.jobs.get(f"digest:ada:{W43}").zone == PARIS  # she is listed twice


def test_a_bad_zone_or_schedule_costs_one_failed_job_which_comes_back_once_it_is_corrected(app):
    world = World(ada=PARIS, mars="Europe/Pariss", typo=(PARIS, "0 8 * * WENSDAY"), odd=([], 5), soon=(PARIS, FRIDAY))
    run_until(world.deploy(app), "2026-10-19T00:00Z")
    world.customers["soon"] = ("+02:00", FRIDAY)
    run_until(app, "2026-10-20T00:00Z")
    failed = {"mars": "bad_zone", "typo": "bad_schedule", "odd": "bad_zone", "soon": "bad_zone"}
    assert sorted(world.troubles) == sorted((f"digest:{name}:{W43}", why) for name, why in failed.items())
    assert "did you mean 'Europe/Paris'" in app.jobs.get(f"digest:mars:{W43}").error
    assert [problem.kind for problem in app.status().problems] == ["failed"]

    app.jobs.dismiss(f"digest:soon:{W43}")
    world.customers = {"mars": PARIS, "typo": (PARIS, WEDNESDAY), "soon": (PARIS, FRIDAY)}
    run_until(app, "2026-10-24T00:00Z")
    assert world.sent == [("ada", W43, "Mon 08:00"), ("mars", W43, "Tue 12:00"), ("typo", W43, "Wed 08:00")]
    assert ending(app, "odd") == ("cancelled", "withdrawn")
    assert app.status().healthy


@pytest.mark.parametrize("fault", ["raises", "gives up", "lists a bad subject"])
@on_sqlite
def test_a_listing_that_is_not_whole_withdraws_nobody_and_a_later_one_makes_it_good(app, fault):
    world = World(ada=(PARIS, FRIDAY), bob=(PARIS, FRIDAY))
    run_until(world.deploy(app), "2026-10-20T09:00Z")

    def subjects():
        yield Subject("ada", PARIS, WEDNESDAY)
        if fault != "lists a bad subject":
            raise OSError if fault == "raises" else Permanent
        yield Subject(None)

    world.subjects = subjects
    world.customers["new"] = (PARIS, "0 11 * * TUE")
    run_until(app, "2026-10-20T12:00Z")
    assert ending(app, "bob") == ("queued", None)
    assert not app.status().healthy

    del world.subjects
    run_until(app, "2026-10-21T00:00Z")
    assert [name for name, *_ in world.sent] == ["new"]
    assert app.status().healthy
    assert app.jobs.counts("customers", period=W43)["queued"] == 1


@pytest.mark.parametrize("others", [0, 40], ids=["at its end", "between chunks"])
def test_a_slow_listing_yields_to_a_newer_one(app, others):
    world = World(ada=(PARIS, FRIDAY))
    has_read, may_go_on = threading.Event(), threading.Event()

    def stale():
        del world.subjects
        has_read.set()
        assert may_go_on.wait(30)
        yield from [Subject("ada", PARIS, WEDNESDAY), *(Subject(f"left-{n}", PARIS, FRIDAY) for n in range(others))]

    with world.deploy(app):
        run_until(app, "2026-10-20T00:00Z")
        world.subjects = stale
        app.clock.advance("12h")
        assert has_read.wait(30)
        world.customers["bob"] = (PARIS, FRIDAY)
        app.clock.advance("12h")
        until(lambda: app.jobs.get(f"digest:bob:{W43}") and len(app.jobs.list(state="running")) == 1)
        may_go_on.set()
        run_until(app, "2026-10-24T00:00Z")
    assert sorted(world.sent) == [("ada", W43, "Fri 08:00"), ("bob", W43, "Fri 08:00")]
    assert app.jobs.counts("digest") == {"done": 2}


@on_sqlite
def test_a_listing_that_is_cut_off_and_returns_early_withdraws_nobody(app):
    listed, is_halfway = ["ada", "bob"], threading.Event()
    digest = app.job(lambda customer: None, name="digest")

    @app.fan_out(digest, FRIDAY, period="week", local=True, relist="2d")
    def customers(run: Run):
        yield from listed
        if "bob" not in listed:
            is_halfway.set()
            run.cancelled.wait(30)

    run_until(app, "2026-10-20T00:00Z")
    listed.remove("bob")
    app.start()
    app.clock.advance("1d")
    assert is_halfway.wait(30)
    app.stop(0)
    assert ending(app, "bob") == ("queued", None)


@on_sqlite
def test_a_snoozed_job_has_started_and_so_is_not_withdrawn(app):
    listed, runs = ["ada"], []

    @app.job
    def digest(customer: str):
        runs.append(listed.pop() if listed else "again")
        if len(runs) == 1:
            raise Snooze("3d")

    app.fan_out(digest, "0 8 * * MON", period="week", local=True, relist="2d", name="customers")(lambda _: listed)
    run_until(app, "2026-10-23T00:00Z")
    assert runs == ["ada", "again"]


def test_listings_that_take_longer_than_relist_do_not_pile_up_and_still_count(app):
    world, may_end = World(ada=(PARIS, FRIDAY)), threading.Event()
    with world.deploy(app):
        run_until(app, "2026-10-20T00:00Z")
        world.customers, world.while_listing = {}, lambda period: may_end.wait(30)
        before = world.listings[W43]
        for begun in (1, 2, 2, 2):
            app.clock.advance("12h")
            until(lambda: app.jobs.list(name="customers", state="queued", period=W43)[:1] and not waiting(app))
            until(lambda begun=begun: world.listings[W43] == before + begun)
        may_end.set()
        wait(app)
    assert ending(app, "ada") == ("cancelled", "withdrawn")


@on_sqlite
def test_failed_listings_that_come_due_together_do_not_all_make_way_for_each_other(app):
    world = World(ada=(PARIS, FRIDAY))
    world.subjects = lambda: 1 / 0
    app.clock.set("2026-10-20T00:00Z")
    with world.deploy(app, relist="1m"):
        for _ in range(4):
            app.clock.advance("1m")
            wait(app)
    assert app.jobs.counts("customers")["queued"] > 3
    del world.subjects
    app.clock.advance("1h")
    wait(app)
    assert ending(app, "ada") == ("queued", None)
    run_until(app, app.clock.now() + timedelta(minutes=3))  # for those that did make way
    assert app.jobs.counts("customers")["queued"] == 1


def test_an_overtaken_listing_cannot_keep_the_newer_one_from_withdrawing(app, monkeypatch):
    """Each time that the newer listing has read the job, the older one's write comes first."""
    world, write, older = World(ada=(PARIS, FRIDAY)), Listings.change, []

    def after_the_older_one(listings, listing, changes):
        older.append(write(listings, listing._replace(stamp=listing.stamp._replace(began_at=1.0)), changes))
        return write(listings, listing, changes)

    run_until(world.deploy(app), "2026-10-20T00:00Z")
    world.customers = {}
    monkeypatch.setattr(Listings, "change", after_the_older_one)
    app.clock.advance("12h")
    wait(app)
    assert ending(app, "ada") == ("cancelled", "withdrawn")
    assert older == [set()]


def test_a_job_that_an_older_listing_makes_between_a_read_and_an_insert_is_not_withdrawn(app, monkeypatch):
    world, add = World(), Listings.add

    def after_the_older_one(listings, listing, jobs, followers):
        add(listings, listing, jobs, followers)
        return add(listings, listing, jobs, followers)

    run_until(world.deploy(app), "2026-10-22T12:00Z")
    world.customers["ada"] = (PARIS, FRIDAY)
    monkeypatch.setattr(Listings, "add", after_the_older_one)
    run_until(app, "2026-10-24T00:00Z")
    assert world.got("ada") == [(W43, "Fri 08:00")]


def test_a_listing_does_not_withdraw_the_job_that_a_replay_makes_for_a_subject_that_it_passed_over(app):
    world, has_passed, may_end = World(), threading.Event(), threading.Event()

    def slow():
        yield from (Subject(str(number), PARIS) for number in range(FIRST_CHUNK))
        has_passed.set()
        assert may_end.wait(30)

    def replayed():
        world.subjects = slow
        app.clock.advance("10s")
        assert has_passed.wait(30)
        yield Subject("0", PARIS)

    with world.deploy(app):
        run_until(app, "2026-10-20T00:00Z")
        [planned] = app.jobs.list(name="customers", state="queued")
        run_until(app, planned.run_at - timedelta(seconds=5))
        app.pause("digest", subject="0")
        world.subjects = replayed
        assert app.replay("digest", W43) == 1
        may_end.set()
        wait(app)
    assert ending(app, "0") == ("queued", None)


@on_sqlite
def test_a_listing_that_is_cancelled_at_its_end_withdraws_nobody_and_says_why(app):
    world = World(ada=(PARIS, FRIDAY))
    run_until(world.deploy(app), "2026-10-20T00:00Z")
    [planned] = app.jobs.list(name="customers", state="queued")
    world.customers, world.while_listing = {}, lambda period: app.jobs.cancel(planned.key)
    run_until(app, planned.run_at)
    assert (app.jobs.get(planned.key).error_class, ending(app, "ada")) == ("cancelled", ("queued", None))


def waiting(app):
    return [job for job in app.jobs.list(name="customers", state="queued") if job.run_at <= app.clock.now()]


@on_sqlite
def test_two_fan_outs_of_one_job_withdraw_only_their_own_subjects(app):
    world, america = World(ada=(PARIS, FRIDAY), bob=(PARIS, FRIDAY)), [Subject("cy", NEW_YORK, FRIDAY)]
    digest = world.deploy(app).registry.job("digest")
    app.fan_out(digest, "0 8 * * MON", period="week", local=True, relist="12h", name="america")(lambda _: america)
    run_until(app, "2026-10-20T00:00Z")
    del world.customers["bob"]
    america.append(Subject("bob", NEW_YORK, WEDNESDAY))
    run_until(app, "2026-10-26T13:00Z")
    week = [(name, time) for name, period, time in world.sent if period == W43]
    assert week == [("bob", "Wed 08:00"), ("ada", "Fri 08:00"), ("cy", "Fri 08:00")]
    assert world.reports == [(W43, {"done": 3})]


@on_sqlite
def test_a_subject_with_a_zone_is_an_error_without_local(app):
    sent = []
    digest = app.job(lambda customer: sent.append(customer), name="digest")
    subjects = [Subject("ada"), Subject("bob", zone=TOKYO)]
    app.fan_out(digest, "0 8 * * MON", period="week", name="customers")(lambda _: subjects)
    run_until(app, "2026-10-20T00:00Z")
    assert sent == ["ada"]
    assert "needs local=True" in app.jobs.get(f"customers:{W43}").error


@pytest.mark.parametrize(
    ("job", "fan_out", "message"),
    [
        ({}, {"relist": "1h"}, "relist= is for a fan-out with local=True"),
        ({}, {"local": "yes"}, "local must be True or False"),
        ({}, {"local": True, "relist": 0}, "relist must be longer than zero"),
        ({"ordered": True}, {"local": True}, "digest is ordered"),
    ],
)
def test_mistakes_in_the_options_are_build_errors(job, fan_out, message):
    app = App(":memory:", zone=PARIS)
    digest = app.job(lambda customer: None, name="digest", **job)
    app.fan_out(digest, "@daily", period="day", name="customers", **fan_out)(lambda _: [])
    with pytest.raises(BuildError, match=message):
        app.build()
