"""Each question, notice and verdict says what will happen, or did. Each search finds what it names."""

import pytest

from onceper import Permanent
from onceper.ops import inbox, selection
from onceper.testing import run_until, wait
from tests.web.conftest import refusal
from tests.web.test_pages import MONDAY, visitor

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def keys_on(page):
    return sorted(attrs["value"] for _, attrs in page.tags if attrs.get("name") == "key")


def test_a_pause_and_a_resume_name_what_changed_and_what_is_still_paused(app, shop):
    post = visitor(app).post
    steps = [
        ("pause", {"activity": "scheduling"}, "Paused the scheduling of everything."),
        ("pause", {}, "Paused everything."),
        ("pause", {}, "Nothing changed: everything was paused already."),
        (
            "resume",
            {"activity": "scheduling"},
            "Resumed the scheduling of everything. Still paused: the working of everything.",
        ),
        ("resume", {"name": "digest"}, "Nothing changed. Still paused: the working of everything."),
        ("pause", {"name": "digest", "subject": "ann"}, "Paused the subject ann under digest."),
        ("resume", {}, "Resumed the working of everything. Still paused: the subject ann under digest."),
    ]
    for path, form, words in steps:
        assert post(path, **form).text.endswith(f"{words}✕")
    assert "Healthy so far, but something is paused" in visitor(app)().text


def test_what_a_pause_held_says_so(app, shop, virtual):
    app.cron("@hourly", lambda: None, name="purge")
    rule = app.rules.create(shop.digest, "ann", "@hourly", key="hourly", catch_up="none")
    wait(app)
    app.pause(working=True)
    assert app.rules.get(rule).held and "held by a pause" in visitor(app)("rules").text
    assert {cron.name: cron.paused for cron in app.ops.all_crons()} == {"purge": True, "customers": False}
    virtual.advance("90m")
    app.resume()
    wait(app)
    virtual.advance("1h")
    wait(app)
    for name in ("purge", "digest"):
        why = [job.error for job in app.jobs.list(name=name, error_class="missed")]
        assert why == ["no replica was scheduling at the time", "it was paused at the time"]


@on_sqlite
def test_a_replay_queues_no_more_than_its_question_said(app, shop, client):
    run_until(app, MONDAY)
    shop.customers.append("cy")
    question = visitor(app)("periods").press("Replay")
    asked = {"job": "digest", "period": "2026-W43"}
    seen = client.post("/api/replay", json=asked | {"preview": True}).json()["seen"]
    shop.customers += [f"new-{number}" for number in range(30)]
    assert "nothing was queued: it would now be 31 jobs, not 1" in question.press("Queue 1 job").text
    assert refusal(client.post("/api/replay", json=asked | {"seen": seen}))[0] == 409
    assert app.jobs.counts("digest") == {"done": 2}


@on_sqlite
def test_a_replay_says_why_it_queued_nothing_and_what_its_listing_raised(app, shop):
    run_until(app, MONDAY)
    page = visitor(app).post("periods/replay", job="digest", period="2026-W43", subject="ann")
    assert "Queued 0 jobs: 0 new, 0 that had failed. Left 1 alone: already done." in page.text
    shop.customers = None
    page = visitor(app)("periods").press("Replay")
    assert page.status == 200 and "Listing the subjects of 2026-W43 failed: TypeError" in page.text


@on_sqlite
def test_a_question_counts_only_the_jobs_that_its_action_applies_to(app, shop, monkeypatch):
    shop.digest.enqueue_many(["doubtful", "refuses", "refuses"])
    wait(app)
    ticked = visitor(app).post("jobs/ask", action="not_happened", key=[job.key for job in app.jobs.list()])
    assert "Run 1 job again?" in ticked.text and "2 of the 3 will be left alone: it is failed" in ticked.text
    assert "Queued 1 job again. Left 2 alone" in ticked.press("Run 1 job again").text
    monkeypatch.setattr(selection, "MOST_CHECKED", 1)
    assert "Retry up to 2 jobs?" in visitor(app)("inbox").press("Retry all").text


