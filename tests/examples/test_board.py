"""examples/board, on real uvicorn processes and in a browser."""

import re
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from playwright.sync_api import expect

from onceper import App
from onceper.testing import Receiver
from tests.examples.board import DAILY, Replica, click, fill_in, forgive, one_database, visit, without_polling
from tests.support import at, sql, until

pytestmark = pytest.mark.long

MARKUP = '<b>Q&A</b> "50%" ? {{ 1 + 1 }}'


def dates(part):
    return [at(one.get_attribute("datetime")) for one in part.locator("time").all()]


def test_a_rule_from_its_form_to_its_deletion(board, database, page):
    visit(page, board.url)
    rule, cards = page.locator(".rule"), page.locator(".card")
    with Receiver() as receiver:
        click(page, "Webhook")
        page.get_by_label("Post each new task to").fill(receiver.url)
        click(page, "Save")

        fill_in(page, MARKUP, "Weekly")
        page.get_by_label("Design").check()
        page.get_by_label("Support").check()
        page.get_by_label("Time zone").fill("Asia/Tehran")
        expect(page.locator("#preview time").first).to_have_attribute("datetime", re.compile(r"09:00:00\+03:30"))
        expect(page.locator("#preview h3")).to_have_text("Every week on Monday at 09:00")
        promised = dates(page.locator("#preview"))
        assert promised == [promised[0] + timedelta(weeks=n) for n in range(5)]
        assert promised[0].weekday() == 0 and promised[0] <= datetime.now(UTC) + timedelta(weeks=1)
        click(page, "Create")
        expect(rule.locator("h3")).to_have_text(MARKUP)
        assert dates(rule) == promised[:3]
        expect(cards).to_have_count(0)

        click(page, "Run now")
        expect(cards.locator("h3")).to_have_text([MARKUP])
        expect(cards.locator(".tag")).to_have_text(["Design", "Support", "Recurring"])
        notified = [f"{person} was assigned {MARKUP}" for person in ("Design", "Support")]
        expect(page.locator("#notifications li")).to_have_text(notified)
        assert dates(rule) == promised[:3]

        app = App(database)
        [stored] = app.rules.list()
        click(page, "Pause")
        expect(rule.locator(".state")).to_have_text("Paused")
        assert dates(rule) == [] and app.rules.get(stored).paused
        click(page, "Resume")
        expect(rule.locator("time")).to_have_count(3)
        click(page, "Delete")
        expect(rule).to_have_count(0)
        expect(cards).to_have_count(1)

        until(lambda: app.jobs.list(name="webhook", state="done"))
        assert app.rules.list() == [] and len(app.jobs.list(name="webhook")) == 1
        app.stop()
        [request] = receiver.requests
    task = request.json["task"]
    assert (task["title"], task["people"], task["rule_id"]) == (MARKUP, ["Design", "Support"], stored.id)
    assert page.evaluate("window.neverReloaded")


def test_a_card_made_by_another_replica_arrives_live_and_each_occurrence_once(project, database, page):
    ours, other = [one.ready() for one in [Replica(project, database), Replica(project, database)]]
    without_polling(page)
    visit(page, ours.url)
    with Receiver() as receiver:
        other.post("/webhook", url=receiver.url).raise_for_status()
        other.post("/tasks", **other.template("By hand")).raise_for_status()
        expect(page.locator(".card h3")).to_have_text(["By hand"])

        often = {"repeat": "custom", "spec": "@every 1s", "zone": "UTC"}
        id = other.post("/rules", template=other.template(), recurrence=often).json()
        receiver.wait_for(4, timeout=30)
        other.post(f"/rules/{id}/pause").raise_for_status()
        expect(page.locator(".rule .state")).to_have_text("Paused")
        app = App(database)
        until(lambda: all(job.state == "done" for job in app.jobs.list()))
        ticks = {job.tick for job in app.jobs.list(name="recurring_task")}
        app.stop()
        expect(page.locator(".card h3")).to_have_text(["Report"] * len(ticks) + ["By hand"])
        assert Counter(request.json["task"]["rule_id"] for request in receiver.requests) == {None: 1, id: len(ticks)}
    assert page.evaluate("window.neverReloaded")


