"""When `on_trouble` is called, and when it is not."""

from types import SimpleNamespace

import pytest

from onceper import JobRecord, Permanent, Run, Unknown
from onceper.engine.phase import Phase
from onceper.store.jobs import Jobs
from onceper.testing import run_until, wait
from tests.support import at


def listening(app, told=None):
    told = [] if told is None else told
    app.on_trouble(lambda record: told.append(record), name="tell")
    return told


def test_a_hook_is_told_of_each_trouble_durably_and_never_of_its_own(app, shop):
    told = []

    @app.on_trouble
    async def tell(record: JobRecord, run: Run) -> None:
        if run.attempt == 1:
            raise ConnectionError
        told.append((record.subject, record.state))
        raise Permanent

    shop.customers += ["refuses", "doubtful"]
    run_until(app, "2026-10-20T00:00Z")
    assert sorted(told) == [("doubtful", "unknown"), ("refuses", "failed")]
    assert app.jobs.counts("tell") == {"failed": 2}


def test_a_key_that_was_pruned_and_fails_again_calls_the_hook_again(app):
    told = listening(app)
    charge = app.job(lambda order: 1 / 0, name="charge", attempts=1, keep="1h")
    for day in (19, 20):
        assert charge.enqueue(12, key="order-12").created
        wait(app)
        app.jobs.dismiss("charge:order-12")
        run_until(app, f"2026-10-{day}T12:00Z")
    assert [record.key for record in told] == ["charge:order-12"] * 2


@pytest.mark.parametrize("error", [Unknown, Permanent])
@pytest.mark.parametrize("through_another_job", [False, True])
def test_the_trouble_of_a_job_that_a_hook_enqueued_calls_the_hook_until_the_chain_is_three_long(
    app, shop, error, through_another_job
):
    told = []

    @app.job
    def page(text: str) -> None:
        raise error("the pager is down too")

    relay = app.job(lambda text: page.enqueue(text), name="relay")

    @app.on_trouble
    async def tell(record: JobRecord) -> None:
        told.append(record.name)
        await (relay if through_another_job else page).aenqueue(record.key)

    shop.digest.enqueue("refuses")
    wait(app)
    assert told == ["digest", "page", "page"]
    assert [job.kind for job in app.jobs.list(name="page")] == ["job"] * 3


def schedule(app, kind, spec):
    work = app.job(lambda payload: None, name="work")
    if kind == "cron":
        app.cron(spec, lambda: None, name="purge")
    elif kind == "rule":
        app.rules.create(work, None, spec, catch_up="none", key="only")
    else:
        app.fan_out(work, spec, period="day", name="everyone")(lambda period: ["ann"])


@pytest.mark.parametrize("kind", ["cron", "rule", "fan-out"])
def test_a_gap_calls_the_hook_once_however_many_ticks_and_replicas_it_has(make_app, virtual, kind):
    apps, told = [make_app() for _ in range(3)], []
    for app in apps:
        listening(app, told)
        schedule(app, kind, "0 6 * * *")
        app.start()
    for gap_ends in ("2026-10-22T12:00Z", "2026-10-25T12:00Z"):
        virtual.set(gap_ends)
        for app in apps * 2:
            wait(app)
    newest = [21, 24] if kind == "fan-out" else [22, 25]  # a fan-out runs its latest period
    assert [(record.state, record.error_class, record.tick.day) for record in told] == [
        ("skipped", "missed", day) for day in newest
    ]


def test_a_gap_in_the_middle_of_a_rename_calls_the_hook_once(make_app, virtual):
    apps, told = {name: make_app() for name in ("purge", "tidy")}, []
    for name, app in apps.items():
        listening(app, told)
        app.cron("0 6 * * *", lambda: None, name=name)
        app.start()
    virtual.set("2026-10-20T12:00Z")
    for app in [*apps.values()] * 2:
        wait(app)
    assert (len(told), len(app.jobs.list(error_class="missed"))) == (1, 2)


@pytest.mark.parametrize("kind", ["cron", "rule"])
@pytest.mark.parametrize(
    ("spec", "calls"), [("* * * * *", 0), ("0 * * * *", 0), ("0 */2 * * *", 1), ("0,30 13 * * *", 1)]
)
def test_a_miss_calls_no_hook_if_the_schedule_runs_again_within_the_hour(app, virtual, kind, spec, calls):
    told = listening(app)
    schedule(app, kind, spec)
    wait(app)
    virtual.set("2026-10-18T16:20+02:00")
    wait(app)
    assert app.jobs.list(error_class="missed") and len(told) == calls


@pytest.mark.parametrize(("spec", "calls"), [("0 13 * * *", 1), ("0 13,14 * * *", 0)])
def test_a_tick_that_goes_stale_in_the_queue_calls_the_hook_like_any_miss(app, virtual, spec, calls):
    told = listening(app)
    schedule(app, "cron", spec)
    with app:
        app.engine.worker._stage = SimpleNamespace(phase=Phase.CUTTING_OFF)  # so it hands the tick's run back
        virtual.advance("1h")
    virtual.advance("30m")
    wait(app)
    assert [job.tick for job in app.jobs.list(error_class="missed")] == [at("2026-10-18T13:00+02:00")]
    assert len(told) == calls


@pytest.mark.parametrize("kind", ["cron", "rule"])
def test_a_miss_is_not_recorded_without_its_hook(app, virtual, monkeypatch, kind):
    told = listening(app)
    schedule(app, kind, "0 6 * * *")
    wait(app)
    virtual.set("2026-10-19T12:00Z")
    with monkeypatch.context() as patch:
        patch.setattr(Jobs, "following", lambda self, follower: ("SELECT * FROM nowhere", {}))
        with pytest.raises(Exception, match="nowhere"):
            wait(app)
    assert app.jobs.list() == []
    wait(app)
    assert len(told) == 1


def test_an_edit_of_a_rule_that_records_a_miss_calls_the_hook(app, virtual):
    told = listening(app)
    schedule(app, "rule", "0 6 * * *")
    virtual.set("2026-10-19T12:00Z")
    app.rules.update(app.rules.list()[0], schedule="0 7 * * *")
    wait(app)
    assert [record.error_class for record in told] == ["missed"]
