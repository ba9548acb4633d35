"""An `Email`, from the handler to a real SMTP server."""

import logging
import sys
import threading
from collections import Counter
from datetime import timedelta

import pytest

from onceper import App, BuildError, Email, Run
from onceper.testing import Mailbox, Reply, run_until, sandbox, wait
from tests.servers import free_port
from tests.smtp import BREAK, LARGE, MailServer, letter
from tests.support import until

ANN = "ann@example.com"
THREE = "ann@example.com, bob@example.com, cyd@example.com"
TOMORROW = "2026-10-19T12:00Z"
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def server():
    with MailServer() as server:
        yield server


def digest(app, url, message=None, *, tls=None, **options):
    @app.delivery(**{"allow_private": True} | options)
    def digest(number: int) -> Email:
        return Email(message or letter(), server=url, tls=tls)

    digest.enqueue(1, key="1")
    return digest


def ending(app):
    run_until(app, TOMORROW)
    record = app.jobs.get("digest:1")
    return record.state, [attempt.outcome for attempt in record.attempts]


def test_a_message_arrives_with_an_id_from_its_key_and_without_its_bcc(app, server):
    message = letter(Cc="Bob <bob@example.com>, ann@example.com", Bcc="eve@example.com", body=".\n..\nend")
    digest(app, server.url, message)
    assert ending(app) == ("done", ["ok"])
    [envelope], [got] = server.accepted, server.messages
    assert (envelope.mail_from, envelope.rcpt_tos) == ("shop@example.com", [ANN, "bob@example.com", "eve@example.com"])
    assert b"eve@" not in envelope.content
    assert got["Message-ID"] == f"<{app.jobs.get('digest:1').idempotency_uuid}@example.com>"
    assert "digest" not in f"{envelope.content} {envelope.mail_options}".lower()
    assert got["Date"].datetime.date().isoformat() == "2026-10-18"
    assert got.get_content().splitlines() == [".", "..", "end"]
    assert ("Bcc" in message, "Message-ID" in message) == (True, False)
    assert app.jobs.get("digest:1").origin == server.url


@pytest.mark.parametrize(
    ("step", "fault", "state", "outcomes", "copies"),
    [
        ("mail", 421, "done", ["smtp_421", "ok"], 1),
        ("rcpt", BREAK, "done", ["disconnect", "ok"], 1),
        ("rcpt", threading.Event(), "done", ["timeout", "ok"], 1),
        ("rcpt", 451, "done", ["smtp_451", "ok"], 1),
        ("rcpt", 550, "failed", ["smtp_550"], 0),
        ("data", BREAK, "done", ["disconnect", "ok"], 1),
        ("data", threading.Event(), "done", ["timeout", "ok"], 1),
        ("data", 421, "done", ["smtp_421", "ok"], 1),
        ("body", BREAK, "done", ["disconnect", "ok"], 1),
        ("body", threading.Event(), "done", ["timeout", "ok"], 1),
        ("dot", 421, "done", ["smtp_421", "ok"], 1),
        ("dot", 451, "done", ["smtp_451", "ok"], 1),
        ("dot", 550, "failed", ["smtp_550"], 0),
        ("dot", BREAK, "unknown", ["disconnect"], 1),
        ("dot", threading.Event(), "unknown", ["timeout"], 1),
    ],
    ids=lambda value: "stall" if isinstance(value, threading.Event) else str(value),
)
@on_sqlite
def test_only_what_follows_the_dot_is_in_doubt(app, server, step, fault, state, outcomes, copies):
    server.faults[step, "shop@example.com" if step == "mail" else ANN].append(fault)
    patience = "5s" if step == "body" else "1s"  # A busy machine takes most of a second over the large message.
    options = {"timeout": patience} if isinstance(fault, threading.Event) else {}
    digest(app, server.url, letter(body=LARGE if step == "body" else "Hello"), **options)
    assert ending(app) == (state, outcomes)
    assert server.copies(ANN) == copies
    assert app.jobs.get("digest:1").doubted == (state == "unknown")