@one_database
def test_a_task_by_hand_a_new_column_and_a_schedule_that_never_fires(board, page):
    visit(page, board.url)
    click(page, "Add column")
    page.get_by_label("Name").fill(MARKUP)
    click(page, "Add")
    expect(page.locator(".column h2").last).to_have_text(MARKUP)

    fill_in(page, "Once", "Custom")
    page.get_by_label("Cron spec").fill("0 0 30 2 *")
    expect(page.locator("#preview .error")).to_contain_text("never")
    click(page, "Create")
    expect(page.locator("#task [role=alert]")).to_contain_text("never")
    forgive(page, "422")

    page.get_by_label("Repeat").select_option(label="Never")
    click(page, "Create")
    click(page, "Move to In progress")
    expect(page.locator(".column", has=page.get_by_role("heading", name="In progress")).locator("h3")).to_have_text(
        "Once"
    )
    expect(page.locator(".rule")).to_have_count(0)


def test_bad_input_and_requests_from_elsewhere_are_refused(board, database):
    good = board.template()
    for path, body, status, cause in [
        ("/tasks", good | {"title": " "}, 422, "title"),
        ("/tasks", good | {"title": "a\0"}, 422, "title"),
        ("/tasks", good | {"column_id": "gone"}, 422, "column was deleted"),
        ("/rules", {"template": good, "recurrence": DAILY | {"zone": "Paris"}}, 422, "Paris"),
        ("/rules", {"template": good, "recurrence": DAILY | {"every": 0}}, 422, "interval"),
        ("/rules/gone/run_now", {}, 404, "has been deleted"),
        ("/webhook", {"url": "not a URL"}, 422, "http://"),
        ("/tasks", good | {"headers": {}}, 403, "X-Board"),
        (f"/columns/{good['column_id']}/delete", {"headers": {}}, 403, "X-Board"),
    ]:
        reply = board.post(path, **body)
        assert (reply.status_code, cause in reply.text) == (status, True), (path, reply.text)
    assert board.get("/", headers={"Host": "elsewhere.invalid"}).status_code == 400
    counts = [
        sql(database, f"SELECT count(*) FROM {table}") for table in ("board_tasks", "onceper_rules", "board_columns")
    ]
    assert counts == [[(0,)], [(0,)], [(3,)]]


@one_database
def test_an_unreadable_rule_does_not_hide_the_others(board, database):
    ids = [board.post("/rules", template=board.template(), recurrence=DAILY).json() for _ in range(2)]
    sql(database, f"UPDATE onceper_rules SET schedule = 'nonsense' WHERE id = '{ids[0]}'")
    listing = board.get("/rules").text
    assert "Unreadable" in listing and "Every day at 09:00" in listing


def test_it_opens_the_tasks_that_version_0_1_stored(project, database):
    sql(database, "CREATE TABLE board_columns (id text PRIMARY KEY, name text, position integer)")
    columns = "id text PRIMARY KEY, column_id text, title text, rule_id text, created_at text"
    sql(database, f"CREATE TABLE board_tasks ({columns})")
    sql(database, "INSERT INTO board_columns VALUES ('c', 'Ideas', 1)")
    sql(database, "INSERT INTO board_tasks VALUES ('t', 'c', 'Kept', NULL, '2026-01-01')")
    assert "Kept" in Replica(project, database).ready().get("/columns").text


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_it_needs_no_set_up_and_an_open_stream_does_not_hold_up_its_shutdown(project, how):
    board = Replica(project, None).ready()
    assert (project.folder / "board.db").exists()
    with httpx.stream("GET", f"{board.url}/events", trust_env=False, timeout=20) as stream:
        chunks = stream.iter_text()
        next(chunks)
        board.process.send_signal(how)
        assert list(chunks) == []
    board.process.wait(20)
    assert "Application shutdown complete" in board.process.output()
    assert "Traceback" not in board.process.output()
