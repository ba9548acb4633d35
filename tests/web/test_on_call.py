"""Someone on call, in Chromium: the pages answer truly, and nothing happens twice. Effects count at the receiver."""

import asyncio
import re
import threading

import pytest
from playwright.sync_api import expect

from onceper import Request, Run, Subject
from onceper.testing import Receiver, Reply, run_until, wait
from tests.servers import Nginx
from tests.support import until
from tests.web.conftest import mounted, serving

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def receiver():
    """It answers with the status that the path begins with, if it begins with one."""

    def script(request):
        status = request.path.split("/")[1]
        return int(status) if status.isdigit() else 200

    with Receiver(script=script) as receiver:
        yield receiver


@pytest.fixture
def hook(app, receiver):
    return app.delivery(lambda path: Request(f"{receiver.url}/{path}"), name="hook", allow_private=True)


@pytest.fixture
def slow_site(app):
    """Each action takes effect at once, and its answer is a while on the way."""
    host = mounted(app)

    async def slowly(scope, receive, send):
        async def late(message):
            if message["type"] == "http.response.start" and scope.get("method") == "POST":
                await asyncio.sleep(0.15)
            await send(message)

        await host(scope, receive, late)

    with serving(slowly, lifespan="off") as port:
        yield f"http://127.0.0.1:{port}/ops/jobs/"


def search(page, text):
    page.get_by_label("Search").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def notice(page):
    return expect(page.get_by_role("status"))


def test_did_this_customer_get_last_months_digests(app, virtual, receiver, site, page):
    @app.delivery(allow_private=True, keep="365d")
    def digest(customer: str) -> Request:
        return Request(receiver.url)

    zones = [Subject("acme:eu", zone="Asia/Tokyo")]
    app.fan_out(digest, "0 8 * * MON", period="week", name="all", local=True, relist="7d")(lambda period: zones)
    run_until(app, "2026-11-03T00:00Z")
    virtual.set("2027-02-02T00:00Z")
    wait(app)
    page.goto(f"{site}workers?token=sesame")
    search(page, "acme:eu ")
    expect(page.locator("[data-key=names]")).to_contain_text("Mon 08 Feb 08:00 JST")

    page.get_by_label("Period", exact=True).fill("November")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("is not a period")
    page.get_by_label("Period", exact=True).fill("2026-11")
    page.keyboard.press("Enter")
    states = page.locator("[data-key=periods] .state")
    expect(states).to_have_text(["missed"] * 4 + ["done"] * 2)
    week = page.locator("[data-key=periods]").get_by_role("row", name="2026-W46")
    expect(week).to_contain_text("9 Nov to 15 Nov 2026")
    week.get_by_role("button", name="Replay").dblclick()
    notice(page).to_contain_text("Replayed 2026-W46 of digest for acme:eu. Queued 1 job")
    wait(app)
    expect(week.locator(".state")).to_have_text("done")
    assert receiver.effects["digest:acme%253Aeu:2026-W46"] == 1 and set(receiver.effects.values()) == {1}


def test_when_did_this_cron_last_run(app, virtual, site, page):
    app.cron("@hourly", lambda: 1 / 0, name="purge")
    run_until(app, "2026-10-18T13:00+02:00")
    virtual.advance("13h30m")
    wait(app)
    page.goto(f"{site}crons?token=sesame")
    row = page.get_by_role("row", name="purge")
    expect(row).to_contain_text("ZeroDivisionError")
    expect(row.locator("[data-label=last]")).to_have_text("failed13h30m ago")


@pytest.mark.parametrize("second_click", ["counted by the system", "on its own"])
def test_the_second_click_on_pause_changes_nothing_and_no_row_moves(app, slow_site, page, second_click):
    for number in range(20):
        app.job(lambda payload: None, name=f"job-{number:02}").enqueue(1, delay="1h")
    if second_click == "on its own":  # it comes within half a second, however slow this machine is
        page.add_init_script("""
            const standstill = new CSSStyleSheet();
            standstill.replaceSync(".settling::after { animation-play-state: paused !important }");
            document.adoptedStyleSheets = [standstill];
        """)
    page.goto(f"{slow_site}?token=sesame")
    button, row = page.get_by_role("button", name="Pause job-15"), page.get_by_role("row", name="job-15")
    button.scroll_into_view_if_needed()
    top, box = row.bounding_box()["y"], button.bounding_box()
    with page.expect_navigation():
        page.mouse.click(box["x"] + 30, box["y"] + 10)
    notice(page).to_have_text("Paused job-15.")
    assert row.bounding_box()["y"] == top

    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.evaluate("addEventListener('submit', () => (window.wasSent = true))")
    if second_click == "counted by the system":
        page.get_by_role("button", name="Resume job-15").hover()
    count = 2 if second_click == "counted by the system" else 1
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)
    assert not page.evaluate("window.wasSent") and not posts
    assert {pause.name for pause in app.ops.pauses()} == {"job-15"}


