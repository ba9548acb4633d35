import base64
import itertools
import re
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from onceper.delivery.headers import retry_after, signature_headers, signing_keys
from onceper.model.keys import wire_key

OLD, NEW, OTHER = ("whsec_" + base64.b64encode(letter * 32).decode() for letter in (b"o", b"n", b"x"))
NOW = datetime(2026, 11, 6, 8, 0, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("key", "version", "spelled"),
    [
        ("digest:customer-482:2026-W43", 1, "digest:customer-482:2026-W43"),
        ("digest:customer-482:2026-W43", 2, "digest:customer-482:2026-W43;v2"),
        ("mail:a+b@example.com", 1, "mail:a+b@example.com"),
        ("mail:Zoë B\r\n", 1, "mail:Zo%C3%AB%20B%0D%0A"),
        ("k" * 255, 1, "k" * 255),
    ],
)
def test_the_spelling_of_a_wire_key_is_fixed(key, version, spelled):
    assert wire_key(key, version) == spelled


def test_no_two_keys_or_versions_share_a_wire_key_or_a_webhook_id():
    pieces = ["", "a", " ", "%20", "%", ";v2", "%3Bv2", ".", "%2E", "é", "\ud800", "k" * 252, wire_key("k" * 300, 1)]
    pairs = {("".join(parts), version) for parts in itertools.product(pieces, repeat=3) for version in (1, 2, 22)}
    pairs.add(("k" * 300, 1))
    spelled = {wire_key(*pair) for pair in pairs}
    ids = {signature_headers([b"k"], key, b"")["webhook-id"] for key in spelled}
    assert len(pairs) == len(spelled) == len(ids)
    assert all(re.fullmatch(r"[!-~]{0,255}", key) for key in spelled)
    assert not any("." in one for one in ids)


@pytest.mark.parametrize("secret", [NEW, NEW.removeprefix("whsec_"), NEW.rstrip("="), NEW + "\n", b"n" * 32])
def test_the_reference_library_verifies_a_signature(secret):
    headers = signature_headers(signing_keys(secret), "Reports.morning:1", b'{"a":1}')
    assert Webhook(NEW).verify(b'{"a":1}', headers) == {"a": 1}
    with pytest.raises(WebhookVerificationError):
        Webhook(NEW).verify(b'{"a":2}', headers)


def test_during_a_rotation_either_secret_verifies():
    headers = signature_headers(signing_keys([NEW, OLD]), "k", b"1")
    assert Webhook(OLD).verify(b"1", headers) == Webhook(NEW).verify(b"1", headers) == 1
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER).verify(b"1", headers)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("0", 0),
        (" 120\t", 120),
        ("86401", 86400),
        pytest.param("9" * 5000, 86400, id="5000 digits"),
        ("Fri, 06 Nov 2026 08:01:30 GMT", 90),
        ("Friday, 06-Nov-26 08:01:30 GMT", 90),
        ("Fri Nov  6 08:01:30 2026", 90),
        ("Fri, 06 Nov 2026 07:00:00 GMT", 0),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 86400),
    ],
)
def test_retry_after_is_seconds_or_a_date_and_at_most_a_day(value, seconds):
    assert retry_after(value, NOW) == seconds


@pytest.mark.parametrize(
    "junk", [None, "", "soon", "-5", "1.", "nan", "²", "Fri, 32 Nov 2026 08:00:00 GMT", f"6 Nov {'9' * 30} 08:00 GMT"]
)
def test_junk_in_retry_after_is_ignored(junk):
    assert retry_after(junk, NOW) is None


def test_a_fraction_in_retry_after_is_rounded_up():
    assert retry_after("299.5", NOW) == 300
