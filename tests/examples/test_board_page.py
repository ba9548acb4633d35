"""The board's page, under double clicks, lost answers, a second tab and a phone."""

import re

import pytest
from playwright.sync_api import expect

from onceper.testing import Receiver
from tests.examples.board import button, click, fill_in, forgive, one_database, titles_in, visit
from tests.support import sql

pytestmark = pytest.mark.long

PHONE = {"width": 360, "height": 640}


def count(database, table):
    return sql(database, f"SELECT count(*) FROM {table}")[0][0]


def double_click(page, target, *, between):
    """Two clicks on one spot. The page has answered the first, as `between` waits for, when the second comes."""
    target.hover()
    for clicks in (1, 2):
        page.mouse.down(click_count=clicks)
        page.mouse.up(click_count=clicks)
        between()


def lose_the_next_answer(page, path):
    lost = []

    def carry_out_and_drop(route):
        if lost or route.request.method != "POST":
            return route.continue_()
        lost.append(route.fetch())
        return route.abort()

    page.route(path, carry_out_and_drop)


@one_database
def test_a_double_click_acts_once_and_a_card_moves_back(board, database, page):
    board.add_task("Lower")
    board.add_task("Upper")
    board.add_rule()
    visit(page, board.url)
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url.rpartition("/")[2]))

    arrow = button(page, "Move to In progress").first
    double_click(page, arrow, between=lambda: expect(titles_in(page, "To do")).to_have_text(["Lower"]))
    made = ["Report", "Lower"]
    double_click(page, button(page, "Run now"), between=lambda: expect(titles_in(page, "To do")).to_have_text(made))
    double_click(page, button(page, "Pause"), between=lambda: expect(button(page, "Resume")).to_be_visible())

    click(page, "Move to To do")
    expect(titles_in(page, "To do")).to_have_text(["Upper", "Report", "Lower"])
    assert posts[1:3] == ["run_now", "pause"] and len(posts) == 4
    assert count(database, "onceper_jobs") == 1


def test_pressing_again_after_a_lost_answer_makes_one_of_each(board, database, page):
    visit(page, board.url)

    def press_twice(name, path, alert):
        lose_the_next_answer(page, f"**{path}")
        click(page, name)
        expect(page.locator(alert)).to_have_text("The board did not answer. Try again: nothing will be done twice.")
        click(page, name)
        expect(page.locator("dialog[open]")).to_have_count(0)

    with Receiver() as receiver:
        board.post("/webhook", url=receiver.url).raise_for_status()
        fill_in(page, "By hand", "Never")
        press_twice("Create", "/tasks", "#task [role=alert]")
        fill_in(page, "By rule", "Daily")
        press_twice("Create", "/rules", "#task [role=alert]")
        click(page, "Add column")
        page.get_by_label("Name").fill("Later")
        press_twice("Add", "/columns", "#new-column [role=alert]")
        press_twice("Run now", "/run_now", "#problem")
        expect(page.locator("#problem")).to_contain_text("The earlier press did start a run")
        assert [count(database, table) for table in ("onceper_rules", "board_columns")] == [1, 4]

        click(page, "Run now")  # This press follows an answer, so it means another run.
        expect(page.locator("#problem")).to_be_hidden()
        expect(page.locator("#webhook")).to_contain_text("3 done, 0 waiting")
        sent = sorted(request.json["task"]["title"] for request in receiver.requests)
    assert sent == ["By hand", "By rule", "By rule"] and count(database, "board_tasks") == 3
    forgive(page, "ERR_FAILED", "409")


@one_database
def test_the_webhook_shows_its_stored_address_and_its_last_outcome(board, page):
    visit(page, board.url)
    address, outcome = page.get_by_label("Post each new task to"), page.locator("#webhook")
    with Receiver() as receiver:
        board.post("/webhook", url=receiver.url).raise_for_status()  # as another tab would
        click(page, "Webhook")
        expect(address).to_have_value(receiver.url)
        address.fill("http://127.0.0.1/unsaved")
        click(page, "Cancel")
        click(page, "Webhook")
        expect(address).to_have_value(receiver.url)
        click(page, "Save")

        for status, words in [
            (200, "was delivered"),
            (404, "was not delivered.*404"),
            (500, "may not have arrived.*500"),
            (429, "will be tried again.*429"),
        ]:
            receiver.answer(status)
            board.add_task(f"Task {status}")
            expect(outcome).to_contain_text(re.compile(f"“Task {status}” .*{words}"))
        click(page, "Webhook")
        expect(page.locator("#outcome")).to_contain_text("1 done, 1 waiting, 1 failed, 1 in doubt")


