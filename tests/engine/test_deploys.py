"""Deploys that rename or edit what is scheduled, and apps that share a database."""

import runpy
import textwrap
import threading
from collections import Counter

import pytest

from onceper import BuildError, Permanent, Refused, Run
from onceper.model.ticks import run_by_hand
from onceper.ops.crons import retire
from onceper.store.jobs import NewJobs
from onceper.testing import run_until, wait
from tests.support import at, until


def cron(app, ticks, spec="0 * * * *", name="purge", **options):
    def note(run: Run):
        ticks.append(run.tick)

    app.cron(spec, note, name=name, **options)
    return app


def billing(app, charged, job="bill", listing="customers", spec="0 6 1 * *", period="month", who=(1, 2), refuse=()):
    def bill(customer: int, run: Run):
        if customer in refuse:
            raise Permanent
        charged[customer, str(run.period)] += 1

    app.fan_out(app.job(bill, name=job), spec, period=period, name=listing)(lambda period: who)
    return app


def side_by_side(virtual, apps, until):
    for app in apps:
        app.start()
    while (tick := virtual.next()) <= at(until):
        virtual.set(tick)
        for app in apps * 2:
            wait(app)
    virtual.set(until)


def test_a_period_does_not_go_out_again_under_its_jobs_new_name(make_app):
    charged = Counter()
    run_until(billing(make_app(), charged, who=[1, 2, 3], refuse=[3]), "2026-11-02T00:00Z")
    new = billing(make_app(), charged, job="charge", who=[1, 2, 3, 4])
    assert not new.registry.job("charge").enqueue(1, key="1:2026-11").created
    assert [new.replay("charge", "2026-11") for _ in range(2)] == [2, 0]
    assert not new.registry.job("charge").enqueue(2, key="2:2026-11").created
    wait(new)
    assert charged == {(customer, "2026-11"): 1 for customer in (1, 2, 3, 4)}
    assert new.jobs.get("bill:3:2026-11").state == "done"
    status = new.status()
    assert (status.healthy, status.jobs["charge"].current_period.total) == (True, 4)

    rolled_back = billing(make_app(), charged, who=[1, 2, 3, 4])
    assert rolled_back.replay("bill", "2026-11") == 0


def test_a_pruned_period_stays_sealed_through_two_renames(make_app):
    run_until(billing(make_app(), Counter()), "2027-03-01T00:00Z")
    wait(billing(make_app(), Counter(), job="charge"))
    with pytest.raises(Refused, match="pruned"):
        billing(make_app(), Counter(), job="collect").replay("collect", "2026-11")


def test_jobs_that_wait_under_the_old_name_run_under_the_new_once_its_pause_ends(make_app):
    charged = Counter()
    old = billing(make_app(), charged)
    old.pause("bill", working=True)
    run_until(old, "2026-11-02T00:00Z")
    wait(new := billing(make_app(), charged, job="charge"))
    assert not charged and [pause.name for pause in new.status().pauses] == ["charge"]
    new.resume("charge")
    wait(new)
    assert charged == {(1, "2026-11"): 1, (2, "2026-11"): 1}


def test_a_job_that_is_split_in_two_repeats_no_period_and_holds_no_later_one_back(make_app):
    charged = Counter()
    run_until(billing(make_app(), charged), "2026-11-02T00:00Z")
    new = billing(billing(make_app(), charged, job="remind"), charged, listing="others")
    assert new.replay("remind", "2026-11") == 0
    run_until(new, "2026-12-02T00:00Z")
    assert (charged[1, "2026-11"], charged[1, "2026-12"]) == (1, 2)


@pytest.mark.parametrize("renamed", [{"job": "charge"}, {"listing": "paying"}])
def test_old_and_new_names_side_by_side_bill_once(make_app, virtual, renamed):
    charged = Counter()
    apps = [billing(make_app(), charged), billing(make_app(), charged, **renamed)]
    side_by_side(virtual, apps, "2027-01-02T00:00Z")
    assert (len(charged), set(charged.values())) == (6, {1})


def test_a_renamed_listing_owes_the_tick_that_fell_in_the_deploy(make_app, virtual):
    charged = Counter()
    run_until(billing(make_app(), charged), "2026-11-01T05:59+01:00")
    virtual.advance("2m")
    wait(billing(make_app(), charged, listing="paying"))
    assert charged == {(1, "2026-11"): 1, (2, "2026-11"): 1}


def test_a_fan_out_that_moves_to_an_earlier_zone_loses_no_day(make_app):
    charged, daily = Counter(), {"period": "day", "who": [1]}
    old = billing(make_app(), charged, spec="CRON_TZ=America/New_York 0 20 * * *", **daily)
    run_until(old, "2026-10-19T21:00Z")
    run_until(billing(make_app(), charged, spec="CRON_TZ=UTC 0 20 * * *", **daily), "2026-10-20T21:00Z")
    assert charged == {(1, f"2026-10-{day}"): 1 for day in (18, 19, 20)}


