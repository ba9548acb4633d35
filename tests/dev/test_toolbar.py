import asyncio
import logging
import sqlite3
import threading
from contextlib import closing
from wsgiref.validate import validator

import httpx
import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse
from werkzeug.test import Client

from onceper import App
from onceper.dev import records
from onceper.testing import wait
from onceper.web import toolbar
from tests.dev import hosts
from tests.support import until

TAG = '<script src="/_onceper/toolbar.js" defer></script>'
OURS = {"X-Onceper-Toolbar": "1"}
MARKUP = "<img src=x onerror=alert(1)>&amp;\"'"
log = logging.getLogger("shop")


@pytest.fixture
def app(tmp_path, virtual):
    app = App(tmp_path / "jobs.db", zone="Europe/Paris", clock=virtual, dev=True)
    app.go_on = threading.Event()

    @app.cron("0 7 * * 1-5", name="purge")
    def purge():
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("CREATE TABLE carts (owner text)")
            log.info("purging %d carts", 3)
            assert app.go_on.wait(30)
            connection.execute("DELETE FROM carts WHERE owner = ?", ["Ada"])

    @app.cron("@daily", name=MARKUP)
    def marked():
        log.warning(MARKUP)
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute(f"SELECT 1 -- {MARKUP}")
        raise ValueError(MARKUP)

    yield app
    app.go_on.set()
    app.stop()


@pytest.fixture(params=[hosts.fastapi, hosts.flask, hosts.django_wsgi, hosts.django_asgi])
def site(request, app):
    with request.param(app) as url, httpx.Client(base_url=url, trust_env=False) as client:
        yield client


def test_only_whole_pages_get_the_script(site):
    for name, (body, _) in hosts.BODIES.items():
        wanted = body.replace("</body>", TAG + "</body>") if name in ("page", "long") else body
        assert site.get(name).text == wanted, name
    assert site.head("page").content == b""
    hosts.first_piece_read.clear()
    with site.stream("GET", "stream") as reply:
        pieces = reply.iter_text()
        first = next(pieces)
        hosts.first_piece_read.set()
        assert first + "".join(pieces) == hosts.PAGE + "the rest"


def test_it_answers_only_under_a_local_name_and_never_through_a_proxy(site, app):
    for host in ["localhost", "LocalHost.:80", "shop.localhost:8000", "[::1]:8000", "127.0.0.2"]:
        assert site.get("_onceper/panel", headers={"Host": host}).status_code == 200, host
    names = ["shop.example", "localhost.example", "127.0.0.1.example", "notlocalhost", "192.0.2.1"]
    proxied = [{"X-Forwarded-For": "127.0.0.1"}, {"Forwarded": "for=192.0.2.1"}, {"X-Real-IP": "192.0.2.1"}]
    for headers in [{"Host": name} for name in names] + proxied:
        assert site.get("page", headers=headers).text == hosts.PAGE, headers
        assert site.get("_onceper/panel", headers=headers).status_code == 404, headers
        assert site.post("_onceper/run?cron=purge", headers=headers | OURS).status_code == 404, headers
    assert records(app).cron_runs() == []


