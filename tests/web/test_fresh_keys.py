"""A fresh key and a result, through the command, the API and the pages."""

import pytest

from onceper import Request
from onceper.testing import Receiver, Reply, wait
from tests.web.conftest import client_of


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_each_way_in_gives_a_fresh_key_and_shows_the_result_only_when_asked(make_app, database, project):
    app = make_app(clock=None)  # the command goes by the real one
    client = client_of(app)
    with Receiver(402, 402, 402, Reply(body="receipt-7")) as receiver:
        charge = app.delivery(lambda _: Request(receiver.url), name="charge", allow_private=True, result=True)
        charge.on_response(lambda response: response.body.decode())
        key = charge.enqueue(None, key="1").key
        wait(app)
        assert project.command("retry", key, "--fresh-key", ONCEPER_DATABASE_URL=database).returncode == 0
        wait(app)
        assert client.post("/api/jobs/retry", json={"name": "charge", "fresh_key": True}).json()["changed"] == 1
        wait(app)
        assert "retry_with_fresh_key" in client.get("/job", params={"key": key}).text
        press = {"key": key, "action": "retry_with_fresh_key", "seen": app.jobs.get(key).seen}
        for _ in range(2):
            client.post("/job", data=press)
        wait(app)
    assert [request.key for request in receiver.requests] == [key, *(f"{key};k{n}" for n in (2, 3, 4))]

    assert client.get("/api/jobs", params={"payloads": True}).json()["items"][0]["result"] == "receipt-7"
    assert "receipt-7" in client.get("/job", params={"key": key, "payload": 1}).text
    assert "receipt-7" not in client.get("/api/jobs").text + client.get("/job", params={"key": key}).text
