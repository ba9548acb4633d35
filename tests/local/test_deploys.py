"""A local fan-out through deploys, downtime and what operators do."""

from datetime import timedelta

import pytest

from onceper import InvalidInput, NotFound, Permanent, Refused
from onceper.fanouts import FIRST_CHUNK
from onceper.testing import run_until, wait
from tests.local.digest import NEW_YORK, PARIS, TOKYO, World, on_sqlite
from tests.support import at

W43, W44, W45, W46 = (f"2026-W{week}" for week in range(43, 47))
FRIDAY = "0 8 * * FRI"


def sends(world):
    return sorted((name, period) for name, period, _ in world.sent)


@pytest.mark.parametrize("local", [True, False], ids=["added", "taken away"])
@pytest.mark.parametrize(
    "when",
    [
        "2026-10-25T09:00Z",  # before week 44 has begun anywhere
        "2026-10-25T20:00Z",  # before anyone's tick
        "2026-10-26T03:00Z",  # after Tokyo's
        "2026-10-26T08:00Z",  # after the fan-out's own
    ],
)
@on_sqlite
def test_adding_or_removing_local_neither_skips_nor_repeats_a_period(make_app, local, when):
    world = World(tokyo=TOKYO, paris=PARIS, york=NEW_YORK, friday=(PARIS, FRIDAY))
    run_until(world.deploy(make_app(), local=not local, relist="2d"), when)
    run_until(app := world.deploy(make_app(), local=local, relist="2d"), "2026-11-07T00:00Z")
    assert sends(world) == sorted((name, week) for name in world.customers for week in (W43, W44, W45))
    assert world.got("friday")[-1] == (W45, "Fri 08:00" if local else "Mon 08:00")
    assert sorted(world.reports)[:2] == [(W43, {"done": 4}), (W44, {"done": 4})]
    assert app.status().healthy


@on_sqlite
def test_a_period_that_went_out_before_local_was_added_is_listed_again_for_newcomers(make_app):
    world = World(ada=PARIS)
    run_until(world.deploy(make_app(), local=False), "2026-10-20T00:00Z")
    world.customers |= {"bob": (PARIS, FRIDAY), "too-late": TOKYO}
    run_until(world.deploy(make_app()), "2026-10-24T00:00Z")
    assert world.sent == [("ada", W43, "Mon 08:00"), ("bob", W43, "Fri 08:00")]


@on_sqlite
def test_a_worker_that_lacks_local_yet_sends_no_period_early(make_app):
    world = World(ada=PARIS)
    scheduler = world.deploy(make_app())
    scheduler.pause("customers", working=True)
    wait(scheduler)
    scheduler.resume("customers")
    run_until(world.deploy(make_app(crons=False), local=False), "2026-10-20T00:00Z")
    assert world.sent == [("ada", W43, "Mon 08:00")]


def test_an_edit_of_the_spec_moves_the_waiting_jobs_at_once(make_app):
    world = World(ada=TOKYO)
    run_until(world.deploy(make_app(), FRIDAY), "2026-10-20T00:00Z")
    run_until(world.deploy(make_app(), "0 10 * * TUE"), "2026-10-24T00:00Z")
    assert world.sent == [("ada", W43, "Tue 10:00")]


@pytest.mark.parametrize("renamed", [{"name": "subscribers"}, {"job": "newsletter"}], ids=["fan-out", "job"])
def test_after_a_rename_the_waiting_jobs_still_follow_their_subjects(make_app, renamed):
    world = World(sent=PARIS, moved=(PARIS, FRIDAY), left=(PARIS, FRIDAY))
    run_until(world.deploy(make_app()), "2026-10-20T00:00Z")
    world.customers = {"sent": (PARIS, FRIDAY), "moved": (TOKYO, FRIDAY)}
    run_until(app := world.deploy(make_app(), **renamed), "2026-10-27T00:00Z")
    assert world.sent == [("sent", W43, "Mon 08:00"), ("moved", W43, "Fri 08:00")]
    assert app.jobs.get(f"digest:moved:{W43}").zone == TOKYO
    assert world.reports == [(W43, {"done": 2, "cancelled": 1})]
    assert app.status().healthy