def test_run_now_cannot_be_forged_and_says_why_it_refuses(site, app):
    run = "_onceper/run?cron=purge"
    others = [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
    for headers in others:
        assert site.post(run, headers=headers | OURS).status_code == 403
        assert site.get("_onceper/panel", headers=headers).status_code == 403
    assert site.post(run).status_code == 403
    assert site.get(run, headers=OURS).status_code == 404
    assert "purge" in site.post("_onceper/run?cron=purg", headers=OURS).text
    assert records(app).cron_runs() == []

    started = site.post(run, headers=OURS)
    [record] = records(app).cron_runs()
    assert started.text == record.id
    again = site.post(run, headers=OURS)
    assert again.status_code == 409 and "still running" in again.text
    app.go_on.set()
    until(lambda: app.jobs.get(record.key).state == "done")


def test_the_drawer_shows_the_schedule_in_the_code_and_not_the_stored_one(app, tmp_path, virtual):
    wait(app)
    edited = App(tmp_path / "jobs.db", zone="Europe/Paris", clock=virtual, dev=True)
    edited.cron("30 9 * * *", lambda: None, name="purge")
    panel = Client(toolbar(lazy_wsgi, edited)).get("/_onceper/panel", environ_base={"REMOTE_ADDR": "127.0.0.1"}).text
    edited.stop()
    assert "30 9 * * *" in panel and "2026-10-19T07:30:00" in panel and "0 7 * * 1-5" not in panel


def lazy_wsgi(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/html"), ("Content-Length", "15"), ("ETag", '"1"')])
    yield b"<!DOCTYPE html>"


@pytest.mark.parametrize(("client", "local"), [("::1", True), ("::ffff:127.0.0.1", True), ("192.0.2.1", False)])
def test_only_loopback_clients_get_it_also_under_a_prefix(app, client, local):
    wanted = "<!DOCTYPE html>" + TAG.replace("/_", "/shop/_") * local
    wsgi = Client(validator(toolbar(validator(lazy_wsgi), app)))
    with wsgi.get("/", base_url="http://localhost/shop", environ_base={"REMOTE_ADDR": client}) as reply:
        assert (reply.text, "ETag" in reply.headers) == (wanted, not local)

    async def ask():
        wrapped = toolbar(HTMLResponse("<!DOCTYPE html>"), app)
        transport = httpx.ASGITransport(wrapped, client=(client, 1), root_path="/shop")
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost/shop") as asgi:
            return (await asgi.get("/")).text, "Run now" in (await asgi.get("/_onceper/panel")).text

    assert asyncio.run(ask()) == (wanted, local)


def test_a_wsgi_host_that_writes_is_left_alone(app):
    def writing(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/html")])(b"<html><body>")
        return [b"</body>"]

    reply = Client(toolbar(writing, app)).get("/", environ_base={"REMOTE_ADDR": "127.0.0.1"})
    assert reply.text == "<html><body></body>"


@pytest.mark.parametrize("site", [hosts.fastapi, hosts.flask], indirect=True)
def test_run_now_in_the_drawer_opens_a_record_with_its_statements_and_logs(app, site, page):
    app.start()
    page.goto(f"{site.base_url}/page")
    page.get_by_role("button", name="onceper").click()
    row, record = page.get_by_role("row", name="purge"), page.locator("#record")
    expect(row).to_contain_text("19 Oct 2026, 07:00:00 CEST")
    expect(row).to_contain_text("never")
    for name, value in {"color": "rgb(26, 30, 39)", "font-size": "13px", "letter-spacing": "normal"}.items():
        expect(page.locator("#drawer")).to_have_css(name, value)

    row.get_by_role("button", name="Run now").click()
    expect(record.locator(".rr-running")).to_be_visible()
    app.go_on.set()
    lines = ["CREATE TABLE carts (owner text)", "purging 3 carts", "DELETE FROM carts WHERE owner = ?"]
    expect(record.locator("li code")).to_have_text(lines)
    expect(record.locator(".rr-ok")).to_be_visible()

    page.get_by_role("button", name="Crons").click()
    expect(row).to_contain_text("done")
    page.get_by_role("row", name=MARKUP).get_by_role("button").click()
    expect(record.locator("li code")).to_have_text([MARKUP, f"SELECT 1 -- {MARKUP}"])
    expect(record.locator("pre")).to_contain_text(f"ValueError: {MARKUP}")
    expect(page.locator("#runs b")).to_have_text([MARKUP, "purge"])
    expect(page.locator("img")).to_have_count(0)

    page.locator("#runs").get_by_role("button", name="purge").press("Enter")
    expect(record.locator("li code")).to_have_text(lines)
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="onceper")).to_be_focused()