def test_a_search_finds_escaped_subjects_rules_and_a_months_weeks(app, shop):
    shop.customers.append("acme:eu")
    rule = app.rules.create(shop.digest, "ann", "0 9 * * *", key="daily")
    run_until(app, MONDAY)
    visit, acme, of_rule = visitor(app), "digest:acme%3Aeu:2026-W43", f"digest:rule:{rule.id}:2026-10-19T07:00:00Z"
    for filters in [
        {"q": "acme:eu"},
        {"q": "digest:acme:eu:2026"},
        {"q": "acme", "period": "2026-10 ", "name": "digest "},
        {"q": "acme:", "subject": "acme:eu", "period": "2026"},
    ]:
        assert keys_on(visit("jobs", **filters)) == [acme], filters
    assert keys_on(visit("jobs", period="2026-11")) == []
    assert keys_on(visit("jobs", q=rule.id)) == [of_rule]
    assert "daily" in visit("rules", q=f"{rule.id} ").text
    mistaken = visit("jobs", period="November")
    assert mistaken.status == 200 and "'November' is not a period" in mistaken.text

    for text, title in {
        "acme:eu": "acme:eu",
        "digest:acme:eu:2026-W43": acme,
        rule.id: "daily",
        "2026-10": "Periods",
    }.items():
        assert visit("find", q=text).text.startswith(f"{title} · onceper")
    assert "Replay" in dict(visit("find", q="nobody").press("Open it as a subject").buttons)
    app.rules.delete(rule)
    assert f"{rule.id} deleted" in visit("job", key=of_rule).text


def test_each_line_of_the_inbox_acts_on_just_the_jobs_that_it_counts(app, monkeypatch):
    @app.job(subject=lambda customer: customer)
    def charge(customer: str) -> None:
        raise Permanent("declined")

    monkeypatch.setattr(inbox, "MOST_NAMED", 2)
    charge.enqueue_many(["acme"] * 4 + ["ann", "bob", "bob"])
    wait(app)
    page = visitor(app)("inbox")
    questions = [page.client.get(href).text for text, href in page.links if text == "Dismiss all"]
    assert "acme" in page.text and "All others" in page.text
    assert ["Dismiss 4 jobs?" in questions[0], "Dismiss 3 jobs?" in questions[1]] == [True, True]
    page.links.reverse()
    page.press("Dismiss all").press("Dismiss 3 jobs")
    assert [job.subject for job in app.jobs.list(state="failed")] == ["acme"] * 4


def test_a_subject_has_a_row_for_every_period_whether_done_missed_or_pruned(app, virtual, client):
    digest = app.job(lambda customer: None, name="digest", keep="30d")
    app.fan_out(digest, "0 8 * * *", period="day", name="all")(lambda period: ["a/b"])
    run_until(app, "2026-10-20T12:00Z")
    virtual.advance("70d")  # more than the 50 missed periods that get a record
    wait(app)
    app.ops.prune(confirm_keep=False)
    found = client.get("/api/subjects/a%2Fb", params={"limit": 200}).json()
    assert found["outcomes"] == {"done": 1, "missed": 69, "pruned": 2}
    assert [(one["period"], one["replayable"]) for one in found["periods"][-3:]] == [
        ("2026-10-21", True),
        ("2026-10-20", False),
        ("2026-10-19", False),
    ]
    page = visitor(app)("periods", subject="a/b").press("Next")
    assert "The period's jobs have been pruned" in page.text
    assert "Replayed 2026-11-09 of digest for a/b. Queued 1 job" in page.press("Replay").text


def test_the_last_run_is_found_behind_the_ticks_that_were_missed(app, virtual):
    app.cron("@hourly", lambda: 1 / 0, name="purge")
    run_until(app, "2026-10-18T13:00+02:00")
    virtual.advance("13h30m")
    wait(app)
    [cron] = app.ops.all_crons()
    assert (cron.last_outcome, cron.last_key) == ("failed", "purge:2026-10-18T11:00:00Z")
    assert "its last run failed" in [problem.message for problem in app.status().problems]
    virtual.advance("30m20s")
    wait(app)
    [cron] = app.ops.all_crons()
    assert (cron.last_started_at - cron.last_run_at).total_seconds() == 20


def test_the_charts_count_every_end_once_whoever_records_it(app, shop):
    shop.digest.enqueue_many(["ann", "bob", "refuses", "doubtful"])
    wait(app)
    app.jobs.resolve(name="digest", happened=True)
    app.jobs.dismiss(name="digest")
    for _ in range(2):
        text = visitor(app)().text
        assert "Throughput3 done" in text and "Failures2 failed or in doubt" in text
        app.registry.runtime.store.database.fold_totals()
