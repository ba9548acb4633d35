"""The pages as a browser without scripts sees them, under a prefix."""

import re
import signal
import socket
from html.parser import HTMLParser
from urllib.parse import quote, urlencode, urlsplit

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from onceper.testing import run_until, wait
from onceper.web import Access, dashboard
from tests.support import until
from tests.web import scene

PREFIX = "/tëam one/jobs"
ROOT = quote(PREFIX) + "/"
MONDAY = "2026-10-19T09:00:00+02:00"


class Page(HTMLParser):
    def __init__(self, client, response):
        super().__init__()
        self.client, self.html, self.status = client, response.text, response.status_code
        self.tags, self.links, self.buttons, self.words, self.form = [], [], [], [], None
        self.feed(response.text)
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.append((tag, attrs))
        if tag == "form":
            self.form = attrs | {"fields": []}
        elif tag == "input" and attrs.get("type") == "hidden":
            self.form["fields"].append((attrs["name"], attrs["value"]))

    def handle_data(self, data):
        self.words.append(data)
        tag, attrs = self.tags[-1] if self.tags else ("", {})
        if tag == "a":
            self.links.append((data, attrs["href"]))
        elif tag == "button" and self.form and self.form.get("method") == "post":
            self.buttons.append((data, self.form))

    def press(self, label):
        if href := next((href for text, href in self.links if text == label), None):
            return Page(self.client, self.client.get(href))
        form = next(form for text, form in self.buttons if text == label)
        return Page(self.client, self.client.post(form["action"], content=urlencode(form["fields"])))


def visitor(app, read_only=False):
    site = dashboard(app, authorize=lambda request: Access("olga", read_only))
    headers = {"Accept": "text/html", "Sec-Fetch-Site": "same-origin"}
    client = TestClient(Starlette(routes=[Mount(PREFIX, site)]), headers=headers)

    def visit(path="", /, **query):
        return Page(client, client.get(ROOT + path, params=query))

    visit.client = client
    visit.post = lambda path, **form: Page(client, client.post(ROOT + path, data=form))
    return visit


def crawl(visit, *more):
    """Follows links, and visits each kind of address a few times."""
    pages, waiting, kinds = {}, [ROOT, *(ROOT + path for path in more)], []
    while waiting:
        address = waiting.pop(0)
        kind = re.sub("=[^&]*", "", address)
        if address in pages or kinds.count(kind) >= (12 if kind.endswith("job?key") else 2):
            continue
        kinds.append(kind)
        page = pages[address] = Page(visit.client, visit.client.get(address))
        assert page.status == 200, address
        for _, attrs in page.tags:
            if (href := attrs.get("href", "#").partition("#")[0]) and href not in pages:
                assert href.startswith(ROOT)
                waiting.append(href)
    return pages


def test_markup_shows_as_text_on_every_page(make_app):
    app = make_app(dev=True)
    scene.fill(app)
    visit = visitor(app)
    pages = crawl(visit, *(f"{path}?{urlencode({'q': scene.ODD})}" for path in ("jobs", "crons", "rules")))
    paths = {urlsplit(address).path.removeprefix(ROOT) for address in pages}
    assert paths >= {"", "periods", "inbox", "jobs", "job", "crons", "rules", "rule", "workers"}
    assert paths >= {"jobs/ask", "periods/replay", "rule/delete"}
    pages["missing"] = visit("job", key=f"no:{scene.MARKUP[2:]}")
    pages["notice"] = visit("job", key=f"{scene.JOB}:{scene.ODD}").press("Dismiss")
    for address, page in pages.items():
        if "/static/" not in address:
            assert "<img src=x" not in page.html, address
            assert "<img src=x class=planted>" in page.text, address
            assert not [attrs for _, attrs in page.tags if "style" in attrs or attrs.get("class") == "planted"]
            assert "private" not in page.html or "payload=1" in address, address
    record = pages["notice"].text
    assert f"Dismissed {scene.JOB}:{scene.ODD}." in record
    assert f"error {scene.MARKUP}" in record and f"by operator {scene.MARKUP}" in record
    assert "Recorded runs" in record
    assert "private \\" + scene.MARKUP in pages["notice"].press("Show payload").text


def test_read_only_pages_offer_no_change_and_need_no_code(app, make_app):
    scene.fill(app)
    visit = visitor(make_app(), read_only=True)
    for address, page in crawl(visit).items():
        assert not page.buttons, address
        assert not re.search("jobs/ask|/replay|/delete", address)
    assert visit.post("pause").status == 403