def test_a_new_kind_of_period_starts_with_the_next_whole_one(make_app):
    charged = Counter()
    run_until(billing(make_app(), charged, spec="0 6 * * *", period="day", who=[1]), "2026-10-19T12:00Z")
    run_until(billing(make_app(), charged, spec="0 6 28 * *", who=[1]), "2026-12-01T00:00Z")
    assert charged == {(1, "2026-10-19"): 1, (1, "2026-11"): 1}


def test_a_cron_that_is_renamed_in_a_rolling_deploy_runs_each_tick_once(make_app, virtual):
    ticks = []
    old, new = cron(make_app(), ticks), cron(make_app(), ticks, name="tidy")
    side_by_side(virtual, [old, new], "2026-10-18T18:30Z")
    old.stop()
    run_until(new, "2026-10-18T20:30Z")
    assert new.status().healthy
    new.stop()
    run_until(old, "2026-10-18T22:30Z")
    assert [tick.hour for tick in ticks] == list(range(11, 23))
    assert set(old.jobs.counts()) == {"done"}


def test_two_crons_with_one_spec_that_are_renamed_together_keep_their_order(make_app, virtual):
    first, second = [], []
    old = cron(cron(make_app(), first, name="b"), second, name="a")
    new = cron(cron(make_app(), first, name="c"), second, name="d")
    side_by_side(virtual, [old, new], "2026-10-18T18:30Z")
    assert len(first) == len(second) == 8


def test_a_dropped_name_that_returns_beside_its_successor_is_a_cron_of_its_own(make_app):
    purged, tidied = [], []
    wait(cron(make_app(), purged))
    wait(cron(make_app(), tidied, name="tidy"))
    run_until(cron(cron(make_app(), purged), tidied, name="tidy"), "2026-10-18T12:30Z")
    assert len(purged) == len(tidied) == 2


def test_a_renamed_cron_takes_over_its_pause_and_says_so(make_app, caplog):
    ticks = []
    wait(old := cron(make_app(), ticks))
    old.pause("purge", by="olga")
    run_until(new := cron(make_app(), ticks, name="tidy"), "2026-10-18T12:30Z")
    assert not ticks and "tidy is taken for a rename of purge, and takes over its pause" in caplog.text
    assert {(pause.name, pause.by) for pause in new.status().pauses} == {("tidy", "olga, as purge")}
    new.resume("tidy")
    run_until(new, "2026-10-18T13:30Z")
    assert len(ticks) == 1


def test_a_new_cron_does_not_take_the_pause_of_one_that_was_dropped_long_ago(make_app, virtual):
    ticks = []
    wait(old := cron(cron(make_app(), [], "30 1 * * *", "sync"), [], "0 3 * * *"))
    old.pause("purge")
    old.stop()
    run_until(between := cron(make_app(), [], "30 1 * * *", "sync"), "2026-10-20T12:00Z")
    between.stop()
    run_until(cron(cron(make_app(), [], "30 1 * * *", "sync"), ticks, "0 3 * * *", "backup"), "2026-10-21T12:00Z")
    assert len(ticks) == 1


def test_a_subjects_key_that_new_code_enqueues_before_its_first_worker_stops_the_old_listing(make_app):
    charged = Counter()
    wait(old := billing(make_app(), charged))
    new = billing(make_app(), charged, job="charge")
    new.registry.job("charge").enqueue(1, key="1:2026-11")
    run_until(old, "2026-11-02T00:00Z")
    old.stop()
    wait(new)
    assert charged == {(1, "2026-11"): 1, (2, "2026-11"): 1}


def test_a_new_cron_with_another_spec_is_no_rename(make_app):
    ticks = []
    wait(old := cron(make_app(), ticks))
    old.pause("purge")
    run_until(cron(make_app(), ticks, "0 */2 * * *", name="tidy"), "2026-10-18T12:30Z")
    assert len(ticks) == 1