def test_deleting_a_column_warns_of_its_rules_which_can_then_be_edited(board, database, page):
    visit(page, board.url)
    for title, column in [("Orphan's", "To do"), ("Healthy", "Done")]:
        fill_in(page, title, "Monthly")
        page.get_by_label("Sales").check()
        page.locator("[name=column_id]").select_option(label=column)
        click(page, "Create")
    orphan, healthy = (page.locator(".rule", has_text=title) for title in ("Orphan", "Healthy"))
    expect(healthy.locator(".tag")).to_have_text(["Done", "Sales"])

    click(page, "Delete column To do")
    expect(orphan.locator(".error")).to_contain_text("Its column was deleted")
    assert page.questions == [
        "Delete “To do”? These recurring tasks go there, and will fail until you edit them: Orphan's."
    ]
    click(orphan, "Run now")
    expect(orphan).to_contain_text("Its last run made no task.")
    click(healthy, "Run now")
    expect(titles_in(page, "Done")).to_have_text(["Healthy"])

    schedules = "SELECT schedule, zone, next_at FROM onceper_rules ORDER BY id"
    before = sql(database, schedules)
    click(orphan, "Edit")
    expect(page.locator("[name=column_id]")).to_have_value("")
    page.locator("[name=column_id]").select_option(label="In progress")
    click(page, "Save")
    expect(orphan.locator(".tag")).to_have_text(["In progress", "Sales"])
    assert sql(database, schedules) == before
    click(orphan, "Run now")
    expect(titles_in(page, "In progress")).to_have_text(["Orphan's"])
    expect(page.locator(".rule .error, .rule .failures")).to_have_count(0)

    click(orphan, "Edit")
    page.get_by_label("Repeat").select_option(label="Daily")
    click(page, "Save")
    expect(orphan).to_contain_text("Every day at 09:00 · Europe/Paris")


@one_database
def test_no_card_or_notification_is_out_of_reach(board, page):
    board.add_task("Old")
    newer = board.template("Newer", column=1) | {"people": ["Sales"]}
    for _ in range(51):
        board.post("/tasks", **newer).raise_for_status()
    visit(page, board.url)
    click(page, "Move to In progress")
    expect(titles_in(page, "In progress")).to_have_text(["Old"] + ["Newer"] * 49)
    click(page, "Show more (2 older)")
    expect(titles_in(page, "In progress")).to_have_count(52)
    for shown in (20, 30, 40, 50, 51):
        click(page, "Show older notifications")
        expect(page.locator("#notifications b")).to_have_count(shown)
    expect(page.locator(".more")).to_have_count(0)


@one_database
def test_on_a_phone_errors_are_in_words_in_sight_and_current(board, database, page):
    rules = [board.add_rule(f"Rule {number}") for number in range(6)]
    page.set_viewport_size(PHONE)
    visit(page, board.url)

    fill_in(page, " ", "Weekly")
    zone, preview, alert = page.get_by_label("Time zone"), page.locator("#preview"), page.locator("#task [role=alert]")
    zone.fill("America/Argentina/Buenos_Aires")
    assert zone.evaluate("input => input.scrollWidth <= input.clientWidth")
    offered = set(page.locator("#zones option").evaluate_all("options => options.map(option => option.value)"))
    assert {"UTC", "Europe/Paris"} <= offered and not {"localtime", "Factory", "Etc/GMT+2"} & offered

    for label, bad, good, cause in [
        ("Interval", "0", "1", "whole number"),
        ("At", "", "09:00", "time"),
        ("Time zone", "", "UTC", "IANA"),
    ]:
        expect(preview.locator("time")).to_have_count(5)
        page.get_by_label(label, exact=True).fill(bad)
        expect(preview.locator(".error")).to_contain_text(cause)
        expect(preview.locator("time")).to_have_count(0)
        page.get_by_label(label, exact=True).fill(good)

    click(page, "Create")
    expect(alert).to_have_text("Give the task a title, of 200 characters at most.")
    expect(alert).to_be_in_viewport(ratio=1)
    page.get_by_label("Title").fill("Better")
    expect(alert).to_be_hidden()
    click(page, "Cancel")

    page.route("**/run_now", lambda route: (board.post(f"/rules/{rules[-1]}/delete"), route.continue_()))
    button(page, "Run now").last.click()
    expect(page.locator("#problem")).to_have_text("That rule has been deleted.")
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY > 0 && document.documentElement.scrollWidth <= innerWidth")
    forgive(page, "422", "404")