@on_sqlite
def test_a_new_kind_of_period_starts_with_the_next_whole_one(make_app):
    world = World(ada=TOKYO)
    run_until(world.deploy(make_app(), FRIDAY), "2026-10-20T12:00Z")
    run_until(app := world.deploy(make_app(), "0 6 * * *", period="day"), "2026-10-22T00:00Z")
    assert world.got("ada") == [("2026-10-21", "Wed 06:00"), ("2026-10-22", "Thu 06:00")]
    assert app.jobs.get(f"digest:ada:{W43}").run_at == at("2026-10-23T08:00+09:00")
    assert app.status().healthy


@pytest.mark.parametrize(("catch_up", "weeks"), [("none", []), ("latest", [W45]), ("all", [W44, W45])])
@on_sqlite
def test_catch_up_decides_about_the_periods_that_were_missed_whole(make_app, virtual, catch_up, weeks):
    world = World(ada=TOKYO, bob=(PARIS, FRIDAY))
    run_until(world.deploy(make_app(), catch_up=catch_up), "2026-10-20T00:00Z")
    virtual.set("2026-11-10T00:00Z")
    run_until(app := world.deploy(make_app(), catch_up=catch_up), "2026-11-14T00:00Z")
    assert sends(world) == sorted((name, week) for name in ("ada", "bob") for week in (W43, *weeks, W46))
    assert world.got("bob")[-1] == (W46, "Fri 08:00")
    missed = [week for week in (W45, W44) if week not in weeks]
    assert app.status().jobs["digest"].missed_periods == missed

    assert [app.replay("digest", week) for week in missed] == [2] * len(missed)
    wait(app)
    assert sorted(world.reports) == [(week, {"done": 2}) for week in (W43, W44, W45)]
    assert app.status().healthy


@on_sqlite
def test_a_period_with_later_zones_to_come_is_on_time_and_is_full_without_those_who_left(app):
    world = World(ada=TOKYO, bob=("Pacific/Pago_Pago", "0 23 * * SUN"), left=(PARIS, FRIDAY))
    run_until(world.deploy(app), "2026-10-20T00:00Z")
    del world.customers["left"]
    with app:
        run_until(app, "2026-10-25T00:00Z")
        status = app.status()
        week = status.jobs["digest"].current_period
        assert status.healthy
        assert (week.period, week.is_open, week.expected, week.withdrawn, week.complete) == (W43, True, 2, 1, False)
        run_until(app, "2026-10-26T12:00Z")
        assert app.status().jobs["digest"].last_full_period == W43


def test_a_replay_gives_each_missing_job_its_own_time(app):
    world = World(waiting=(PARIS, FRIDAY), back=(PARIS, FRIDAY), corrected="Mars", bad="Venus")
    run_until(world.deploy(app), "2026-10-19T00:00Z")
    del world.customers["back"]
    run_until(app, "2026-10-20T00:00Z")
    with pytest.raises(NotFound):
        app.replay("digest", W43, "back")
    world.customers |= {"back": (PARIS, FRIDAY), "corrected": TOKYO, "late": PARIS, "rare": (PARIS, "@yearly")}
    world.customers |= {"ahead": (NEW_YORK, FRIDAY), "left": (NEW_YORK, FRIDAY)}
    with pytest.raises(Refused, match="has not begun anywhere"):
        app.replay("digest", W44)
    planned = app.ops.replay("digest", "current", preview=True)
    assert (planned.period, planned.new, planned.retried) == (W43, 3, 2)
    assert planned.left == {
        "still waiting": 1,
        "its zone or schedule is bad": 1,
        "its schedule has no tick in the period": 1,
    }
    assert [app.replay("digest", "current", "corrected"), app.replay("digest", W43), app.replay("digest", W43)] == [
        1,
        4,
        0,
    ]
    del world.customers["left"]
    run_until(app, "2026-10-24T00:00Z")
    assert {name: time for name, _, time in world.sent} == {
        "corrected": "Tue 09:00",
        "late": "Tue 02:00",
        **dict.fromkeys(["waiting", "back", "ahead"], "Fri 08:00"),
    }
    assert len(world.sent) == 5