@pytest.mark.parametrize(
    ("old", "new", "deployed", "november"),
    [
        ("0 6 1 * *", "0 9 1 * *", "2026-11-01T07:00+01:00", "2026-11-01T06:00+01:00"),
        ("0 9 1 * *", "0 6 1 * *", "2026-11-01T07:00+01:00", "2026-11-01T06:00+01:00"),
        ("0 6 1 * *", "0 6 25 * *", "2026-11-20T00:00+01:00", "2026-11-01T06:00+01:00"),  # its row is pruned by then
        ("0 6 25 * *", "0 6 1 * *", "2026-11-20T00:00+01:00", "2026-11-01T06:00+01:00"),
    ],
)
def test_an_edit_neither_repeats_nor_drops_a_months_run(make_app, virtual, old, new, deployed, november):
    ticks = []
    virtual.set("2026-10-31T00:00Z")
    run_until(cron(make_app(), ticks, old), deployed)
    run_until(app := cron(make_app(), ticks, new), "2026-12-31T00:00Z")
    assert (ticks[0], [tick.month for tick in ticks]) == (at(november), [11, 12])
    assert app.status().healthy and not app.jobs.list(state="skipped")


def test_two_specs_side_by_side_run_once_a_day(make_app, virtual):
    ticks = []
    apps = [cron(make_app(), ticks, "0 9 * * *"), cron(make_app(), ticks, "0 6 * * *")]
    virtual.set("2026-10-19T00:00Z")
    side_by_side(virtual, apps, "2026-10-22T00:00Z")
    assert [tick.day for tick in ticks] == [19, 20, 21]


def test_what_the_old_spec_owed_is_still_owed(make_app, virtual):
    ticks = []
    wait(cron(make_app(), ticks, "0 6 * * *", catch_up="all"))
    virtual.set("2026-10-21T12:00Z")
    run_until(cron(make_app(), ticks, "5 6 * * *", catch_up="all"), "2026-10-22T12:00Z")
    assert [(tick.day, tick.minute) for tick in ticks] == [(19, 0), (20, 0), (21, 0), (22, 5)]


def test_two_specs_side_by_side_do_not_run_a_week_again_whose_job_is_pruned(make_app, virtual):
    ticks = []
    old, new = (cron(make_app(), ticks, f"0 6 * * {day}", catch_up="all") for day in ("MON", "THU"))
    run_until(old, "2026-10-20T00:00Z")
    side_by_side(virtual, [old, new], "2026-10-28T00:00Z")
    old.stop()
    run_until(new, "2026-11-06T00:00Z")
    assert [f"{tick:%a %V}" for tick in ticks] == ["Mon 43", "Mon 44", "Thu 45"]


def test_a_day_that_one_edit_puts_off_is_not_dropped_by_the_next(make_app, virtual):
    charged, daily = Counter(), {"period": "day", "who": [1]}
    wait(billing(make_app(), charged, spec="0 6 * * *", **daily))
    virtual.set("2026-10-19T12:00Z")
    wait(billing(make_app(), charged, spec="0 20 * * *", **daily))
    assert not charged
    wait(billing(make_app(), charged, who=[1]))
    assert charged == {(1, "2026-10-19"): 1}


def test_a_new_kind_of_period_still_starts_with_a_whole_one_after_a_change_of_zone(make_app):
    charged, daily = Counter(), {"period": "day", "who": [1]}
    wait(billing(make_app(), charged))
    wait(billing(make_app(), charged, spec="CRON_TZ=Asia/Tokyo 0 20 * * *", **daily))
    run_until(billing(make_app(), charged, spec="0 20 * * *", **daily), "2026-10-20T00:00Z")
    assert charged == {(1, "2026-10-19"): 1}


def test_a_catch_up_begins_with_its_oldest_tick_even_if_its_newest_is_on_time(app, virtual):
    ticks = []
    with cron(app, ticks, catch_up="all"):
        app.pause()
        run_until(app, "2026-10-18T15:00Z")
        app.resume()
        wait(app)
    assert [tick.hour for tick in ticks] == [11, 12, 13, 14, 15]


def test_a_renamed_crons_queued_run_waits_for_the_old_names_run_without_an_error(make_app, virtual):
    release, runs = threading.Event(), []
    old, new = make_app(), make_app()
    old.cron("@hourly", lambda: release.wait(), name="purge")
    cron(new, runs, "@hourly", name="tidy")
    with old:
        virtual.advance("1h")
        until(lambda: old.jobs.counts() == {"running": 1} and old.status().workers)
        with new:
            new.registry.runtime.store.jobs.add(NewJobs.like(run_by_hand("tidy", virtual.time(), schedule_id="purge")))
            try:
                wait(new)
                assert runs == []
            finally:
                release.set()
            wait(old), wait(new)
    assert len(runs) == 1


@pytest.mark.parametrize("starts_last", [0, 1])
def test_a_rolling_deploy_to_a_rarer_spec_leaves_no_alarm(make_app, virtual, starts_last):
    old, new = cron(make_app(), []), cron(make_app(), [], "0 6 1 * *")
    side_by_side(virtual, [new, old] if starts_last else [old, new], "2026-10-18T12:30Z")
    old.stop()
    run_until(new, "2026-10-20T00:00Z")
    assert new.status().problems == []


