"""Weeks of the digest in seconds: the real app and pages, on a virtual clock, with a mailbox on loopback."""

import pytest
from fastapi.testclient import TestClient

from examples.digest.customers import Customers
from examples.digest.jobs import TEAM, Settings, app
from examples.digest.web import api
from onceper import testing

ADA = {"email": "ada@example.com", "zone": "Asia/Tokyo", "day": "Monday", "at": "08:00"}


@pytest.fixture
def mailbox(tmp_path):
    with testing.Mailbox() as mailbox:
        services = {Customers: Customers(tmp_path / "customers.db"), Settings: Settings("http://site", mailbox.url)}
        with testing.sandbox(app, at="2026-10-18T12:00Z", services=services):
            yield mailbox


@pytest.fixture
def site(mailbox):
    return TestClient(api, base_url="http://site")


def jump_to(when):
    """`run_until` would stop for each minute's listing on the way. So list once now, and once then."""
    app.clock.advance("1m")
    testing.wait(app)
    app.clock.set(when)
    testing.wait(app)


def unsubscribe_link(mail):
    return mail["List-Unsubscribe"].strip("<> ")


def test_a_digest_comes_at_its_customer_s_own_time(site, mailbox):
    for _ in range(2):
        assert site.post("/", data=ADA).is_success
    jump_to("2026-10-19T07:59:59+09:00")
    assert not mailbox.messages
    jump_to("2026-10-19T08:05+09:00")
    [mail] = mailbox.messages
    assert (mail["To"], mail["Subject"]) == ("ada@example.com", "Your digest for 2026-W42")
    assert "It is Monday, 08:00 in Asia/Tokyo" in mail.text


def test_moving_to_a_later_day_gives_no_second_digest_in_that_week(site, mailbox):
    site.post("/", data=ADA)
    jump_to("2026-10-19T08:00+09:00")
    own_page = mailbox.messages[0].text.split()[-1]
    site.post(own_page, data=ADA | {"zone": "America/New_York", "day": "Wednesday"})
    jump_to("2026-10-25T12:00Z")
    assert len(mailbox.messages) == 1
    assert "Wednesday 28 October, 08:00 in America/New_York: queued" in site.get(own_page).text


def test_unsubscribing_withdraws_the_next_digest_and_the_team_gets_a_report_of_each_week(site, mailbox):
    site.post("/", data=ADA | {"day": "Friday"})
    jump_to("2026-10-25T12:00Z")
    link = unsubscribe_link(mailbox.messages[0])
    assert "You are unsubscribed" not in site.get(link).text
    for _ in range(2):
        assert "You are unsubscribed" in site.post(link, data={"List-Unsubscribe": "One-Click"}).text
    jump_to("2026-11-02T12:00Z")
    reports = [(mail["To"], mail["Subject"], mail.text.strip()) for mail in mailbox.messages[1:]]
    assert sorted(reports) == [(TEAM, "Digests of 2026-W43", "1 done"), (TEAM, "Digests of 2026-W44", "1 cancelled")]


def test_who_unsubscribes_after_the_last_listing_gets_nothing_either(site, mailbox):
    site.post("/", data=ADA)
    jump_to("2026-10-19T07:59:59+09:00")
    app.pause("subscribers")
    app.resolve(Customers).unsubscribe(1)
    jump_to("2026-10-19T08:05+09:00")
    assert app.jobs.get("digest:1:2026-W43").state == "done"
    assert not mailbox.messages


@pytest.mark.parametrize("bad", [{"zone": "<b>Mars"}, {"day": "Someday"}, {"at": "25:00"}, {"email": "a@b.c\nBcc: x"}])
def test_a_bad_form_is_refused_in_words(site, bad):
    answer = site.post("/", data=ADA | bad)
    assert answer.status_code == 422
    assert 'role="alert"' in answer.text and "<b>" not in answer.text
    assert app.resolve(Customers).is_empty()