def test_cancel_says_that_a_request_which_had_left_may_still_arrive(app, site, page):
    answer = threading.Event()
    with Receiver(Reply(hold=answer)) as receiver:
        app.delivery(lambda event: Request(receiver.url), name="hook", allow_private=True).enqueue(1, key="1")
        app.start()
        receiver.wait_for(1)
        page.goto(f"{site}job?key=hook:1&token=sesame")
        page.get_by_role("button", name="Cancel").click()
        notice(page).to_have_text("Told the worker to stop hook:1. What has begun may still finish, or end in doubt.")
        answer.set()
        until(lambda: app.jobs.get("hook:1").state in ("done", "unknown"))
        assert len(receiver.requests) == 1


def test_retry_all_hurries_what_failed_and_leaves_a_reminder_its_week(app, receiver, slow_site, page):
    hook = app.delivery(lambda path: Request(f"{receiver.url}/{path}"), name="hook", allow_private=True, attempts=2)
    hook.enqueue("429", key="busy")
    hook.enqueue("reminder", key="reminder", delay="7d")
    wait(app)
    page.goto(f"{slow_site}jobs?state=queued&token=sesame")
    for _ in range(2):
        page.get_by_role("link", name="Retry all").click()
        expect(page.get_by_text("1 of the 2 will be left alone: it has not failed")).to_be_visible()
        page.get_by_role("button", name="Retry 1 job").dblclick(delay=40)
        notice(page).to_contain_text("Brought 1 job forward, with no attempt spent.")
        wait(app)
    assert [request.key for request in receiver.requests] == ["hook:busy"] * 3
    assert app.jobs.counts() == {"queued": 2}


def test_a_cancel_is_undone_at_the_jobs_own_time_until_someone_says_run_now(app, receiver, hook, site, page):
    key = hook.enqueue("reminder", key="reminder", delay="7d").key
    app.jobs.cancel(key)
    page.goto(f"{site}job?key={key}&token=sesame")
    page.get_by_role("button", name="Retry").click()
    notice(page).to_have_text(f"Queued {key} again, for the same time as before.")
    wait(app)
    assert not receiver.requests
    page.reload()
    page.get_by_role("button", name="Run now").click()
    notice(page).to_have_text(f"Brought {key} forward, with no attempt spent.")
    wait(app)
    assert [request.key for request in receiver.requests] == [key]


def test_a_key_search_offers_the_failed_jobs_behind_its_first_page(app, virtual, receiver, hook, site, page):
    hook.enqueue_many(["403/a", "403/b", "403/c"], key=lambda path: f"order-{path}")
    wait(app)
    virtual.advance("1m")
    hook.enqueue_many([f"fine-{number}" for number in range(60)], key=lambda path: f"order-{path}")
    wait(app)
    page.goto(f"{site}?token=sesame")
    search(page, "order- ")
    page.get_by_role("link", name="All of them").click()
    page.get_by_role("link", name="Retry all").click()
    page.get_by_role("button", name="Retry 3 jobs").click()
    notice(page).to_have_text("Queued 3 jobs again.")
    wait(app)
    assert len(receiver.requests) == 66


def test_the_inbox_dismisses_one_subjects_line_and_ends_a_rest(app, receiver, hook, site, page):
    for subject, path in [("acme", "403"), ("acme", "403"), ("zeta", "403"), *[("mute", "500")] * 6]:
        hook.enqueue(path, subject=subject)
        wait(app)
    page.goto(f"{site}inbox?token=sesame")
    line = page.get_by_role("row", name="acme")
    expect(line).to_contain_text(re.compile("http_403.*the receiver answered 403.*2 jobs", re.S))
    line.get_by_role("link", name="Dismiss all").click()
    page.get_by_role("button", name="Dismiss 2 jobs").click()
    notice(page).to_have_text("Dismissed 2 jobs.")
    assert [job.subject for job in app.jobs.list(state="failed")] == ["zeta"]

    rest = page.get_by_role("row", name="mute")
    expect(rest).to_contain_text(re.compile("http_500.*Resting, with 1 job set aside.*in 5s.*5 jobs", re.S))
    assert len(receiver.requests) == 8
    rest.get_by_role("button", name="Try now").dblclick()
    notice(page).to_have_text("Ended the rest of mute for hook.")
    wait(app)
    assert len(receiver.requests) == 9