def test_a_replay_serves_everyone_although_a_newer_listing_ends_meanwhile(app):
    late = [str(number) for number in range(40)]

    def subjects():
        del world.subjects  # The listing that overtakes this one is quick.
        yield from late[:20]
        before = world.listings[W43]
        run_until(app, app.clock.now() + timedelta(seconds=10))
        assert world.listings[W43] == before + 1
        yield from late[20:]

    world = World()
    run_until(world.deploy(app), "2026-10-20T00:00Z")
    [planned] = app.jobs.list(name="customers", state="queued", period=W43)
    run_until(app, planned.run_at - timedelta(seconds=5))
    world.customers, world.subjects = dict.fromkeys(late, PARIS), subjects
    app.replay("digest", W43)
    wait(app)
    assert sends(world) == sorted((name, W43) for name in late)


def test_a_second_send_goes_now_in_the_zone_of_the_first(app):
    world = World(ada=TOKYO, waiting=(PARIS, FRIDAY))
    run_until(world.deploy(app), "2026-10-20T00:00Z")
    world.customers["ada"] = (NEW_YORK, FRIDAY)
    assert app.replay("digest", W43, again="whole") == 1
    wait(app)
    assert app.replay("digest", W43, "ada", again="single") == 1
    run_until(app, "2026-10-24T00:00Z")
    assert world.got("ada") == [(W43, "Mon 08:00"), (W43, "Tue 09:00"), (W43, "Tue 09:00")]
    assert world.got("waiting") == [(W43, "Fri 08:00")]


def test_cancelling_a_period_stops_its_listings_until_it_is_replayed(app):
    world = World(ada=(PARIS, FRIDAY))
    run_until(world.deploy(app), "2026-10-20T00:00Z")
    assert app.jobs.cancel(name="digest", period="current") == 1
    world.customers["bob"] = (PARIS, FRIDAY)
    run_until(app, "2026-10-21T00:00Z")
    assert app.jobs.counts("digest") == {"cancelled": 1}

    assert app.jobs.retry(name="digest", state="cancelled") == app.replay("digest", W43) == 1
    world.customers["cy"] = (PARIS, FRIDAY)
    run_until(app, "2026-10-24T00:00Z")
    assert sorted(world.sent) == [(name, W43, "Fri 08:00") for name in ("ada", "bob", "cy")]


def test_cancelling_a_period_stops_a_replay_that_is_under_way(app):
    def subjects():
        yield from map(str, range(20))
        app.jobs.cancel(name="digest", period=W43)
        yield from map(str, range(20, 200))

    world = World()
    world.subjects = subjects
    world.deploy(app).pause("customers", working=True)
    wait(app)
    with pytest.raises(Refused, match="was cancelled"):
        app.replay("digest", W43)
    assert app.jobs.counts("digest") == {"cancelled": 16}


@on_sqlite
@pytest.mark.parametrize("local", [True, False])
def test_a_cancelled_replay_retries_no_more_jobs(app, local):
    has_failed, sent = [], []

    @app.job
    def digest(customer: int):
        if not has_failed:
            raise Permanent
        sent.append(customer)

    @app.fan_out(digest, "0 8 * * MON", period="week", local=local)
    def customers():
        yield from range(FIRST_CHUNK)
        for job in app.jobs.list(name="customers", state="queued"):
            if ":replay:" in job.key:
                app.jobs.cancel(job.key)
        yield from range(FIRST_CHUNK, 40)

    run_until(app, "2026-10-19T09:00Z")
    has_failed.append(True)
    with pytest.raises(Refused, match="was cancelled"):
        app.replay("digest", W43)
    wait(app)
    assert len(sent) == FIRST_CHUNK


@on_sqlite
def test_nothing_is_listed_while_scheduling_is_paused(app):
    world = World()
    run_until(world.deploy(app), "2026-10-20T00:00Z")
    app.pause("digest", scheduling=True)
    world.customers["ada"] = (PARIS, "0 8 * * WED")
    run_until(app, "2026-10-22T00:00Z")
    assert not app.jobs.counts("digest")
    app.resume("digest")
    run_until(app, "2026-10-23T00:00Z")
    assert world.sent == [("ada", W43, "Thu 12:00")]


