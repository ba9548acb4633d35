"""What an `Email` makes of its message and its server's URL, before anything is sent."""

import email
import email.policy
from datetime import UTC, datetime
from email.headerregistry import Address
from email.mime.text import MIMEText

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceper import Email, InvalidInput
from tests.smtp import letter

SERVER = "smtp://mail.example.com"
WORDS = st.lists(st.text('aZ9é日😀,."<>@=?_\\', min_size=1, max_size=30), min_size=1, max_size=12).map(" ".join)


def on_the_wire(message):
    return Email(message, server=SERVER).as_bytes("digest:1", datetime(2026, 10, 19, tzinfo=UTC))


def read_back(message):
    data = on_the_wire(message)
    assert data.isascii()
    assert max(map(len, data.split(b"\r\n"))) <= 998
    return email.message_from_bytes(data, policy=email.policy.default)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(subject=WORDS, name=WORDS.map(lambda words: words[:40].replace("?", "!").strip()), body=WORDS)
def test_subjects_names_and_bodies_arrive_intact(subject, name, body):
    message = letter(Address(name, "ann", "example.com"), body, Subject=subject)
    got = read_back(message)
    assert got["Subject"] == message["Subject"]
    assert got["To"].addresses == message["To"].addresses
    assert got.get_content().splitlines() == [body]


def test_alternatives_and_attachments_arrive_intact():
    message = letter(body="Grüße")
    message.add_alternative("<p>Grüße</p>", subtype="html")
    message.add_attachment(bytes(range(256)), "application", "pdf", filename="été.pdf")
    got = read_back(message)
    [attachment] = got.iter_attachments()
    assert [got.get_body([kind]).get_content().strip() for kind in ("plain", "html")] == ["Grüße", "<p>Grüße</p>"]
    assert (attachment.get_filename(), attachment.get_content()) == ("été.pdf", bytes(range(256)))


def test_a_given_id_and_a_long_link_are_sent_as_they_are():
    link, own_id = f"<https://example.com/leave?token={'t' * 120}>", f"<{'i' * 90}@example.com>"
    data = on_the_wire(letter(List_Unsubscribe=link, Message_ID=own_id)).decode()
    assert f"List-Unsubscribe: {link}\r\n" in data
    assert [line for line in data.splitlines() if line.startswith("Message-ID")] == [f"Message-ID: {own_id}"]


def test_a_domain_goes_in_ascii_and_a_group_is_kept():
    assert Email(letter("ann@bücher.example"), server=SERVER).recipients == ("ann@xn--bcher-kva.example",)
    assert read_back(letter("undisclosed-recipients:;", Bcc="eve@example.com"))["To"] == "undisclosed-recipients:;"


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"Subject": "hunter2\n"}, "line break"),
        ({"Subject": "=?utf-8?q?hunter2=0ABcc:_eve@example.com?="}, "line break"),
        ({"X_Note": "hunter2\0"}, "line break"),
        ({"To": "hunter2"}, "malformed address"),
        ({"To": "hunter2@example.com eve@example.com"}, "malformed address"),
        ({"To": "Doe, hunter2 <ann@example.com>"}, "must be quoted"),
        ({"To": ""}, "no address in To"),
        ({"From": ""}, "no From"),
    ],
)
def test_a_bad_header_is_refused_without_being_quoted(headers, reason):
    with pytest.raises(ValueError, match=f"{reason}|linefeed") as refusal:
        Email(letter(**headers), server=SERVER)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        ("smtp://Mail.example.com", "smtp://mail.example.com:25"),
        ("smtp://ann@example.com:hunter2@mail.example.com/", "smtp://mail.example.com:587"),
        ("smtps://ann:hunter2@[2001:db8::1]", "smtps://[2001:db8::1]:465"),
    ],
)
def test_a_server_has_its_usual_port_and_shows_no_secret(url, origin):
    made = Email(letter(), server=url)
    assert made.server.origin == origin
    assert "hunter2" not in f"{made} {made.server}"


@pytest.mark.parametrize(
    "url",
    ["hunter2.example.com", "https://hunter2.example.com", "smtp://ann:hunter2/x@example.com", "smtp://:hunter2@a.b"],
)
def test_a_bad_server_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidInput, match="the server's URL") as refusal:
        Email(letter(), server=url)
    assert "hunter2" not in str(refusal.value)


def test_other_kinds_of_argument_are_refused():
    with pytest.raises(TypeError, match="EmailMessage"):
        Email(MIMEText("Hello"), server=SERVER)
    with pytest.raises(TypeError, match="SSLContext"):
        Email(letter(), server=SERVER, tls=True)


def test_an_attached_message_loses_its_bcc_and_the_callers_keeps_it():
    outer, attached = letter(Bcc="eve@example.com"), letter(Bcc="mallory@example.com")
    outer.add_attachment(attached)
    assert b"Bcc:" not in on_the_wire(outer)
    assert (outer["Bcc"], attached["Bcc"]) == ("eve@example.com", "mallory@example.com")
