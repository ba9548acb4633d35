import pytest

from onceper import NotFound, Permanent, Refused
from onceper.engine.cluster import prune
from onceper.ops.crons import crons, schedules
from onceper.testing import run_until, wait
from tests.ops.conftest import Shop
from tests.support import at


def test_each_kind_of_job_is_kept_for_its_time(app, shop):
    unkeyed, keyed = shop.digest.enqueue("ann").key, shop.digest.enqueue("ann", key="k").key
    lasting = [shop.digest.enqueue("refuses").key, shop.digest.enqueue("doubtful").key]

    def left(when):
        run_until(app, when)
        return [key for key in (unkeyed, keyed, *lasting) if app.jobs.get(key)]

    assert left("2026-10-25T09:00Z") == [unkeyed, keyed, *lasting]
    assert left("2026-10-25T11:00Z") == left("2027-01-16T09:00Z") == [keyed, *lasting]
    assert not shop.digest.enqueue("ann", key="k").created
    assert left("2027-01-16T11:00Z") == lasting


def test_a_pruned_period_keeps_its_totals_and_is_never_sent_again_by_accident(app, virtual, monkeypatch):
    monkeypatch.setattr(prune, "BATCH", 1)
    shop = Shop(app, keep="1m")
    run_until(app, "2026-11-02T00:00Z")
    assert len(app.jobs.list(name="digest", period="2026-W43")) == 2  # never within two periods
    run_until(app, "2026-11-03T00:00Z")
    assert app.jobs.list(name="digest", period="2026-W43") == []
    assert app.jobs.counts("digest", period="2026-W43") == {"done": 2}
    with pytest.raises(NotFound, match="pruned"):
        app.jobs.retry("digest:ann:2026-W43")
    for subject in (None, "ann"):
        with pytest.raises(Refused, match="pruned"):
            app.replay("digest", "2026-W43", subject)
    virtual.set("2026-10-18T12:00Z")
    run_until(app, "2026-10-20T00:00Z")
    assert shop.sent.count(("ann", "2026-W43")) == 1
    assert [app.replay("digest", "2026-W43", "ann", again="audit") for _ in range(2)] == [1, 0]


def test_a_job_that_stood_in_for_a_subject_seals_its_period_too(app):
    shop = Shop(app, keep="1m")
    shop.customers = ["ann"]
    shop.digest.enqueue("ann", key="ann:2026-W43")
    run_until(app, "2026-12-01T00:00Z")
    with pytest.raises(Refused, match="pruned"):
        app.replay("digest", "2026-W43")


def test_a_leader_without_the_handler_honours_its_keep(make_app):
    owner, leader = make_app(), make_app()
    key = owner.job(lambda payload: None, name="audit", keep="365d").enqueue(None).key
    wait(owner)
    run_until(leader, "2027-10-01T00:00Z")
    assert leader.jobs.get(key)
    run_until(leader, "2027-11-01T00:00Z")
    assert not leader.jobs.get(key)


def test_the_last_outcome_of_a_cron_and_of_a_rule_outlasts_its_row(app):
    outcomes = [Permanent, None, Permanent]

    @app.job(keep="1d")
    def rent(payload: None) -> None:
        if error := outcomes.pop():
            raise error

    app.cron("0 0 1 * *", lambda: None, name="monthly")
    rule = app.rules.create(rent, None, "0 0 1 * *")
    run_until(app, "2026-12-20T00:00Z")
    first = at("2026-12-01T00:00+01:00")
    rule, [cron] = app.rules.get(rule), crons(app.registry, list(schedules(app.registry).values()))
    assert (rule.last_outcome, rule.last_run_at, rule.failures, rule.last_job) == ("done", first, 0, None)
    assert (cron.last_outcome, cron.last_run_at, cron.recent) == ("done", first, ())
    run_until(app, "2027-01-02T00:00Z")
    assert app.rules.get(rule).failures == 1