@pytest.mark.parametrize(("fault", "outcome"), [(BREAK, "disconnect"), (451, "smtp_451")])
@on_sqlite
def test_a_small_message_holds_its_dot_back_until_a_break_could_be_seen(app, server, monkeypatch, fault, outcome):
    for name in "PAUSE_SECONDS", "MAX_PAUSE_SECONDS":  # so that a busy machine cannot make the server too slow
        monkeypatch.setattr(f"onceper.delivery.smtp.{name}", 20)
    server.faults["body", ANN].append(fault)
    digest(app, server.url, attempts=1)
    assert ending(app) == ("failed", [outcome])
    assert not app.jobs.get("digest:1").doubted


@on_sqlite
def test_a_mailbox_knows_the_key_of_a_message_with_an_id_of_its_own(app):
    with Mailbox() as mailbox:
        digest(app, mailbox.url, letter(Message_ID="<own@example.com>"))
        assert ending(app) == ("done", ["ok"])
        assert (mailbox.effects, mailbox.messages[0]["Message-ID"]) == ({"digest:1": 1}, "<own@example.com>")


def test_a_deferred_recipient_holds_the_message_back_from_all(app, server):
    server.faults["rcpt", "bob@example.com"].extend([450, 450])
    digest(app, server.url, letter(THREE))
    assert ending(app) == ("done", ["smtp_450", "smtp_450", "ok"])
    assert [envelope.rcpt_tos for envelope in server.accepted] == [THREE.split(", ")]


def test_a_refused_recipient_is_left_out_and_recorded_without_any_secret(app, server, caplog):
    caplog.set_level(logging.DEBUG)
    server.faults["rcpt", "bob@example.com"].append(550)
    digest(app, server.url.replace("//", "//shop:hunter%402@"), letter(THREE, body="confidential"))
    assert ending(app) == ("done", ["recipient_refused"])
    assert [envelope.rcpt_tos for envelope in server.accepted] == [[ANN, "cyd@example.com"]]
    assert server.logins == [("shop", "hunter@2", False)]
    record = app.jobs.get("digest:1")
    assert record.error == record.attempts[0].error == "left out: recipient 2 of 3 (550 5.1.1)"
    for secret in "@example.com", "hunter", "confidential":
        assert secret not in f"{record} {record.history} {caplog.text}"


@on_sqlite
def test_a_wrong_password_fails_the_job(app, server):
    digest(app, server.url.replace("//", "//shop:wrong@"))
    assert ending(app) == ("failed", ["smtp_535"])
    assert app.jobs.get("digest:1").error == "the server answered 535 5.7.8 to the login"


@on_sqlite
def test_a_private_server_is_refused_unless_it_is_allowed(app, server):
    digest(app, server.url, allow_private=False)
    assert ending(app) == ("failed", ["blocked"])
    assert not server.reached


@on_sqlite
def test_a_server_that_is_down_rests_and_nothing_is_in_doubt(app):
    job = digest(app, f"smtp://127.0.0.1:{free_port()}")
    job.enqueue_many(range(30))
    with app:
        wait(app)
    records = app.jobs.list()
    assert Counter(record.set_aside for record in records)["resting"] >= 15
    assert {record.error for record in records} == {None, "no connection was made: Connection refused"}
    assert not any(record.doubted for record in records)


@pytest.mark.parametrize(("options", "allowed"), [({}, 600), ({"timeout": "30s"}, 30)])
@on_sqlite
def test_the_mark_follows_the_recipients_and_allows_ten_minutes(app, server, virtual, options, allowed):
    holds = {step: threading.Event() for step in ("rcpt", "dot")}
    for step, hold in holds.items():
        server.faults[step, ANN].append(hold)
    digest(app, server.url, **options)

    def marked():
        return app.registry.runtime.store.jobs.get(["digest:1"])["digest:1"].sending

    with app:
        until(lambda: ("rcpt", ANN) in server.reached)
        assert not marked()
        holds["rcpt"].set()
        until(lambda: server.accepted)
        assert marked()
        assert app.jobs.get("digest:1").deadline - virtual.now() == timedelta(seconds=allowed)
        virtual.advance("5m")
        holds["dot"].set()
        assert ending(app) == ("done", ["ok"])


