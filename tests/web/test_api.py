import json
from dataclasses import dataclass
from urllib.parse import quote

import pytest

from onceper import App, Request, testing
from onceper.cli import main
from onceper.ops.plain import plain
from onceper.testing import Receiver, wait
from tests.ops.test_masking import digest_of
from tests.web.conftest import client_of, refusal

MONDAY = "2026-10-19T08:00:01+02:00"


@dataclass
class Order:
    id: int


@pytest.fixture
def got(app):
    got = []

    @app.job
    def receipt(order: Order) -> None:
        got.append(order.id)

    return got


def post(client, path, **body):
    response = client.post(f"/api/{path}", json=body)
    assert response.is_success, response.text
    return response.json()


def test_one_request_hands_work_over_and_is_safe_to_repeat(app, client, got):
    job = {"name": "receipt", "key": "orders/12?é#", "payload": {"id": 12}}
    first, second = client.post("/api/jobs", json=job), client.post("/api/jobs", json=job)
    assert (first.status_code, first.json()) == (201, {"key": "receipt:orders/12?é#", "created": True, "warning": None})
    assert (second.status_code, second.json()["created"]) == (200, False)
    post(client, "jobs", name="receipt", payload={"id": 13}, delay="1h")
    testing.wait(app)
    assert got == [12]
    record = client.get(f"/api/jobs/{quote(first.json()['key'], safe='')}").json()
    assert record == plain(app.jobs.get("receipt:orders/12?é#"))
    assert [(entry["what"], entry["by"]) for entry in record["history"]] == [("enqueue", "token"), ("attempt", None)]