def test_every_page_of_an_empty_database_says_what_belongs_there(app):
    visit = visitor(app)
    for path in ("", "periods", "inbox", "jobs", "crons", "rules", "workers"):
        assert ("div", {"class": "empty", "data-key": "empty"}) in visit(path).tags


def test_a_bulk_action_asks_first_and_changes_no_more_than_it_said(app, shop, virtual):
    shop.digest.enqueue_many(["refuses"] * 60)
    shop.digest.enqueue("doubtful")
    wait(app)
    inbox = visitor(app)("inbox")
    del inbox.links[: [text for text, _ in inbox.links].index("Retry all")]  # those of the jobs in doubt come first
    question = inbox.press("Dismiss all")
    assert "Dismiss 60 jobs?" in question.text and app.jobs.counts()["failed"] == 60
    virtual.advance("1m")
    later = shop.digest.enqueue("refuses")
    wait(app)
    assert "Dismissed 60 jobs. Left 1 alone" in question.press("Dismiss 60 jobs").text
    assert [job.key for job in app.jobs.list(state="failed")] == [later.key]
    assert app.jobs.counts()["unknown"] == 1


def test_an_empty_selection_never_means_everything(app, shop):
    shop.digest.enqueue("ann")
    page = visitor(app).post("jobs/repair", action="cancel", q=" ")
    assert "select some jobs first" in page.text and app.jobs.counts()["queued"] == 1


@pytest.mark.parametrize(
    ("button", "state"), [("It happened: mark it done", "done"), ("It did not happen: run it again", "queued")]
)
def test_a_job_in_doubt_offers_both_resolutions(app, shop, button, state):
    key = shop.digest.enqueue("doubtful").key
    wait(app)
    page = visitor(app)("job", key=key)
    assert "This may have happened" in page.text and "Retry" not in dict(page.buttons)
    other_tab = visitor(app)("job", key=key)
    assert "Resolve by olga" in page.press(button).text
    assert app.jobs.get(key).state == state
    assert page.press(button).text.count("Resolve by olga") == 1
    assert "cannot resolve" in other_tab.press(button).text


def test_a_period_and_a_subject_are_replayed(app, shop):
    run_until(app, MONDAY)
    shop.customers += ["cy", "di"]
    visit = visitor(app)
    assert "Queued 1 job" in visit("periods", job="digest", subject=" cy ").press("Replay").text
    assert "Queued 1 job" in visit("periods").press("Replay").press("Queue 1 job").text
    wait(app)
    assert sorted(customer for customer, _ in shop.sent) == ["ann", "bob", "cy", "di"]
    assert "4 of 4 · complete" in visit("periods").text
    assert "Throughput5 done" in visit(span="24h").text  # with the job that listed the subjects


@pytest.mark.parametrize("buttons", [("Replay", "Mark the period as listed"), ("Dismiss", "Dismiss 1 job")])
def test_a_missed_period_whose_subjects_were_each_replayed_is_closed(app, shop, virtual, buttons):
    wait(app)
    virtual.set("2026-10-27T00:00Z")
    wait(app)
    visit = visitor(app)
    for customer in shop.customers:
        visit("periods", job="digest", subject=customer).press("Replay")
    wait(app)
    assert [problem.kind for problem in app.status().problems] == ["missed_period"]
    periods = visit("periods")
    periods.links.reverse()  # the missed period is the older
    periods.press(buttons[0]).press(buttons[1])
    wait(app)
    assert app.status().healthy and len(shop.sent) == len(set(shop.sent)) == 4


def test_failed_subjects_are_replayed_without_the_code(app, shop, make_app):
    shop.customers.append("refuses")
    run_until(app, MONDAY)
    visitor(make_app())("periods").press("Replay failed").press("Replay 1 job")
    assert app.jobs.get("digest:refuses:2026-W43").state == "queued"


def test_a_key_is_found_with_or_without_its_name(app, shop):
    for key in ("order-12", "order-2", "digestive"):
        shop.digest.enqueue("ann", key=key)
    visit = visitor(app)
    for text, count in {"order-1": 1, " digest:order ": 2, "digest": 3, "digesti": 1, "%": 0}.items():
        assert sum(attrs.get("name") == "key" for _, attrs in visit("jobs", q=text).tags) == count, text