@on_sqlite
def test_a_lookup_is_asked_only_once_the_ten_minutes_are_over(app, virtual):
    with Mailbox(Reply(disconnect=True)) as mailbox:
        started = virtual.now()

        @digest(app, mailbox.url).lookup
        def arrived(run: Run) -> bool:
            return mailbox.happened(run.idempotency_key)

        assert ending(app) == ("done", ["disconnect"])
        assert app.jobs.get("digest:1").finished_at - started == timedelta(minutes=10, seconds=30)
        assert mailbox.effects == {"digest:1": 1}


@pytest.mark.parametrize(("step", "state"), [("rcpt", "queued"), ("body", "queued"), ("dot", "unknown")])
@on_sqlite
def test_a_stop_leaves_doubt_only_after_the_dot(app, server, step, state):
    server.faults[step, ANN].append(threading.Event())
    digest(app, server.url, letter(body=LARGE))
    app.start()
    until(lambda: (step, ANN) in server.reached)
    app.stop(0.05)
    assert until(lambda: (record := app.jobs.get("digest:1")).state != "running" and record).state == state


def test_connections_are_reused_and_one_that_is_spent_costs_no_attempt(app, server):
    server.faults["mail", "shop@example.com"].extend([None] * 5 + [421] + [None] * 5 + [BREAK])
    digest(app, server.url, concurrency=1).enqueue_many(range(29))
    with app:
        wait(app)
    assert {(record.state, record.attempt) for record in app.jobs.list()} == {("done", 1)}
    assert len({message["Message-ID"] for message in server.messages}) == len(server.accepted) == 30
    assert len(server.sessions) == 3


@on_sqlite
def test_a_connection_is_never_reused_under_another_login(app, server):
    @app.delivery(allow_private=True, concurrency=1)
    def notice(user: str) -> Email:
        return Email(letter(), server=server.url.replace("//", f"//{user}:secret@"))

    notice.enqueue_many(["ann", "bob"])
    with app:
        wait(app)
    assert sorted(user for user, *_ in server.logins) == ["ann", "bob"]


@pytest.mark.parametrize("offered", [True, False])
@on_sqlite
def test_a_local_part_that_is_not_ascii_needs_smtputf8(app, offered):
    with MailServer(enable_SMTPUTF8=offered) as server:
        digest(app, server.url, letter("zoë@example.com"))
        assert ending(app) == (("done", ["ok"]) if offered else ("failed", ["no_smtputf8"]))
        assert server.copies("zoë@example.com") == offered


@on_sqlite
def test_a_message_that_can_never_be_sent_fails_at_once(app, server):
    digest(app, server.url, letter("nobody"))
    assert ending(app) == ("failed", ["bad_message"])
    assert not server.reached


def test_the_missing_extra_is_named_at_the_build(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiosmtplib", None)
    monkeypatch.delitem(sys.modules, "onceper.delivery.smtp", raising=False)
    app = App(":memory:")
    digest(app, "smtp://127.0.0.1")
    with pytest.raises(BuildError, match=r"install onceper\[email\]"):
        app.build()


def test_a_mailbox_answers_as_it_is_told_and_keeps_what_it_accepts():
    app, key = App(), "zoë.b@example.com:" + "x" * 200
    with Mailbox(451, refuses={"bob@example.com": 550}) as mailbox, sandbox(app, at="2026-10-18T12:00Z"):

        @app.delivery
        def digest(_: None) -> Email:
            message = letter("zoë@example.com, bob@example.com", ".Grüße", Bcc="eve@example.com", Subject="Été")
            return Email(message, server=mailbox.url.replace("//", "//any:login@"))

        digest.enqueue(None, key="a.b")
        long = digest.enqueue(None, key=key, delay="1h")
        run_until(app, TOMORROW)
        first, _ = mailbox.messages
        assert (first.key, first["Subject"], first.text) == ("digest:a.b", "Été", ".Grüße\n")
        assert (first.sender, first.recipients) == ("shop@example.com", ["zoë@example.com", "eve@example.com"])
        assert first["To"] == "zoë@example.com, bob@example.com"
        assert (len(mailbox.requests), mailbox.effects["digest:a.b"]) == (3, 1)
        assert mailbox.happened(app.jobs.get(long.key).idempotency_key)
        assert not mailbox.happened("digest:other")