@pytest.mark.parametrize(
    ("job", "status", "words"),
    [
        ({"name": "reciept"}, 404, "receipt"),
        ({"name": "receipt", "payload": {"id": "private"}}, 422, "not a valid Order: id"),
        ({"name": "receipt", "payload": {"id": 1}, "at": "2026-10-19T08:00"}, 422, "timezone"),
        ({"name": "receipt", "payload": {"id": 1}, "kye": "a"}, 422, "kye"),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(app, client, got, job, status, words):
    found, detail = refusal(client.post("/api/jobs", json=job))
    assert found == status and words in detail and "private" not in detail
    assert not app.jobs.list()


def test_a_server_without_the_code_enqueues_and_says_what_it_cannot_do(make_app, app, got):
    client = client_of(make_app())
    assert "no worker" in post(client, "jobs", name="receipt", payload={"id": 1})["warning"]
    testing.wait(app)
    assert got == [1]
    assert post(client, "jobs", name="receipt", payload={"id": 2})["warning"] is None
    status, detail = refusal(client.post("/api/replay", json={"job": "digest", "period": "2026-W43"}))
    assert status == 409 and "--app" in detail


def test_lists_come_in_pages_and_hold_payloads_only_when_asked(client, got, virtual):
    for number in range(3):
        post(client, "jobs", name="receipt", payload={"id": 7770 + number}, key=str(number), delay=number)
    rule = post(client, "rules", job="receipt", payload={"id": 7779}, schedule="@daily")
    first, last = (client.get(f"/api/jobs?state=queued&state=done&limit=2&offset={n}").json() for n in (0, 2))
    assert [job["key"] for job in first["items"] + last["items"]] == ["receipt:2", "receipt:1", "receipt:0"]
    assert (first["next_offset"], last["next_offset"]) == (2, None)
    for path in ["jobs", "jobs/receipt:0", "rules", f"rules/{rule['id']}"]:
        assert "payload" not in client.get(f"/api/{path}").text
        assert '"payload":{"id":777' in client.get(f"/api/{path}?payloads=true").text
    assert refusal(client.get("/api/jobs?limit=201"))[0] == 422


def test_repairs_by_key_and_by_filter_can_be_counted_first(app, client, shop):
    shop.customers += ["refuses", "doubtful"]
    testing.run_until(app, MONDAY)
    status = client.get("/api/status").json()
    assert status == plain(app.status()) and {problem["kind"] for problem in status["problems"]} == {
        "failed",
        "in_doubt",
    }
    assert [problem["kind"] for problem in client.get("/api/status?failed=1").json()["problems"]] == ["in_doubt"]
    before = app.jobs.counts()
    preview = post(client, "jobs/retry", name="digest", preview=True)
    assert preview.pop("seen") and preview == {"matched": 1, "changed": 0, "left": {}, "summary": "Retry 1 job?"}
    assert refusal(client.post("/api/jobs/retry", json={"key": "digest:doubtful:2026-W43"}))[0] == 409
    assert app.jobs.counts() == before
    assert post(client, "jobs/retry", error_class="permanent")["changed"] == 1
    assert post(client, "jobs/cancel", subject="refuses")["changed"] == 1
    assert post(client, "jobs/resolve", key="digest:doubtful:2026-W43", happened=True)["changed"] == 1
    assert app.jobs.counts("digest") == {"done": 3, "cancelled": 1}


@pytest.mark.parametrize(
    ("query", "body"),
    [("", {}), ("", {"key_prefix": ""}), ("", {"name": "receipt", "stat": "x"}), ("?preview=1", {"name": "receipt"})],
)
def test_a_slip_never_widens_a_bulk_change(app, client, got, query, body):
    post(client, "jobs", name="receipt", payload={"id": 1})
    assert refusal(client.post(f"/api/jobs/cancel{query}", json=body))[0] == 422
    assert app.jobs.counts() == {"queued": 1}


def test_a_period_is_rehearsed_replayed_and_pruned(app, client, shop, virtual):
    period = {"job": "digest", "period": "2026-W43"}
    dry = post(client, "dry-run", **period, expect=["ann", "cy"])
    assert (dry["count"], dry["missing"], dry["extra"], dry["ok"]) == (2, ["cy"], ["bob"], False)
    assert refusal(client.post("/api/replay", json=period))[0] == 409
    testing.run_until(app, MONDAY)
    shop.customers.append("cy")
    assert post(client, "replay", **period, preview=True)["queued"] == 1
    assert [post(client, "replay", **period)["queued"] for _ in range(2)] == [1, 0]
    testing.wait(app)
    assert sorted(customer for customer, _ in shop.sent) == ["ann", "bob", "cy"]
    virtual.advance("200d")
    assert post(client, "prune", preview=True) == {"matched": 3, "pruned": 0}
    assert post(client, "prune") == {"matched": 3, "pruned": 3}
    shop.customers = list(map(str, range(1500)))
    dry = post(client, "dry-run", **period)
    assert (dry["count"], len(dry["subjects"])) == (1500, 1000)


def test_a_dry_run_shows_values_only_when_asked_to_reveal_them(app):
    client = client_of(digest_of(app, Request("https://example.com/", json={"pwd": "SECRET"})))
    asked = {"job": "digest", "period": "2026-W43", "show": 1}
    assert "SECRET" not in str(post(client, "dry-run", **asked))
    assert "SECRET" in str(post(client, "dry-run", **asked, reveal=True))


def test_a_rule_is_created_edited_run_and_deleted(app, client, got):
    new = {"job": "receipt", "payload": {"id": 1}, "schedule": "0 9 * * MON", "key": "weekly"}
    rule = post(client, "rules", **new)
    assert rule["next_run_at"] == "2026-10-19T07:00:00Z" and post(client, "rules", **new) == rule
    path = f"rules/{rule['id']}"
    assert post(client, path, schedule="0 10 * * MON")["next_run_at"] == "2026-10-19T08:00:00Z"
    assert (rule["overlap"], post(client, path, overlap=False)["overlap"]) == (True, False)
    assert client.post(f"/api/{path}/run-now").status_code == 201
    assert refusal(client.post(f"/api/{path}/run-now"))[0] == 409
    testing.wait(app)
    post(client, path, payload={"id": 2})
    assert post(client, f"{path}/pause")["paused"] and not post(client, f"{path}/resume")["paused"]
    testing.run_until(app, "2026-10-19T08:00:01Z")
    assert got == [1, 2]
    assert "never" in refusal(client.post(f"/api/{path}", json={"schedule": "0 0 30 2 *"}))[1]
    assert post(client, f"{path}/delete") == {"deleted": 1}
    assert refusal(client.get(f"/api/{path}"))[0] == 404


def test_crons_are_listed_run_paused_and_explained(app, client):
    runs = []
    app.cron("0 7 * * *", lambda: runs.append(1), name="reports/morning")
    assert client.get("/api/check").json() == {"ok": True, "mistakes": []}
    with app:
        key = post(client, "crons/reports/morning/run-now")["key"]
        testing.wait(app)
    [cron] = client.get("/api/crons").json()
    assert (runs, cron["recent"][0]["key"], cron["last_outcome"]) == ([1], key, "done")
    assert [(pause["activity"], pause["by"]) for pause in post(client, "pause", working=True)] == [("working", "token")]
    assert post(client, "resume") == []
    [run] = client.get("/api/next", params={"spec": "0 7 * * *", "count": 1}).json()["runs"]
    assert run["at"] == cron["next_run_at"]


def test_the_tables_can_be_made_for_an_app_that_does_not_migrate(make_app, database):
    if not database.startswith("postgresql:"):
        open(database, "w").close()
    client = client_of(make_app(migrate=False))
    assert refusal(client.get("/api/status"))[0] == 503
    assert "CREATE TABLE" in client.get("/api/migrations").json()["pending"][0]
    assert post(client, "migrate") == {"pending": []}
    assert client.get("/api/status").json()["healthy"]


def test_an_unexpected_error_is_a_problem_document_and_is_logged_without_secrets(small_app, caplog):
    secret = "-".join(["very", "secret"])

    @small_app.fan_out(small_app.job(lambda subject: None, name="digest"), "@weekly", period="week")
    def customers(period):
        raise OSError(f"no reply from https://crm.example.com/{secret}")

    response = client_of(small_app).post("/api/dry-run", json={"job": "digest", "period": "2026-W43"})
    assert refusal(response) == (500, "OSError: no reply from https://crm.example.com")
    assert "content-security-policy" in response.headers
    assert "OSError" in caplog.text and secret not in caplog.text


def test_mistakes_of_http_are_problem_documents(small_app):
    client = client_of(small_app)
    client.headers["Accept"] = "text/html"
    assert refusal(client.get("/api/nothing"))[0] == 404
    assert refusal(response := client.get("/api/pause"))[0] == 405 and response.headers["allow"] == "POST"
    assert refusal(client.post("/api/jobs", data={"name": "receipt"}))[0] == 415
    for body in [b"{", b"\xff", b"[]", b"", b"[" * 100_000]:
        response = client.post("/api/jobs", content=body, headers={"Content-Type": "application/json"})
        assert refusal(response)[0] in (400, 422)


ODD = [
    *["", " ", "\0", "\ud800", "é\n", "a:b", "%", "x" * 5000, "../..", "9" * 400, "0001-W01", "9999-W52", "9999"],
    *[
        "0001-01-01T00:00:00+14:00",
        "9999-12-31T23:59:59-12:00",
        "2026-10",
        "nan",
        "@every 99999d",
        "CRON_TZ=\0 * * * * *",
    ],
    *[None, True, -1, 0, 2**64, 10**400, 1e308, float("nan"), [], [None], ["\ud800"], {"\ud800": "\0"}],
    json.loads("[" * 300 + "]" * 300),
]


@pytest.mark.long
def test_no_value_in_any_field_gives_a_500(app, client, shop):
    testing.run_until(app, MONDAY)
    rule = app.rules.create(shop.digest, "ann", "@daily")
    good = {"name": "digest", "job": "digest", "period": "2026-W43", "payload": "ann", "happened": True}
    good |= {"schedule": "@daily", "spec": "@daily"}
    document, crashes, tried = client.app.openapi(), [], 0

    def send(method, path, values):
        nonlocal tried
        if method == "get":
            query = (f"{name}={quote(str(value), errors='surrogatepass')}" for name, value in values.items())
            response = client.get(f"{path}?{'&'.join(query)}")
        else:
            response = client.post(path, content=json.dumps(values), headers={"Content-Type": "application/json"})
        tried += 1
        if response.status_code >= 500:
            crashes.append((path[:40], ascii(values)[:200], response.text[:300]))

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            fields = [one["name"] for one in operation.get("parameters", []) if one["in"] == "query"]
            if "requestBody" in operation:
                model = operation["requestBody"]["content"]["application/json"]["schema"].get("$ref", "/Given")
                fields = document["components"]["schemas"][model.rpartition("/")[2]]["properties"]
            base = {name: good[name] for name in fields if name in good}
            for value in ODD:
                for field in fields:
                    send(
                        method, path.format(id=rule.id, key="digest:ann:2026-W43", subject="ann"), base | {field: value}
                    )
                if "{" in path and isinstance(value, str):
                    part = quote(value, safe="", errors="surrogatepass")
                    send(method, path.format(id=part, key=part, name=part, subject=part), base)
    assert crashes == [] and tried > 2000


def test_the_document_describes_every_reply_and_covers_every_command():
    document = client_of(App(":memory:")).get("/openapi.json").json()
    operations = [one for path, item in document["paths"].items() if "/api/" in path for one in item.values()]
    for operation in operations:
        success, *_ = operation["responses"].values()
        assert operation["description"] and success["content"]["application/json"]["schema"].keys() & {"$ref", "items"}
        assert "422" not in operation["responses"]
        assert "application/problem+json" in operation["responses"]["default"]["content"]
    assert {"state", "idempotency_key", "payload"} <= document["components"]["schemas"]["JobRecord"][
        "properties"
    ].keys()
    assert {method for item in document["paths"].values() for method in item} == {"get", "post"}
    words = {word for path in document["paths"] for word in path.split("/")} | {
        one["operationId"] for one in operations
    }
    assert {*main.commands, *main.commands["rules"].commands} - words <= {
        "subject",  # it is /api/subjects/{subject}
        *["run", "web", "demo", "crontab"],  # these are processes
        *["show", "get", "list", "create", "update"],  # and these are methods on /api/jobs and /api/rules
    }


@pytest.mark.parametrize("prefix", ["receipt:a", "receipt:a1", "receipt:b", "receipt:c"])
def test_a_wide_and_a_narrow_search_by_key_both_give_the_matches_newest_first(app, client, got, virtual, prefix):
    keys = ["a2", "b1", "a1", "a3", "a11", "b2", "a4", "a5"]
    for key in keys:
        virtual.advance(1)
        post(client, "jobs", name="receipt", payload={"id": 1}, key=key)
        if "1" in key:
            post(client, "jobs/cancel", key=f"receipt:{key}")
    found = [job["key"] for job in client.get("/api/jobs", params={"key_prefix": prefix}).json()["items"]]
    assert found == [f"receipt:{key}" for key in reversed(keys) if f"receipt:{key}".startswith(prefix)]


def test_subjects_priorities_origins_and_thresholds_of_one_name(app, client):
    with Receiver(403) as receiver:
        app.delivery(lambda event: Request(receiver.url), name="hook", allow_private=True)
        assert post(client, "pause", name="hook", subject=7)[0]["subject"] == "7"
        client.post("/api/jobs", json={"name": "hook", "key": "1", "subject": 7, "priority": 9})
        wait(app)
        [waiting] = client.get("/api/subjects/7").json()["waiting"]
        assert (waiting["job"]["priority"], waiting["why"], receiver.requests) == (9, "its subject is paused", [])
        assert post(client, "resume", name="hook", subject=7) == []
        wait(app)
    assert [job["key"] for job in client.get("/api/jobs", params={"origin": receiver.url}).json()["items"]] == [
        "hook:1"
    ]
    assert [client.get(f"/api/status?of=hook:failed={most}").json()["healthy"] for most in (0, 1)] == [False, True]
    assert refusal(client.get("/api/status?of=hook:soon=1"))[0] == 422
    assert post(client, "jobs/dismiss", origin=receiver.url)["summary"] == "Dismissed 1 job."
