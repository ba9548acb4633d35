"""What a dry run shows of a request. Each planted secret holds the word SECRET, or is the number 4711."""

import json

import pytest

from onceper import App, Call, Email, Request
from tests.smtp import letter


def digest_of(app, request):
    app.fan_out(app.delivery(lambda to: request, name="digest"), "0 8 * * MON", period="week", name="all")(
        lambda period: ["ann"]
    )
    return app


def shown(url="https://example.com/", **request):
    app = digest_of(App(zone="UTC"), Request(url, **request))
    [rendered] = app.dry_run("digest", "2026-W43", show=1).requests
    return rendered


def test_a_json_body_keeps_its_shape_and_none_of_its_values():
    body = {
        "to": "ann",
        "week": "2026-W42",
        "access_key": "SECRET",
        "pin": 4711,
        "items": [{"jwt": "a.SECRET.c", "note": None}, ["SECRET", True]],
        "inner": json.dumps({"pwd": "SECRET"}),
    }
    assert json.loads(shown(json=body).body) == {
        "to": "ann",
        "week": "2026-W42",
        "access_key": "***",
        "pin": "***",
        "items": [{"jwt": "***", "note": None}, ["***", "***"]],
        "inner": "***",
    }


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("https://shop.test/orders/12", "https://shop.test/orders/12"),
        ("https://shop.test:8443/stop?who=ann&t=SECRET=#SECRET", "https://shop.test:8443/stop?who=ann&t=***"),
        ("https://shop.test/?SECRET==", "https://shop.test/?***"),
        ("https://shop.test/?next=https://other.test/SECRET", "https://shop.test/?next=***"),
        ("https://shop.test/a;jsessionid=SECRET", "https://shop.test/a***"),
        ("https://shop.test/a#SECRET", "https://shop.test/a***"),
        ("https://SECRET@shop.test/@ann", "https://shop.test/@ann"),
        ("postgresql://SECRET:SE/CRET@db.test/shop", "postgresql://db.test/shop"),
        ("Use SECRET at https://shop.test/login today", "*** https://shop.test/login ***"),
    ],
)
def test_a_link_keeps_its_host_and_path(text, masked):
    assert json.loads(shown(json=[text]).body) == [masked]


@pytest.mark.parametrize(
    ("kind", "body", "masked"),
    [
        ("application/x-www-form-urlencoded", "pwd=SECRET", "pwd=***"),
        (None, "to=ann&pwd=SECRET&back=https%3A%2F%2Fshop.test%2Fa", "to=ann&pwd=***&back=https://shop.test/a"),
        (None, "SECRET==", "***"),
        (None, "Your code:\n\nSECRET\nhttps://shop.test/a", "***\n\n***\nhttps://shop.test/a"),
        ("text/xml", '<login key="SECRET"><pwd>SECRET</pwd><br/></login>', "<login ***><pwd>***</pwd><br/></login>"),
        (
            "text/html",
            '<a href="https://shop.test/a?t=SECRET">SECRET</a>',
            "<a *** https://shop.test/a?t=*** ***>***</a>",
        ),
        (None, b"\xff\x00SECRET", "***"),
    ],
)
def test_other_bodies_are_masked_too(kind, body, masked):
    assert shown(body=body, headers={"Content-Type": kind} if kind else {}).body == masked


def test_a_token_with_padding_in_the_url_is_not_taken_for_a_name():
    assert (
        shown("https://example.com/SECRET==/ann?sig=SECRET=&SECRET=").url == "https://example.com/***/ann?sig=***&***"
    )


def test_reveal_shows_the_request_as_it_is():
    request = Request("https://example.com/SECRET?t=SECRET", json={"pwd": "SECRET"}, headers={"X-Key": "SECRET"})
    [rendered] = digest_of(App(zone="UTC"), request).dry_run("digest", "2026-W43", show=1, reveal=True).requests
    assert (rendered.url, rendered.headers, rendered.body) == (request.url, request.headers, request.body.decode())


def test_an_email_is_shown_masked_and_never_with_its_servers_login():
    message = letter("SECRET@example.com", "Grüße SECRET https://example.com/leave?t=SECRET", Bcc="eve@example.com")
    message.add_attachment(b"SECRET", "application", "pdf", filename="SECRET.pdf")
    app = digest_of(App(zone="UTC"), Email(message, server="smtps://shop:hunter2@mail.example.com"))
    [masked], [revealed] = (app.dry_run("digest", "2026-W43", show=1, reveal=on).requests for on in (False, True))
    assert (masked.method, masked.url) == ("EMAIL", "smtps://mail.example.com:465")
    assert (masked.body, masked.attachments) == ("*** https://example.com/leave?t=***", ["application/pdf"])
    assert "SECRET" not in repr(masked)
    assert (revealed.recipients, revealed.body[:5]) == (["SECRET@example.com", "eve@example.com"], "Grüße")
    assert "hunter2" not in repr(revealed)


def test_a_call_is_shown_and_not_made():
    calls = []

    def charge(*args, **kwargs):
        calls.append(args)

    app = digest_of(App(zone="UTC"), Call(charge, "ann", 4711, App, token="SECRET", key="digest:ann:2026-W43"))
    [rendered] = app.dry_run("digest", "2026-W43", show=1).requests
    assert (rendered.method, rendered.url, calls) == ("CALL", "charge", [])
    assert json.loads(rendered.body) == {
        "args": ["ann", "***", "***"],
        "kwargs": {"token": "***", "key": "digest:ann:2026-W43"},
    }


def test_the_command_writes_each_email_to_a_file_of_its_own(project):
    project.write("""
        from email.message import EmailMessage
        from onceper import App, Email

        app = App(zone="UTC")

        @app.delivery
        def digest(customer: str) -> Email:
            message = EmailMessage()
            message["From"], message["To"], message["Subject"] = "shop@example.com", "ann@example.com", customer
            return Email(message, server="smtp://127.0.0.1:9")

        app.fan_out(digest, "0 8 * * MON", period="week", name="all")(lambda period: ["../ann", "Bob", "bob"])
    """)
    done = project.command("--app", "jobs:app", "dry-run", "digest", "2026-W43", "--eml", "out")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Wrote 3 messages to out.")
    files = sorted((project.folder / "out").iterdir())
    assert [file.name for file in files] == ["0001-.._ann.eml", "0002-Bob.eml", "0003-bob.eml"]
    assert b"Message-ID: <c682d03f-59f1-4ea0-8132-d5faeaa7a610@example.com>\r\n" in files[1].read_bytes()
    assert files[0].stat().st_mode & 0o777 == 0o600
