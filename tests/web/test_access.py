import re
from pathlib import Path

import pytest
from fastapi import FastAPI, HTTPException, routing
from starlette.applications import Starlette
from starlette.authentication import AuthenticationBackend
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from onceper import InvalidInput, web
from onceper.web import Access, dashboard
from tests.web.conftest import BEARER, TOKEN, client_of, refusal


def routes(site):
    """Each method and path that the app answers, and each static file."""
    found = {("GET", f"/static/{file.name}") for file in (Path(web.__file__).parent / "static").iterdir()}
    flattened = getattr(routing, "iter_route_contexts", iter)  # In older FastAPI the routes are flat already.
    for route in flattened(site.routes):
        found |= {(method, re.sub("{.*?}", "x", route.path)) for method in route.methods or ["GET"]}
    assert {("GET", "/openapi.json"), ("GET", "/metrics"), ("POST", "/api/jobs"), ("GET", "/")} < found
    return sorted(found)


def paused(app):
    return {pause.by for pause in app.status().pauses}


@pytest.fixture
def visitor(small_app):
    """A browser that has logged in."""
    client = TestClient(dashboard(small_app, token=TOKEN))
    assert client.get(f"/api/status?token={TOKEN}").is_success
    return client


@pytest.mark.parametrize("token", [None, "", " \n"])
def test_it_cannot_be_mounted_open(small_app, token):
    with pytest.raises(InvalidInput, match="token= or an authorize="):
        dashboard(small_app, token=token)


@pytest.mark.parametrize(
    ("options", "headers", "status"),
    [
        ({"token": TOKEN}, {}, 401),
        ({"token": TOKEN}, {"Accept": "text/html"}, 401),
        ({"token": TOKEN}, {"Authorization": f"Bearer {TOKEN}x"}, 401),
        ({"authorize": lambda request: False}, {"Authorization": "Bearer "}, 403),
    ],
)
def test_every_route_but_healthz_refuses_a_request_without_credentials(small_app, options, headers, status):
    site = dashboard(small_app, **options)
    client = TestClient(site, headers=headers, follow_redirects=False)
    answers = {(method, path): client.request(method, path, json={}).status_code for method, path in routes(site)}
    assert {route for route in answers if answers[route] != status} == {("GET", "/healthz"), ("HEAD", "/healthz")}
    for path in ["/nothing", "/healthz/", "/api/jobs/x/healthz", "/healthz/%2E%2E/metrics", "/metrics?token="]:
        assert client.get(path).status_code == status
    with pytest.raises(WebSocketDisconnect), client.websocket_connect("/static/x"):
        pass


def test_logging_in_leaves_the_token_neither_in_the_address_nor_in_the_cookie(small_app):
    client = TestClient(dashboard(small_app, token=TOKEN), "https://testserver", follow_redirects=False)
    assert client.post("/", data={"token": "wrong"}).status_code == 401 and not client.cookies
    response = client.get(f"/api/jobs?token={TOKEN}&state=failed")
    assert response.headers["location"] == "/api/jobs?state=failed"
    cookie = response.headers["set-cookie"]
    assert TOKEN not in cookie and all(word in cookie for word in ["HttpOnly", "Secure", "SameSite=lax"])
    assert client.get("/api/jobs").is_success
    assert TestClient(dashboard(small_app, token="new"), cookies=client.cookies).get("/api/jobs").status_code == 401
    response = client.post("https://testserver//other.example/", data={"token": TOKEN})
    assert response.headers["location"] == "/other.example/"


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site", "Content-Type": "application/json"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://testserver"},
        {"Origin": "http://testserver:8001", "Content-Type": "application/json"},
        {"Origin": "null"},
        {"Content-Type": "text/plain; application/json"},
        {},
    ],
)
def test_a_post_that_another_site_could_send_is_refused_on_every_route(visitor, headers):
    for method, path in routes(visitor.app):
        if method == "POST":
            status, detail = refusal(visitor.post(path, content="{}", headers=headers))
            assert status == 403 and "another site" in detail


@pytest.mark.parametrize("headers", [{"Sec-Fetch-Site": "same-origin"}, {"Origin": "http://testserver"}, {}])
def test_a_post_from_its_own_pages_or_a_script_is_taken(small_app, visitor, headers):
    assert visitor.post("/api/pause", json={}, headers=headers).is_success
    assert paused(small_app) == {"dashboard"}


