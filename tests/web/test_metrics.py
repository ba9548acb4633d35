import re
import threading

from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from onceper import App, testing
from onceper.engine import engine
from onceper.web import dashboard
from tests.support import at, until
from tests.test_docs import page_named
from tests.web.conftest import TOKEN, client_of, refusal


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    found = {
        (s.name.removeprefix("onceper_"), *(s.labels[name] for name in sorted(s.labels))): s.value for s in samples
    }
    assert len(found) == len(samples)
    return found


def test_the_metrics_follow_the_status(app, client, shop, virtual):
    assert scrape(client)["healthy",] == 1
    shop.customers += ["refuses", "doubtful", "flaky"]
    with app:
        testing.run_until(app, "2026-10-19T08:00:01+02:00")
        until(lambda: scrape(client)["workers",] == 1)  # at its first renewal since the clock moved
        assert scrape(client)["worker_slots",] == 20
    shop.digest.enqueue("cy")
    app.pause("digest", working=True)
    virtual.advance("10m")
    expected = {
        ("healthy",): 0,
        ("problems", "in_doubt", "digest"): 1,
        ("jobs", "digest", "done"): 2,
        ("jobs", "digest", "running"): 0,
        ("errors", "error", "digest", "queued"): 1,
        ("errors", "permanent", "digest", "failed"): 1,
        ("oldest_due_seconds", "digest"): 600,
        ("oldest_in_doubt_seconds", "digest"): 601,
        ("paused", "working", "digest"): 1,
        ("paused", "scheduling", "digest"): 0,
        ("period_jobs", "digest", "queued"): 1,
        ("period_complete", "digest"): 0,
        ("cron_next_run_timestamp_seconds", "customers"): at("2026-10-26T08:00+01:00").timestamp(),
        ("workers",): 0,
    }
    found = scrape(client)
    assert {name: found[name] for name in expected} == expected


def test_more_subjects_periods_and_workers_make_no_more_series(app, client, shop):
    testing.run_until(app, "2026-10-20T00:00Z")
    before = scrape(client).keys()
    shop.customers += ["cy", "di"]
    testing.run_until(app, "2026-11-04T00:00Z")
    assert len(shop.sent) == 10 and scrape(client).keys() == before


def test_a_name_stays_text(small_app):
    name = 'a"} 1 \\ é'
    small_app.job(lambda payload: None, name=name).enqueue(None)
    assert scrape(client_of(small_app))["jobs", name, "queued"] == 1


def test_the_manual_names_exactly_the_metrics_that_exist(small_app):
    served = re.findall(r"# TYPE (\w+)", client_of(small_app).get("/metrics").text)
    assert set(re.findall(r"onceper_\w+", page_named("metrics").read_text())) == set(served)
    assert set(re.findall(r"onceper_\w+", page_named("monitoring").read_text())) <= set(served)


def test_healthz_fails_while_the_worker_makes_no_progress(monkeypatch):
    monkeypatch.setattr(engine, "STALL_SECONDS", 0)
    app, release = App(":memory:", concurrency=1, lease="1s"), threading.Event()
    hang = app.job(lambda payload: release.wait(), name="private", timeout="0.1s")
    stranger = TestClient(dashboard(app, token=TOKEN))
    with app:
        try:
            assert stranger.get("/healthz").text == "ok\n"
            hang.enqueue(None)
            until(lambda: "past their timeout" in stranger.get("/healthz").text)
            status, detail = refusal(stranger.get("/healthz"))
            assert status == 503 and "private" not in detail
        finally:
            release.set()
        until(lambda: stranger.head("/healthz").is_success)


def test_without_a_worker_healthz_follows_the_database(tmp_path):
    app = App(tmp_path / "private/jobs.db", migrate=False)
    stranger = TestClient(dashboard(app, token=TOKEN))
    assert refusal(stranger.get("/healthz")) == (503, "the database cannot be read")
    assert refusal(client_of(app).get("/metrics"))[0] == 503
    (tmp_path / "private").mkdir()
    with App(tmp_path / "private/jobs.db"):
        assert stranger.get("/healthz").is_success


def test_a_local_fan_out_is_judged_by_its_newest_period_that_has_ended_everywhere(app, client):
    digest = app.job(lambda customer: None, name="digest")
    app.fan_out(digest, "0 8 * * *", period="day", local=True, relist="12h", name="customers")(lambda: ["ann"])
    testing.run_until(app, "2026-10-20T22:00Z")
    assert app.jobs.counts("digest")["queued"]
    assert 'onceper_period_complete{name="digest"} 1.0' in client.get("/metrics").text
