"""The board while its database, its server or its connections fail."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.examples.board import Replica, click, forgive, one_database, titles_in, visit, without_polling
from tests.servers import Nginx
from tests.support import connect, sql, until

pytestmark = pytest.mark.long

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


@on_postgres
def test_a_run_that_loses_its_connection_is_retried_and_makes_one_card(board, database, page):
    board.add_rule()
    visit(page, board.url)
    cut_off_the_insert = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'INSERT INTO board_tasks%'"""
    with closing(connect(database)) as blocker:
        blocker.execute("LOCK board_tasks IN SHARE MODE")
        click(page, "Run now")

        def is_shown_as_retrying():
            sql(database, cut_off_the_insert)
            return "Its task could not be saved yet, and will be tried again." in board.get("/rules").text

        until(is_shown_as_retrying)
    expect(titles_in(page, "To do")).to_have_text(["Report"])
    expect(page.locator(".rule .error, .rule .failures")).to_have_count(0)
    [(state, attempt)] = sql(database, "SELECT state, attempt FROM onceper_jobs")
    assert state == "done" and attempt > 1


@on_postgres
def test_the_page_says_that_it_is_stale_while_the_database_is_down(board, database, postgres, page):
    board.add_task("Before")
    visit(page, board.url)
    name = database.rpartition("/")[2]
    sql(postgres.url(), f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    sql(postgres.url(), f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
    expect(page.locator("#link")).to_have_text("Out of date")
    expect(page.locator("#stale")).to_contain_text("The board cannot reach its database. This is how it stood at")
    expect(titles_in(page, "To do")).to_have_text(["Before"])

    click(page, "Webhook")  # With no address to show, an open dialog could only wipe it.
    expect(page.locator("#problem")).to_have_text("The board cannot reach its database.")
    expect(page.locator("dialog[open]")).to_have_count(0)

    sql(postgres.url(), f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    board.add_task("After")
    expect(titles_in(page, "To do")).to_have_text(["After", "Before"])
    expect(page.locator("#link")).to_have_text("Live")
    expect(page.locator("#stale")).to_be_hidden()
    forgive(page, "503")


@one_database
def test_behind_nginx_events_arrive_and_the_stream_comes_back_after_a_502(project, board, database, page):
    without_polling(page)
    with Nginx(board.port) as proxy:
        visit(page, proxy.url())
        board.add_task("Before")
        expect(titles_in(page, "To do")).to_have_text(["Before"])

        with page.expect_response(lambda response: response.url.endswith("/events") and response.status == 502):
            board.process.terminate()
            board.process.wait()
        expect(page.locator("#link")).to_have_text("Out of date")
        expect(page.locator("#stale")).to_contain_text("The board did not answer.")

        restarted = Replica(project, database, board.port).ready()
        expect(page.locator("#link")).to_have_text("Live")
        restarted.add_task("After")
        expect(titles_in(page, "To do")).to_have_text(["After", "Before"])
        assert page.evaluate("window.neverReloaded")
        page.close()
    forgive(page, "502")


@one_database
def test_seven_tabs_stay_live_also_when_the_first_one_closes(board, page):
    without_polling(page)
    others = [page.context.new_page() for _ in range(6)]
    for tab in [page, *others]:
        visit(tab, board.url)
    board.add_task("First")
    for tab in [page, *others]:
        expect(titles_in(tab, "To do")).to_have_text(["First"])
    page.close()
    board.add_task("Second")
    for tab in others:
        expect(titles_in(tab, "To do")).to_have_text(["Second", "First"])