@on_sqlite
def test_pruning_clears_the_relistings_and_frees_no_period(app):
    world = World(ada=TOKYO)
    run_until(world.deploy(app), "2026-10-24T00:00Z")
    assert len(app.jobs.list(name="customers", period=W43)) == 4  # the first, the last day's two, and the next
    assert app.replay("digest", W43) == 0
    run_until(app, "2026-10-27T00:00Z")
    app.clock.set("2027-03-02T00:00Z")
    wait(app)
    assert app.jobs.get(f"digest:ada:{W43}") is None
    with pytest.raises(Refused, match="pruned"):
        app.replay("digest", W43)
    assert len(world.sent) == len(set(sends(world)))
    assert len(world.reports) == len(dict(world.reports))


@on_sqlite
def test_a_dry_run_shows_each_subject_s_own_time(app):
    world = World(ada=TOKYO, bob=(NEW_YORK, FRIDAY), rare=(PARIS, "@yearly"), bad="Mars")
    found = world.deploy(app).dry_run("digest", "2026-11-04", expect=world.customers)
    assert (found.period, found.missing, list(found.bad), found.ok) == (W45, ["rare"], ["bad"], False)
    assert {name: time.isoformat() for name, time in found.times.items()} == {
        "ada": "2026-11-02T08:00:00+09:00",
        "bob": "2026-11-06T08:00:00-05:00",
    }
    with pytest.raises(InvalidInput, match="is a month"):
        app.dry_run("digest", "2026-11")


def test_undoing_a_cancel_keeps_the_time_that_an_operator_gave_a_job(app):
    world, key = World(ada=(PARIS, "0 8 * * TUE")), "digest:ada:2026-W43"
    run_until(world.deploy(app), "2026-10-19T12:00Z")
    app.jobs.reschedule(key, delay="4d")
    run_until(app, "2026-10-21T12:00Z")
    app.jobs.cancel(key)
    app.jobs.retry(key)
    run_until(app, "2026-10-25T00:00Z")
    assert world.got("ada") == [("2026-W43", "Fri 14:00")]


def test_a_replay_leaves_a_periods_first_listing_its_retry(app):
    def fail_for_next_week(period):
        if str(period) == "2026-W44":
            raise OSError

    world = World(ada=(PARIS, "0 8 * * MON"), bob=(PARIS, "0 8 * * MON"))
    world.while_listing = fail_for_next_week
    run_until(world.deploy(app), "2026-10-25T10:00:05Z")
    world.while_listing = lambda period: None
    del world.customers["ada"]
    app.replay("digest", "2026-W44")
    run_until(app, "2026-10-25T10:30Z")
    assert app.jobs.get("digest:ada:2026-W44").state == "cancelled"


def test_a_second_retry_does_not_send_early_a_job_that_a_listing_has_moved_since_the_first(app):
    world, key = World(ada=(PARIS, "0 8 * * THU")), f"digest:ada:{W43}"
    run_until(world.deploy(app), "2026-10-19T12:00Z")
    app.jobs.cancel(key)
    app.jobs.retry(key)
    world.customers["ada"] = (PARIS, FRIDAY)
    run_until(app, "2026-10-20T12:00Z")
    with pytest.raises(Refused, match="retried already"):
        app.jobs.retry(key)
    run_until(app, "2026-10-24T00:00Z")
    assert world.got("ada") == [(W43, "Fri 08:00")]


def test_a_second_retry_does_not_send_early_a_job_whose_zone_was_bad(app):
    world, key = World(ada=("Europe/Pariss", FRIDAY)), f"digest:ada:{W43}"
    run_until(world.deploy(app), "2026-10-19T12:00Z")
    app.jobs.retry(key)
    with pytest.raises(Refused, match="retried already"):
        app.jobs.retry(key)
    wait(app)
    assert world.got("ada") == []
