"""What a delivery's handler returns. It is checked when made, and no error here repeats what it holds."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from json import dumps
from types import MappingProxyType
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_to_bytes

from onceper.delivery import urls
from onceper.delivery.headers import SIGNATURE_HEADERS, Secret, signing_keys
from onceper.delivery.tls import checked_context
from onceper.engine.effects import Sendable
from onceper.errors import BadAddress

if TYPE_CHECKING:
    from ssl import SSLContext

_UNSET: Any = object()
_METHODS = ("POST", "PUT", "PATCH", "DELETE", "GET", "HEAD", "OPTIONS")
_OUR_HEADERS = {
    "content-length": "it is worked out from the body",
    "transfer-encoding": "the body is sent whole",
    "expect": "the body is sent with the headers",
}
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_BAD_IN_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_NEEDS_ENCODING = re.compile(r"[^!-~]+|%(?![0-9A-Fa-f]{2})")


class Request(Sendable):
    """An HTTP request for the engine to send.

    `json` takes plain values, pydantic models, dataclasses and datetimes; `body` takes bytes or text.
    With `secret` (one, or a list during a rotation) the request is signed as Standard Webhooks specifies.
    A login in the URL moves to the Authorization header.

    `tls` may trust a private certificate authority or hold a client certificate, and `proxy` is an HTTP proxy's URL.
    The job's key goes in the header `key_header`, unless `headers` has a value for that.
    """

    __slots__ = (
        "body",
        "headers",
        "host",
        "key_header",
        "method",
        "origin",
        "proxy",
        "secret",
        "signing_keys",
        "tls",
        "url",
    )

    def __init__(
        self,
        url: str,
        *,
        method: str = "POST",
        json: Any = _UNSET,
        body: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
        secret: Secret | None = None,
        tls: SSLContext | None = None,
        proxy: str | None = None,
        key_header: str = "Idempotency-Key",
    ) -> None:
        self.method = _method(method)
        self.tls = checked_context(tls)
        self.proxy = None if proxy is None else _proxy(proxy)
        self.key_header = _header_name(key_header, signed=secret is not None)
        self.secret = secret
        self.signing_keys = () if secret is None else signing_keys(secret)
        self.body, content_type = _content(json, body)
        fields = _headers({} if headers is None else headers, signed=secret is not None)
        names = {name.lower() for name in fields}
        if content_type and "content-type" not in names:
            fields["Content-Type"] = content_type

        parts = urls.split(url)
        name, port = urls.host_and_port(parts)
        self.host = name if port is None else f"{name}:{port}"
        self.origin = f"{parts.scheme}://{self.host.removesuffix(':443' if parts.scheme == 'https' else ':80')}"
        target = parts.path + (f"?{parts.query}" if parts.query else "")
        self.url = f"{parts.scheme}://{self.host}" + _NEEDS_ENCODING.sub(lambda found: quote(found[0]), target)
        if parts.username or parts.password:
            if "authorization" in names:
                raise BadAddress("the URL holds a login and the request has an Authorization header; keep one")
            login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            fields["Authorization"] = "Basic " + base64.b64encode(login).decode()
        self.headers: Mapping[str, str] = MappingProxyType(fields)

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.host}>"

    def headers_with(self, key: str) -> dict[str, str]:
        """The headers as they are sent for the job with this idempotency key, but for the signature."""
        has_own_key = self.key_header.lower() in map(str.lower, self.headers)
        return {**self.headers} if has_own_key else {self.key_header: key, **self.headers}


def _proxy(url: str) -> str:
    parts, name, port = urls.of_a_server(url, ("http", "https"), "proxy's URL")
    login = parts.netloc[: parts.netloc.rfind("@") + 1]
    return f"{parts.scheme}://{login}{name}" + (f":{port}" if port else "")


def _method(method: object) -> str:
    if not isinstance(method, str) or method.strip().upper() not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(_METHODS)}")
    return method.strip().upper()


def _header_name(name: object, *, signed: bool) -> str:
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
        raise ValueError("a header's name must be ASCII text with no space, colon or other separator")
    if name.lower() in _OUR_HEADERS:
        raise ValueError(f"leave out the {name} header: {_OUR_HEADERS[name.lower()]}")
    if signed and name.lower() in SIGNATURE_HEADERS:
        raise ValueError(f"leave out the {name} header: it is written for you when there is a secret")
    return name


def _headers(headers: Mapping[str, str], *, signed: bool) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise TypeError(f"headers must be a mapping of names to text, not {type(headers).__name__}")
    for name, value in headers.items():
        _header_name(name, signed=signed)
        if not isinstance(value, str):
            raise TypeError(f"the {name} header must be text, not {type(value).__name__}")
        if _BAD_IN_HEADER.search(value):
            raise ValueError(f"the {name} header holds a line break or another character that cannot be sent")
    return dict(headers)


def _content(json: Any, body: object) -> tuple[bytes, str | None]:
    """The bytes to send, and their type where it is known."""
    if json is not _UNSET:
        if body is not None:
            raise TypeError("give json or body, not both")
        return _utf8(_json_text(json), "json"), "application/json"
    if body is None:
        return b"", None
    if isinstance(body, str):
        return _utf8(body, "body"), "text/plain; charset=utf-8"
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body), None
    raise TypeError(f"body must be bytes or text, not {type(body).__name__}; use json= for other values")


def _utf8(text: str, parameter: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{parameter} holds a lone surrogate, which UTF-8 cannot carry") from None


def _json_text(value: Any) -> str:
    try:
        return dumps(value, default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except TypeError as error:  # From Python 3.14 on, its notes quote the keys that lead to the value.
        raise TypeError(str(error)) from None
    except (ValueError, RecursionError):
        raise ValueError("json holds NaN, an infinity or a circular reference, which JSON cannot carry") from None


def _plain(value: object) -> object:
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python

    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # a set's order differs between processes, and a retry must match
    if isinstance(value, BaseModel):  # pydantic would turn a NaN in an untyped field into null
        dumps(value.model_dump(warnings=False), default=lambda _: None, skipkeys=True, allow_nan=False)
    try:
        return to_jsonable_python(value)
    except ValueError:
        raise TypeError(f"json holds a value of type {type(value).__name__} that cannot be written as JSON") from None