def test_run_now_opens_the_record_or_says_why_not(app, make_app):
    ran = []
    app.cron("@daily", lambda: ran.append(1), name="purge")
    assert "no live worker has purge" in visitor(app)("crons").press("Run now").text
    app.start()
    assert "Run now by olga" in visitor(make_app())("crons").press("Run now").text
    until(lambda: ran == [1])


def test_a_rule_is_paused_resumed_run_and_deleted(app, shop):
    rule = app.rules.create(shop.digest, "ann", "0 9 * * *")
    page = visitor(app)("rules").press("Pause")
    assert app.rules.get(rule).paused
    page = page.press("Resume")
    assert not app.rules.get(rule).paused and "Run now by olga" in page.press("Run now").text
    question = page.press("Delete")
    assert app.rules.get(rule)
    assert "No rules" in question.press("Delete the rule").text


def test_pauses_show_on_every_page_until_resumed(app, shop):
    visit = visitor(app)
    page = visit.post("pause", name="digest", activity="working")
    assert [(p.name, p.activity, p.by) for p in app.status().pauses] == [("digest", "working", "olga")]
    assert "Paused: digest" in visit("rules").text
    page.press("Resume")
    assert app.status().pauses == []


def test_long_lists_are_paged(app):
    for number in range(60):
        app.cron("@daily", lambda: None, name=f"cron-{number:02}")
        app.job(name=f"job-{number:02}")(takes_text).enqueue("")
    visit = visitor(app)
    for path, kind in [("", "job"), ("jobs", "job"), ("crons", "cron")]:
        first = visit(path)
        rows = [[a["data-key"] for t, a in p.tags if t == "tr" and a] for p in (first, first.press("Next"))]
        assert [len(part) for part in rows] == [50, 10]
        assert {key[: len(kind) + 3] for part in rows for key in part} == {f"{kind}-{n:02}" for n in range(60)}


def takes_text(text: str) -> None: ...


def test_an_action_never_leads_off_the_dashboard(app):
    response = visitor(app).client.post(ROOT + "resume", data={"back": "//elsewhere.invalid"}, follow_redirects=False)
    assert response.headers["location"].startswith(ROOT)


APP = """
    from onceper import App
    app = App("jobs.db")
    app.cron("@daily", lambda: None, name="purge")
"""


def served(project, *arguments, **env):
    project.write(APP)
    process = project.python("-m", "onceper", *arguments, "--port", "0", **env)
    until(lambda: "Dashboard: " in process.output() or process.poll() is not None, 90)
    found = re.search(r"Dashboard: (http://127\.0\.0\.1:\d+/)(?:\?token=(\S+))?", process.output())
    assert found, process.output()
    return process, *found.groups()


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("--app jobs:app web", "purge"),
        ("--app jobs:app run --web --log-level debug", "purge"),
        ("demo --web --customers 10", "customers_at_home"),
    ],
)
def test_the_commands_print_a_link_that_logs_in(project, arguments, shown):
    process, address, token = served(project, *arguments.split())
    with httpx.Client(base_url=address, follow_redirects=True, trust_env=False, timeout=30) as client:
        assert client.get("crons").status_code == 401
        assert shown in client.get("crons", params={"token": token}).text
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
    assert process.output().count(token) == 1


def test_a_lasting_token_is_not_printed(project):
    assert project.command("--database", "jobs.db", "migrate").returncode == 0
    process, address, _ = served(project, "--app", "jobs:app", "web", "--read-only", ONCEPER_WEB_TOKEN="sesame")
    with httpx.Client(base_url=address, headers={"Authorization": "Bearer sesame"}, trust_env=False) as client:
        assert (client.get("").status_code, client.post("pause").status_code) == (200, 403)
    assert "sesame" not in process.output()


def test_a_taken_port_stops_the_worker_before_it_starts(project):
    project.write(APP)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = project.command("--app", "jobs:app", "run", "--web", "--port", str(taken.getsockname()[1]))
    assert result.returncode == 2 and "try another --port" in result.stderr
    assert not (project.folder / "jobs.db").exists()


def test_a_retry_by_filter_leaves_a_crons_old_ticks_alone(app):
    app.cron("@hourly", lambda: 1 / 0, name="purge")
    run_until(app, "2026-10-18T14:00+02:00")
    page = visitor(app)("jobs/ask", action="retry", state="failed")
    assert "2 of the 2 will be left alone: it is a cron's old tick" in page.text and not page.buttons
