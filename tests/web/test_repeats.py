"""Decisions that are confirmed late, and anything that is pressed or sent twice. Effects count at the receiver."""

import io
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from click.testing import CliRunner

from onceper import Request
from onceper.cli import main
from onceper.testing import Receiver, Reply, run_until, wait
from tests.web.conftest import refusal
from tests.web.test_pages import visitor


@pytest.fixture
def receiver():
    with Receiver(script=lambda request: Reply(500, acts=True)) as receiver:
        yield receiver


@pytest.fixture
def hook(app, receiver):
    return app.delivery(lambda event: Request(receiver.url), name="hook", allow_private=True)


def in_doubt(app, hook, *keys):
    hook.enqueue_many(keys, key=str)
    wait(app)


def swap_c_for_d(app, hook):
    app.jobs.resolve("hook:c", happened=True)
    in_doubt(app, hook, "d")


@pytest.mark.parametrize(
    ("button", "confirm", "sends", "state"),
    [("None happened", "Run 2 jobs again", 2, "unknown"), ("All happened", "Mark 2 jobs as done", 1, "done")],
)
def test_a_question_on_a_page_is_about_the_jobs_that_it_showed(app, hook, receiver, button, confirm, sends, state):
    in_doubt(app, hook, "b", "c")
    question, other_tab = (visitor(app)("inbox").press(button) for _ in range(2))
    swap_c_for_d(app, hook)
    for page in (question, question, other_tab):
        assert "alone: it has changed meanwhile" in page.press(confirm).text
        wait(app)
    assert receiver.effects == {"hook:b": sends, "hook:c": 1, "hook:d": 1}
    assert (app.jobs.get("hook:b").state, app.jobs.get("hook:d").state) == (state, "unknown")


def test_a_question_at_the_prompt_is_about_the_attempts_that_it_counted(app, hook, receiver, monkeypatch):
    class Slow(io.BytesIO):
        def read1(self, size=-1):
            if not self.tell():
                app.jobs.resolve("hook:b", happened=False)
                swap_c_for_d(app, hook)
            return super().read1(size)

    in_doubt(app, hook, "a", "b", "c")
    monkeypatch.setitem(sys.modules, "the_app", types.SimpleNamespace(app=app))
    monkeypatch.setattr(sys, "path", list(sys.path))
    done = CliRunner().invoke(main, ["--app", "the_app", "resolve", "--not-happened", "--name", "hook"], Slow(b"y\n"))
    assert "Queued 1 job again.\nLeft 2 alone: it has changed meanwhile" in done.output
    run_until(app, app.clock.now() + timedelta(minutes=1))  # five tries in doubt have rested the receiver
    assert receiver.effects == {"hook:a": 2, "hook:b": 2, "hook:c": 1, "hook:d": 1}


def test_a_call_with_what_a_preview_saw_changes_only_that_and_only_once(app, hook, receiver, client):
    in_doubt(app, hook, "b", "c")
    asked = {"name": "hook", "happened": False}
    seen = client.post("/api/jobs/resolve", json=asked | {"preview": True}).json()["seen"]
    swap_c_for_d(app, hook)
    for changed in (1, 0):
        assert client.post("/api/jobs/resolve", json=asked | {"seen": seen}).json()["changed"] == changed
        wait(app)
    assert receiver.effects == {"hook:b": 2, "hook:c": 1, "hook:d": 1}


def test_a_call_with_an_idempotency_key_is_done_once(app, hook, receiver, client):
    def post(path, key, /, **body):
        return client.post(f"/api/{path}", json=body, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: post("jobs", "1", name="hook", payload=1), range(4)))
    [(status, key)] = {(reply.status_code, reply.json()["key"]) for reply in replies}
    assert refusal(post("jobs/resolve", "2", key=key, happened=False))[0] == 409
    for _ in range(3):
        wait(app)
        assert post("jobs/resolve", "2", key=key, happened=False).json()["changed"] == 1
    assert (status, receiver.effects) == (201, {key: 2})
    assert refusal(post("jobs", "1", name="hook", payload=2)) == (
        422,
        "this Idempotency-Key was used for another request",
    )


def test_a_filter_that_is_null_is_refused(app, hook, client):
    hook.enqueue(1)
    assert refusal(client.post("/api/jobs/cancel", json={"name": "hook", "subject": None}))[0] == 422
    assert app.jobs.counts() == {"queued": 1}


def test_a_rule_runs_once_for_each_key_or_press(app, hook, receiver, client):
    rule = app.rules.create(hook, None, "@yearly")
    first, second = (app.rules.run_now(rule, key="a") for _ in range(2))
    assert (first.created, second) == (True, (first.key, False))
    assert [client.post(f"/api/rules/{rule.id}/run-now", json={"key": "b"}).status_code for _ in range(2)] == [201, 200]
    page = visitor(app)("rules")
    assert len({page.press("Run now").text.split()[0] for _ in range(2)}) == 1
    wait(app)
    assert receiver.effects.total() == 3


def test_a_cron_runs_once_for_each_key_or_press(app, client):
    runs = []
    app.cron("@yearly", lambda: runs.append(1), name="purge")
    app.start()
    page = visitor(app)("crons")
    for _ in range(2):
        app.run_cron("purge", key="a")
        client.post("/api/crons/purge/run-now", json={"key": "b"})
        wait(app)
        page.press("Run now")
        wait(app)
    assert len(runs) == 3