def test_a_subject_is_paused_and_its_job_says_why_it_waits_and_what_it_returned(app, site, page):
    @app.job(subject=lambda customer: customer, result=True)
    def export(customer: str, run: Run) -> str:
        run.progress(3, 4, "nearly")
        return f"{customer}.csv"

    export.enqueue("acme", key="1", priority=7)
    page.goto(f"{site}find?q=acme&token=sesame")
    page.get_by_role("button", name="Pause this subject").click()
    notice(page).to_have_text("Paused the subject acme under every name.")
    wait(app)
    page.get_by_role("link", name="export:1").click()
    expect(page.locator(".timeline")).to_contain_text("Waiting: its subject is paused")
    expect(page.locator("dt:text('Priority') + dd")).to_have_text("7")
    page.get_by_role("link", name="acme", exact=True).click()
    page.get_by_role("button", name="Resume this subject").click()
    notice(page).to_have_text("Resumed the subject acme under every name.")
    wait(app)
    search(page, "export:1")
    expect(page.locator("[data-key=progress]")).to_contain_text("3 of 4 · nearly")
    assert "acme.csv" not in page.content()
    page.get_by_role("link", name="Show result").click()
    expect(page.locator("#result")).to_contain_text("acme.csv")


def test_behind_a_proxy_with_tls_a_login_that_has_ended_leads_back_to_the_button(app, receiver, hook, browser):
    hook.enqueue("403", key="1")
    wait(app)
    # The server does not believe this proxy's headers, as it would not those of one on another host.
    with (
        serving(mounted(app), proxy_headers=False) as port,
        Nginx(port, tls=True) as proxy,
        browser.new_context(ignore_https_errors=True) as context,
    ):
        page, jobs = context.new_page(), f"{proxy.url()}/ops/jobs/jobs?state=failed"

        def log_in():
            page.get_by_label("Token").fill("sesame")
            page.keyboard.press("Enter")

        def ask_to_retry():
            page.get_by_label("Select hook:1").check()
            page.get_by_role("button", name="Retry").click()

        page.goto(jobs)
        log_in()
        expect(page.get_by_role("link", name="hook:1")).to_be_visible()
        assert [(cookie["secure"], cookie["httpOnly"]) for cookie in context.cookies()] == [(True, True)]
        ask_to_retry()
        confirm = page.get_by_role("button", name="Retry 1 job")
        expect(confirm).to_be_visible()
        context.clear_cookies()
        confirm.click()
        log_in()
        notice(page).to_contain_text("Nothing was done")
        assert (page.url, app.jobs.get("hook:1").state) == (jobs, "failed")

        ask_to_retry()
        confirm.click()
        notice(page).to_have_text("Queued 1 job again.")
        assert page.go_back().request.method == "GET"
        expect(page.get_by_text("will be left alone")).to_be_visible()
        wait(app)
        assert len(receiver.requests) == 2

        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.goto(jobs).status == 401


def test_long_names_fit_and_forms_keep_what_was_typed(app, site, page):
    name = "n" * 106
    job = app.job(lambda payload: 1 / 0, name=name, attempts=1)
    job.enqueue(1, subject=name)
    for key in ("keep-1", "keep-2", "other"):
        app.rules.create(job, 1, "@daily", key=key)
    wait(app)
    page.goto(f"{site}?token=sesame")
    for path in ("", "inbox", "jobs", "rules", f"periods?subject={name}"):
        page.goto(site + path)
        wider = "all => all.filter(one => one.scrollWidth > one.clientWidth).length"
        assert page.locator("html, .card").evaluate_all(wider) == 0, path

    page.goto(f"{site}rules?q=keep")
    page.get_by_role("link", name="Delete keep-1").click()
    page.get_by_role("button", name="Delete the rule").click()
    notice(page).to_contain_text("Deleted the rule keep-1")
    expect(page.locator("td.main b")).to_have_text(["keep-2"])

    page.goto(f"{site}workers")
    page.get_by_label("Name to pause").fill("mistyped")
    page.get_by_label("What to pause").select_option("working")
    page.get_by_role("button", name="Pause").click()
    notice(page).to_contain_text("nothing is named 'mistyped'")
    expect(page.get_by_label("Name to pause")).to_have_value("mistyped")
    expect(page.get_by_label("What to pause")).to_have_value("working")

    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site}jobs?state=skipped")
    expect(page.locator(".tabs [aria-current]")).to_be_in_viewport(ratio=1)
