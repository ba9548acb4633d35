"""One job for each subject and period, through second sends, keys given by hand, replays, cancels and pruning."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from onceper import Period, Permanent, Refused, Run, Unknown
from onceper.engine.cluster.prune import confirm_keeps
from onceper.ops.replay import replay
from onceper.testing import run_until, wait
from tests.support import at, until

NOVEMBER = "2026-11"


class Billing:
    """`errors` says what the next runs for a customer raise."""

    def __init__(self, app, customers=(1, 2, 3), fan_out=True, charged=None, **options):
        self.customers, self.errors = list(customers), {}
        self.charged = Counter() if charged is None else charged

        @app.job(**options)
        def bill(customer: int, run: Run):
            if self.errors.get(customer):
                raise self.errors[customer].pop(0)
            self.charged[customer, str(run.period)] += 1

        def listed(period: Period):
            yield from self.customers

        self.bill = bill
        if fan_out:
            app.fan_out(bill, "0 6 1 * *", period="month", name="customers")(listed)

    def once_each(self, period=NOVEMBER):
        return {(customer, period): 1 for customer in self.customers}


def with_one_refused(app, *errors):
    billing = Billing(app)
    billing.errors[2] = list(errors or [Permanent])
    run_until(app, "2026-11-02T00:00Z")
    return billing


def test_a_second_send_that_is_done_closes_the_original_and_the_period_counts_it_once(app):
    billing = with_one_refused(app)
    assert app.replay("bill", NOVEMBER, 2, again="card-updated") == 1
    assert (app.replay("bill", NOVEMBER), app.jobs.retry(name="bill")) == (0, 0)
    wait(app)
    assert (app.replay("bill", NOVEMBER), app.jobs.retry(name="bill")) == (0, 0)
    wait(app)
    status = app.status()
    assert billing.charged == billing.once_each()
    assert (status.healthy, status.jobs["bill"].last_full_period) == (True, NOVEMBER)
    assert app.jobs.counts("bill", period=NOVEMBER) == {"done": 3}
    assert app.jobs.get("bill:2:2026-11").error_class == "made_good"


def test_a_second_send_in_doubt_holds_the_original_back_until_it_is_settled(app):
    billing = with_one_refused(app, Permanent, Unknown)
    app.replay("bill", NOVEMBER, 2, again="a")
    wait(app)
    with pytest.raises(Refused, match="the second send 'a' is unknown"):
        app.jobs.retry("bill:2:2026-11")
    assert app.replay("bill", NOVEMBER) == 0
    app.jobs.resolve("bill:2:2026-11:again:a", happened=True)
    assert app.status().healthy and (2, NOVEMBER) not in billing.charged


def test_a_retry_of_all_that_failed_sends_one_of_a_subjects_jobs(app):
    billing = with_one_refused(app, Permanent, Permanent, Permanent)
    for label in "ab":
        app.replay("bill", NOVEMBER, 2, again=label)
        wait(app)
    for _ in range(2):
        app.jobs.retry(name="bill")
        wait(app)
    assert billing.charged == billing.once_each()


def test_a_second_send_to_a_subject_that_was_served_can_be_retried(app):
    billing = Billing(app)
    run_until(app, "2026-11-02T00:00Z")
    billing.errors[2] = [Permanent]
    app.replay("bill", NOVEMBER, 2, again="a")
    wait(app)
    assert app.jobs.retry(name="bill") == 1
    wait(app)
    assert billing.charged[2, NOVEMBER] == 2


def test_an_original_that_did_not_happen_is_not_sent_after_a_second_send_that_did(app):
    billing = with_one_refused(app, Unknown)
    app.replay("bill", NOVEMBER, 2, again="a")
    wait(app)
    app.jobs.resolve("bill:2:2026-11", happened=False)
    wait(app)
    assert billing.charged == billing.once_each() and app.status().healthy


@pytest.mark.parametrize("errors", [[], [Permanent]])
def test_a_second_send_to_a_subject_with_no_job_stands_for_it_if_it_happens(app, errors):
    billing = Billing(app)
    run_until(app, "2026-11-02T00:00Z")
    billing.customers.append(4)
    billing.errors[4] = list(errors)
    app.replay("bill", NOVEMBER, 4, again="a")
    wait(app)
    assert app.replay("bill", NOVEMBER) == len(errors)
    wait(app)
    assert billing.charged == billing.once_each()


@pytest.mark.parametrize("fan_out_comes_later", [False, True])
def test_a_job_enqueued_with_a_subjects_key_is_that_subjects_job_everywhere(make_app, fan_out_comes_later):
    Billing(make_app(), fan_out=not fan_out_comes_later).bill.enqueue(1, key="1:2026-11", at=at("2026-11-05T00:00Z"))
    billing = Billing(app := make_app())
    run_until(app, "2026-11-02T00:00Z")
    [record] = app.jobs.list(subject=1)
    assert (record.period, record.tick) == (NOVEMBER, at("2026-11-01T06:00+01:00"))
    assert app.status().jobs["bill"].last_full_period is None
    run_until(app, "2026-11-06T00:00Z")
    assert billing.charged == billing.once_each()
    assert app.status().jobs["bill"].last_full_period == NOVEMBER


@pytest.mark.parametrize("fan_out_comes_later", [False, True])
def test_a_key_for_a_later_period_outlasts_pruning_until_that_period(make_app, fan_out_comes_later):
    before = Billing(early := make_app(), [], fan_out=not fan_out_comes_later)
    before.bill.enqueue_many([1], key=lambda customer: f"{customer}:2027-02")
    run_until(early, "2027-01-30T00:00Z")
    billing = Billing(app := make_app(), [1, 2])
    run_until(app, "2027-02-02T00:00Z")
    assert (before.charged.total(), billing.charged) == (1, {(2, "2027-02"): 1})


def test_a_period_that_only_enqueue_filled_is_sealed_too(app):
    billing = Billing(app, [])
    billing.bill.enqueue(1, key="1:2026-09")
    run_until(app, "2027-02-02T00:00Z")
    assert app.jobs.get("bill:1:2026-09") is None
    with pytest.raises(Refused, match="pruned"):
        billing.bill.enqueue(1, key="1:2026-09")


def test_one_subjects_replay_does_not_make_a_period_full(app):
    Billing(app)
    app.replay("bill", "2026-10", 1)
    wait(app)
    assert not app.status().jobs["bill"].current_period.complete
    app.replay("bill", "2026-10")
    wait(app)
    assert app.status().jobs["bill"].last_full_period == "2026-10"


def test_a_worker_finishes_a_replay_that_was_cut_off(app):
    billing = Billing(app, range(300))

    def cut_off(count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        replay(app.registry, "bill", "2026-10", progress=cut_off)
    wait(app)
    assert 0 < billing.charged.total() < 300 and app.status().jobs["bill"].last_full_period is None
    run_until(app, "2026-10-18T10:01Z")
    assert billing.charged == billing.once_each("2026-10")
    assert app.status().jobs["bill"].last_full_period == "2026-10"


@pytest.mark.parametrize("lister", ["the fan-out", "a replay"])
def test_cancelling_a_period_stops_its_listing(app, virtual, lister):
    billing, halfway, go_on = Billing(app), threading.Event(), threading.Event()

    def customers():
        yield from range(100)
        halfway.set()
        go_on.wait()
        yield from range(100, 1500)

    def replaying():
        with pytest.raises(Refused, match="cancelled"):
            app.replay("bill", period)

    billing.customers, period = customers(), NOVEMBER if lister == "the fan-out" else "2026-10"
    app.pause("bill", working=True)
    app.start()
    thread = threading.Thread(target=replaying if lister == "a replay" else lambda: virtual.set("2026-11-01T06:00Z"))
    thread.start()
    until(halfway.is_set)
    assert app.jobs.cancel(name="bill", period=period) == 48
    go_on.set()
    thread.join()
    app.resume("bill")
    run_until(app, app.clock.now().replace(minute=5))
    assert (billing.charged, app.jobs.counts("bill")) == ({}, {"cancelled": 48})


@pytest.mark.parametrize("way", ["waits", "confirms", "goes back"])
def test_a_shorter_keep_takes_effect_after_a_week_or_when_it_is_confirmed(make_app, way):
    def replica(**options):
        app = make_app()
        return app, app.job(lambda _: None, name="audit", **options)

    careful, job = replica(keep="1825d")
    job.enqueue(None, key="1")
    run_until(careful, "2027-10-01T00:00Z")
    if way == "goes back":
        careful.start()
    stray, _ = replica()
    run_until(stray, "2027-10-07T00:00Z")
    assert stray.jobs.get("audit:1")
    if way == "confirms":
        confirm_keeps(stray.registry.runtime)
    run_until(
        careful if way == "goes back" else stray, "2027-10-07T01:00Z" if way == "confirms" else "2027-10-20T00:00Z"
    )
    assert bool(stray.jobs.get("audit:1")) == (way == "goes back")


def test_an_original_in_doubt_is_not_sent_after_a_second_send_that_has_since_been_pruned(app):
    billing = with_one_refused(app, Unknown)
    app.replay("bill", NOVEMBER, 2, again="card-updated")
    run_until(app, "2027-03-01T00:00Z")
    assert app.jobs.get("bill:2:2026-11:again:card-updated") is None
    app.jobs.resolve("bill:2:2026-11", happened=False)
    wait(app)
    assert billing.charged[2, NOVEMBER] == 1


def test_an_original_and_a_second_send_that_are_replayed_at_once_send_one_of_them(app):
    billing = Billing(app, customers=range(200))
    billing.errors = {customer: [Permanent, Permanent] for customer in billing.customers}
    run_until(app, "2026-11-02T00:00Z")
    app.replay("bill", NOVEMBER, again="fix")
    wait(app)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda label: app.replay("bill", NOVEMBER, again=label), [None, "fix"]))
    wait(app)
    assert billing.charged == billing.once_each()