@pytest.mark.parametrize(
    "options",
    [{"token": TOKEN, "read_only": True}, {"authorize": lambda request: Access("ann", read_only=True)}],
)
def test_read_only_access_reads_and_changes_nothing(small_app, options):
    client = TestClient(site := dashboard(small_app, **options), headers=BEARER)
    assert client.get("/api/status").is_success
    changes = [(method, path) for method, path in routes(site) if method not in ("GET", "HEAD")]
    assert {refusal(client.request(*route, json={})) for route in changes} == {(403, "this access is read-only")}


def by_header(request):
    user = request.headers.get("x-user")
    if user == "asked":
        raise HTTPException(401, "log in", {"WWW-Authenticate": "Basic"})
    if user == "broken":
        raise OSError("the directory is down")
    return {"ann": Access("ann"), "bob": True, "truthy": "no"}.get(user)


async def by_header_later(request):
    return by_header(request)


@pytest.mark.parametrize("authorize", [by_header, by_header_later])
def test_authorize_lets_in_only_by_true_or_an_access(small_app, authorize):
    client = TestClient(dashboard(small_app, authorize=authorize))

    def pause(user):
        return client.post("/api/pause", json={}, headers={"X-User": user})

    assert [refusal(pause(user))[0] for user in ["eve", "truthy", "asked"]] == [403, 403, 401]
    assert pause("asked").headers["www-authenticate"] == "Basic"
    assert refusal(pause("broken")) == (500, "the credentials could not be checked")
    assert not paused(small_app)
    assert pause("ann").is_success and paused(small_app) == {"ann"}
    assert pause("bob").is_success


def test_a_body_over_2_mib_is_refused_whether_or_not_its_length_is_declared(small_app):
    client, body = client_of(small_app), b"{}".ljust(2 << 20)
    client.headers["Content-Type"] = "application/json"
    for content in [body + b" ", iter([body, b" "])]:
        assert refusal(client.post("/api/pause", content=content)) == (413, "the body is over 2 MiB")
    assert not paused(small_app)
    assert client.post("/api/pause", content=body).is_success


@pytest.mark.parametrize("framework", [FastAPI, Starlette])
@pytest.mark.parametrize("proxy", ["", "/shop"])
def test_it_works_under_a_prefix(small_app, framework, proxy):
    host, root = framework(), f"{proxy}/ops/jobs"
    host.mount("/ops/jobs", dashboard(small_app, token=TOKEN))
    client = TestClient(host, root_path=proxy)
    assert [client.get(f"{root}/{path}").status_code for path in ["healthz", "metrics", ""]] == [200, 401, 401]
    home = client.get(f"{root}?token={TOKEN}")
    assert (home.status_code, home.url) == (200, f"http://testserver{root}/")
    assert "unsafe" not in home.headers["content-security-policy"]
    assert [cookie.path for cookie in client.cookies.jar] == [root]
    assert client.post(f"{root}/api/pause", json={}).is_success
    assert refusal(client.get(f"{root}/api/nothing", headers={"Accept": "text/html"}))[0] == 404
    assert client.get(f"{root}/openapi.json").json()["servers"] == [{"url": root}]


def test_a_browser_that_is_refused_gets_a_page_with_a_way_back(small_app):
    site = Starlette()
    site.mount("/jobs", dashboard(small_app, authorize=by_header))
    client = TestClient(site, headers={"Accept": "text/html", "Sec-Fetch-Site": "same-origin"})
    for user, status in {"eve": 403, "asked": 401, "broken": 500}.items():
        page = client.get("/jobs/inbox", headers={"X-User": user})
        assert (page.status_code, page.headers["content-type"]) == (status, "text/html; charset=utf-8")
        assert '<a href="/jobs/">' in page.text and '<a href="/">' in page.text
    # The site's own login comes back to the address that a button was sent to.
    for path in ("pause", "job", "periods/replay"):
        page = client.get(f"/jobs/{path}", headers={"X-User": "ann"})
        assert page.status_code == 200 and "Nothing was done" in page.text and "Log out" not in page.text


def test_the_manuals_authorize_refuses_an_anonymous_visitor(tmp_path, monkeypatch):
    class Nobody(AuthenticationBackend):
        async def authenticate(self, connection):
            return None

    manual = (Path(__file__).parents[2] / "docs/how-to/production/dashboard.md").read_text()
    monkeypatch.chdir(tmp_path)
    example = {"__name__": "example"}
    exec(re.search("```python\n(.*?)```", manual, re.S)[1], example)
    client = TestClient(AuthenticationMiddleware(example["site"], Nobody()))
    assert client.get("/admin/jobs/").status_code == 403
