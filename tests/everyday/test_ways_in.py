"""The same through the command, the HTTP API and the pages."""

from contextvars import Context, ContextVar
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from onceper import Run
from onceper.testing import wait
from tests.ops.test_commands import cli  # noqa: F401
from tests.support import at
from tests.web.conftest import client, client_of, refusal, site  # noqa: F401

MARKUP = "<script>alert(1)</script>"


def test_the_command_debounces_expires_and_reschedules(app, cli):  # noqa: F811
    cli("migrate")
    key = cli("enqueue", "work", "1", "--debounce", "doc", "--expires", "1m", "--json")["key"]
    assert f"{key} was waiting with this label" in cli("enqueue", "work", "2", "--debounce", "doc")
    for _ in range(2):
        assert "2040-01-01T00:00:00Z" in cli("reschedule", key, "--at", "2040-01-01T00:00Z")
    assert (app.jobs.get(key).payload, app.jobs.get(key).run_at.year) == (2, 2040)
    assert "either --at or --delay" in cli("reschedule", key, exits=2)
    cli("cancel", key)
    assert "it is cancelled" in cli("reschedule", key, "--delay", "1h", exits=1)


def test_the_api_debounces_expires_and_reschedules(app, client, virtual):  # noqa: F811
    app.job(lambda n: None, name="work")
    first, second = (
        client.post("/api/jobs", json={"name": "work", "payload": n, "debounce": "doc", "expires": "1m"})
        for n in (1, 2)
    )
    key = first.json()["key"]
    assert (first.status_code, second.status_code, second.json()["key"]) == (201, 200, key)
    moved = client.post("/api/jobs/reschedule", json={"key": key, "delay": "1h"}).json()
    assert (moved["run_at"], moved["debounce"], "payload" in moved) == ("2026-10-18T11:00:00Z", "doc", False)
    assert refusal(client.post("/api/jobs/reschedule", json={"key": key}))[0] in (400, 422)
    virtual.advance("2h")
    wait(app)
    assert refusal(client.post("/api/jobs/reschedule", json={"key": key, "delay": 1})) == (
        409,
        f"cannot reschedule {key}: it is skipped",
    )


def test_progress_and_carried_values_are_shown_as_text(make_app, cli):  # noqa: F811
    request_id = ContextVar("request_id")
    app, context = make_app(carry=[request_id]), Context()
    context.run(request_id.set, f"r-1{MARKUP}")

    @app.job
    def export(run: Run) -> None:
        run.progress(1500, 2000, f"{MARKUP}\x1b[2J")

    key = context.run(export.enqueue, None).key
    wait(app)
    shown = cli("show", key)
    assert f"1,500 of 2,000: {MARKUP}\\x1b[2J" in shown and "r-1" not in shown
    assert "r-1" in cli("show", key, "--payload")
    with client_of(app) as web:
        record = web.get(f"/api/jobs/{key}").json()
        assert record["progress"] == {"done": 1500, "total": 2000, "note": f"{MARKUP}\x1b[2J"}
        assert "carried" not in record
        assert web.get(f"/api/jobs/{key}?payloads=true").json()["carried"] == {"request_id": f"r-1{MARKUP}"}
        page = web.get("/job", params={"key": key, "payload": 1}).text
    assert (MARKUP in page, page.count("&lt;script&gt;alert(1)")) == (False, 2)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_job_is_moved_on_its_page(app, site, page):  # noqa: F811
    key = app.job(lambda n: None, name="work").enqueue(1, delay="1d").key
    page.goto(f"{site}job?{urlencode({'key': key, 'token': 'sesame'})}")
    for typed, answer, due in [
        ("2h", "Moved work:", "2026-10-18T12:00Z"),
        ("soon", "'soon'", "2026-10-18T12:00Z"),
        ("2026-10-20 08:00", "not an instant with its offset", "2026-10-18T12:00Z"),
        ("2026-10-20T08:00+02:00", "Moved work:", "2026-10-20T06:00Z"),
    ]:
        page.get_by_label("A wait from now, or an instant").fill(typed)
        page.get_by_role("button", name="Reschedule").click()
        expect(page.get_by_text(answer)).to_be_visible()
        assert app.jobs.get(key).run_at == at(due)
