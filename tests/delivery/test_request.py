import json
import math
import subprocess
import sys
import traceback
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pydantic
import pytest

from onceper.delivery.request import BadAddress, Request

URL = "https://example.com/hook"
PRIVATE = "hunter2"


class Order(pydantic.BaseModel):
    total: float
    extra: Any = None


@dataclass
class Note:
    at: datetime
    order: Order


def printed(error):
    return repr(error) + "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("given", "url", "host"),
    [
        ("https://example.com/a/../b?s=x%2Fy%3d+~&l[]=|", None, "example.com"),
        ("\ufeff HTTPS://Example.COM:8443/Hook#top\r\n", "https://example.com:8443/Hook", "example.com:8443"),
        ("http://example.com/a b?q=é%2F 5%", "http://example.com/a%20b?q=%C3%A9%2F%205%25", "example.com"),
        ("http://faß.example/", "http://xn--fa-hia.example/", "xn--fa-hia.example"),
        ("http://[::1]:80/", None, "[::1]:80"),
        ("http://my_service", None, "my_service"),
        ("http://0x7f.1/", "http://127.0.0.1/", "127.0.0.1"),
    ],
)
def test_a_url_changes_only_where_it_could_not_be_sent(given, url, host):
    request = Request(given)
    assert (request.url, request.host) == (url or given, host)


@pytest.mark.parametrize(
    "start",
    [
        *("", "example.com", "ftp://example.com", "file://", "http://", "http://:80", "http://a b", "http://a..b"),
        *("http://a:0", "http://a:65536", f"http://user:{PRIVATE}", "http://[::1", "http://[nope]", "http://1.2.3.999"),
        *("http://a/\r\nX: y", "http://a/\ud800", "http://" + "a" * 64, "http://a%2e", f"http://u:{PRIVATE}@a\u2100"),
    ],
    ids=ascii,
)
def test_a_url_that_can_never_work_is_a_bad_address_and_is_not_repeated(start):
    with pytest.raises(BadAddress) as caught:
        Request(f"{start}/{PRIVATE}?token={PRIVATE}")
    assert PRIVATE not in printed(caught.value)


def test_a_login_in_the_url_becomes_an_authorization_header():
    request = Request("https://ann:p%40ss@example.com/hook")
    assert (request.url, request.headers) == (URL, {"Authorization": "Basic YW5uOnBAc3M="})
    with pytest.raises(BadAddress, match="keep one"):
        Request("https://ann:pass@example.com", headers={"authorization": "Bearer x"})


def test_repr_shows_the_method_and_host_only():
    request = Request("https://u:p@example.com:444/a?b", method="put", body="c", headers={"D": "e"}, secret=b"f")
    assert repr(request) == "<Request PUT example.com:444>"


def test_json_takes_models_dataclasses_and_datetimes():
    at = datetime(2026, 10, 19, 7, tzinfo=UTC)
    request = Request(URL, json={"note": Note(at, Order(total=1.5)), "at": at, "tags": set("dcba")})
    assert request.headers == {"Content-Type": "application/json"}
    assert json.loads(request.body) == {
        "note": {"at": "2026-10-19T07:00:00Z", "order": {"total": 1.5, "extra": None}},
        "at": "2026-10-19T07:00:00Z",
        "tags": ["a", "b", "c", "d"],
    }


@pytest.mark.parametrize(
    ("options", "body"),
    [({}, b""), ({"json": None}, b"null"), ({"body": "é"}, b"\xc3\xa9"), ({"body": b"\xff"}, b"\xff")],
)
def test_the_body_is_the_exact_bytes(options, body):
    assert Request(URL, **options).body == body


def test_the_users_content_type_wins():
    assert Request(URL, json=1, headers={"content-type": "a/b"}).headers == {"content-type": "a/b"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"json": [PRIVATE, math.nan]}, "NaN"),
        ({"json": Order(total=math.inf)}, "NaN"),
        ({"json": Order(total=1, extra=[math.nan])}, "NaN"),
        ({"json": {PRIVATE: object()}}, "type object"),
        ({"json": PRIVATE + "\ud800"}, "surrogate"),
        ({"json": PRIVATE, "body": PRIVATE}, "not both"),
        ({"body": {PRIVATE: 1}}, "use json="),
        ({"method": f"POST /{PRIVATE}"}, "method"),
        ({"headers": {"Content-Length": "1"}}, "Content-Length"),
        ({"headers": {"Token": PRIVATE + "\r\nA: b"}}, "Token header holds a line break"),
        ({"headers": {"Token": PRIVATE + "\ud800"}}, "Token"),
        ({"headers": {"Token": PRIVATE.encode()}}, "must be text"),
        ({"headers": {f"Token: {PRIVATE}": ""}}, "name"),
        ({"headers": [("Token", PRIVATE)]}, "mapping"),
        ({"headers": {"Webhook-Id": PRIVATE}, "secret": b"k"}, "Webhook-Id"),
        ({"secret": PRIVATE + "!"}, "base64"),
        ({"secret": "whsec_"}, "empty"),
        ({"secret": []}, "empty"),
        ({"secret": 5}, "not int"),
    ],
)
def test_a_mistake_is_named_without_repeating_the_value(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause) as caught:
        Request(URL, **options)
    assert not isinstance(caught.value, BadAddress)
    assert PRIVATE not in printed(caught.value)


def test_a_plain_request_loads_no_third_party_package():
    code = (
        "import sys; from onceper.delivery.request import Request; Request('http://a', json={'a': 1});"
        "print({'aiohttp', 'yarl', 'pydantic', 'pydantic_core'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
