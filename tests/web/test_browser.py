"""The dashboard in Chromium, mounted under a prefix on a real server."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from onceper import Request
from onceper.testing import Receiver, run_until, wait
from tests.web import scene

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_log_in_find_a_failed_delivery_replay_it_and_see_it_turn_done(app, site, page):
    with Receiver(403) as receiver:

        @app.delivery(allow_private=True)
        def digest(customer: str) -> Request:
            return Request(receiver.url)

        app.fan_out(digest, "0 8 * * MON", period="week", name="customers")(lambda period: [scene.ODD])
        run_until(app, "2026-10-19T09:00:00+02:00")

        page.goto(site)
        expect(page.get_by_role("button")).to_have_css("background-color", "rgb(79, 70, 229)")
        page.get_by_label("Token").fill("sesame")
        page.keyboard.press("Enter")
        expect(page.get_by_text("1 job failed (http_403 1)")).to_be_visible()
        assert len(page.errors) == 1 and "401" in page.errors.pop()  # the login page's own status

        page.get_by_role("link", name="Periods").click()
        page.get_by_label("Subject").fill(scene.ODD)
        page.keyboard.press("Enter")
        expect(page.locator("[data-key=periods] .state")).to_have_text("failed")
        page.get_by_role("button", name="Replay").click()
        expect(page.locator("[data-key=periods] .state")).to_have_text("waiting")
        app.start()
        expect(page.locator("[data-key=periods] .state")).to_have_text("done")
        assert list(receiver.effects.values()) == [1]


def test_live_updates_keep_ticks_typing_and_focus(app, shop, virtual, site, page):
    first = shop.digest.enqueue("refuses", key="first").key
    wait(app)
    page.goto(f"{site}jobs?token=sesame")
    page.get_by_label(f"Select {first}").check()
    page.keyboard.press("/")
    page.keyboard.type("half")

    virtual.advance("1m")
    shop.digest.enqueue_many(["refuses"] * 60)  # enough to push the ticked job off the page
    wait(app)
    app.pause()
    expect(page.get_by_text("Paused: everything")).to_be_visible()
    expect(page.get_by_role("link", name="Failed 61")).to_be_visible()
    page.keyboard.type("-typed")
    expect(page.get_by_label("Key", exact=True)).to_have_value("half-typed")
    expect(page.get_by_label(f"Select {first}")).to_be_checked()

    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Cancel 1 job").click()
    expect(page.get_by_role("status")).to_have_text("Cancelled 1 job.")
    assert [job.key for job in app.jobs.list(state="cancelled")] == [first]


def test_live_updates_keep_selected_text_and_say_when_they_stop(app, shop, site, page):
    key = shop.digest.enqueue("doubtful").key
    page.goto(f"{site}job?key={key}&token=sesame")
    page.locator("dd a").select_text()
    wait(app)
    expect(page.get_by_text("This may have happened")).to_be_visible()
    assert page.evaluate("String(getSelection())") == "digest"

    page.context.clear_cookies()
    expect(page.get_by_role("alert")).to_contain_text("log in again")
    page.close()
    page.errors[:] = [error for error in page.errors if "401" not in error]


def test_hostile_and_long_text_stays_text_and_fits_a_phone(app, site, page):
    scene.fill(app)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{site}?token=sesame")
    paths = [
        "",
        "periods",
        "inbox",
        "jobs",
        "crons",
        "rules",
        "workers",
        f"periods?{urlencode({'subject': scene.ODD})}",
    ]
    paths += [f"job?{urlencode({'key': f'{scene.JOB}:doubt {scene.ODD}', 'payload': 1})}"]
    for path in [*paths, f"rule?id={app.rules.list()[0].id}&payload=1"]:
        page.goto(site + path)
        expect(page.locator("main")).to_contain_text(scene.MARKUP)
        expect(page.locator(".planted")).to_have_count(0)
        wider = "all => all.filter(one => one.scrollWidth > one.clientWidth).length"
        assert page.locator("html, .card").evaluate_all(wider) == 0, path


def test_a_double_click_on_a_slow_line_sends_a_job_in_doubt_once_more(app, site, page):
    with Receiver(script=lambda request: 500) as receiver:
        app.delivery(lambda event: Request(receiver.url), name="hook", allow_private=True).enqueue(1, key="1")
        wait(app)
        page.goto(f"{site}job?key=hook:1&token=sesame")
        posts = []

        def slowly(route):
            """The first click's request arrives, and its job ends in doubt again, before the second's sets out."""
            posts.append(route.fetch(max_redirects=0))
            wait(app)
            route.fulfill(status=204) if len(posts) == 1 else route.fulfill(response=posts[-1])

        page.route(f"{site}job", slowly)
        for _ in range(2):
            with page.expect_response(f"{site}job"):
                page.get_by_role("button", name="It did not happen").click()
        expect(page.get_by_role("status")).to_have_text("Queued hook:1 again.")
        assert (len(posts), len(receiver.requests)) == (2, 2)