@pytest.fixture
def load(tmp_path, database, virtual):
    """Writes a module and imports its app. It has the helpers above, and whatever else is given."""
    apps = []

    def load(file, body, name=None, **given):
        path = tmp_path / file
        path.parent.mkdir(exist_ok=True)
        header = f"from onceper import App\napp = App(database, name={name!r}, zone='UTC', clock=clock)\n"
        path.write_text(header + textwrap.dedent(body))
        known = {"database": database, "clock": virtual, "cron": cron, "billing": billing, **given}
        apps.append(runpy.run_path(str(path), known)["app"])
        return apps[-1]

    yield load
    for app in apps:
        app.stop(0)


def test_two_named_apps_may_give_their_schedules_the_same_names(load, virtual):
    billed, reminded, first, second = Counter(), Counter(), [], []
    body = "billing(cron(app, ticks, '0 3 1 * *'), charged, job=job)"
    shop = load("shop/jobs.py", body, "shop", ticks=first, charged=billed, job="bill")
    crm = load("crm/jobs.py", body, "crm", ticks=second, charged=reminded, job="remind")
    side_by_side(virtual, [shop, crm], "2026-11-02T00:00Z")
    assert (len(first), len(second), billed.total(), reminded.total()) == (1, 1, 2, 2)
    crm.pause("purge")
    crm.run_cron("purge")
    assert crm.replay("remind", "2026-11") == 0
    run_until(shop, "2026-12-02T00:00Z")
    wait(crm)
    assert (len(first), len(second)) == (2, 2)


def test_an_app_does_not_silence_the_alarm_of_another_that_lives_in_a_file_of_the_same_name(load):
    wait(load("shop/jobs.py", "cron(app, [])"))
    run_until(crm := load("crm/jobs.py", "cron(app, [], '30 * * * *', 'sync')"), "2026-10-18T12:45Z")
    assert [(problem.kind, problem.name) for problem in crm.status().problems] == [("missed_tick", "purge")]


LIBRARY = "app.job(print, name='mail'); app.job(print, name='log'); "


def test_an_app_that_is_given_a_name_does_not_take_over_another_that_is_much_like_it(load, virtual):
    body, ticks = f"{LIBRARY}cron(app, ticks); cron(app, [], '30 * * * *', own)", []
    shop = load("shop/jobs.py", body, ticks=ticks, own="sync")
    side_by_side(virtual, [shop, load("crm/jobs.py", body, "crm", ticks=ticks, own="export")], "2026-10-18T11:10Z")
    assert len(ticks) == 2


@pytest.mark.parametrize(
    ("file", "first", "second"),
    [
        ("crm/jobs.py", "cron(app, [])", "cron(app, [], name='sync')"),
        ("crm/jobs.py", "billing(app, {})", "billing(app, {}, job='remind')"),
        ("crm/tasks.py", "billing(app, {})", "billing(app, {}, job='remind')"),
        ("crm/tasks.py", "cron(app, [])", "cron(app, [])"),
        ("shop/tasks.py", "cron(app, [])", "cron(app, [], '5 * * * *')"),
        ("crm/jobs.py", f"{LIBRARY}cron(app, [])", f"{LIBRARY}cron(app, [], name='sync')"),
    ],
)
def test_code_that_may_be_a_new_version_or_another_app_is_refused_until_it_has_a_name(load, file, first, second):
    load("shop/jobs.py", first).start()
    with pytest.raises(BuildError, match=r"App\(name='jobs'\)"):
        load(file, second).start()
    load(file, second, "crm").start()


@pytest.mark.parametrize(("file", "name"), [("next/jobs.py", None), ("next/tasks.py", None), ("shop/jobs.py", "shop")])
def test_an_app_stays_itself_when_it_moves_or_gets_a_name(load, virtual, file, name):
    ticks, body = [], "cron(billing(app, {}, who=[]), ticks, name=cron_name)"
    old = load("shop/jobs.py", body, ticks=ticks, cron_name="purge")
    new = load(file, body, name, ticks=ticks, cron_name="tidy")
    side_by_side(virtual, [old, new], "2026-10-18T12:30Z")
    old.stop()
    run_until(new, "2026-10-18T14:30Z")
    assert len(ticks) == 4 and new.status().healthy


def test_a_schedule_that_no_app_recognises_as_its_own_is_retired_by_hand(load):
    wait(load("shop/jobs.py", "cron(app, [])"))
    run_until(moved := load("shop/tasks.py", "cron(app, [], name='tidy')"), "2026-10-18T12:30Z")
    [problem] = moved.status().problems
    assert "onceper retire purge" in problem.advice
    retire(moved.registry, "purge")
    assert moved.status().healthy
