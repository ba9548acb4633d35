"""What a dry run shows of a request, an e-mail or a call."""

import email
import email.policy
import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from onceper.delivery.call import Call
from onceper.delivery.email import Email
from onceper.delivery.request import Request
from onceper.delivery.response import Headers
from onceper.ops.masking import Mask
from onceper.support.redact import storable

MAX_BODY_CHARS = 4000

_ENCODING_HEADERS = ("content-transfer-encoding", "mime-version")


@dataclass(frozen=True)
class Rendered:
    """One subject's delivery, with its values masked unless they were to be revealed.

    `method` is a request's, or "EMAIL" with the server as `url`, or "CALL" with the function's name as `url` and its
    arguments as `body`. Without a method, nothing would be sent.
    """

    subject: str
    idempotency_key: str
    method: str | None = None
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: str | None = None
    signed: bool = False
    error: str | None = None
    key_header: str | None = None  # where a request carries `idempotency_key`
    recipients: list[str] = field(default_factory=list)  # of an e-mail, Bcc included
    attachments: list[str] = field(default_factory=list)  # their content types


def rendered(
    blank: Rendered, what: Request | Email | Call[Any], mask: Mask, tick: datetime
) -> tuple[Rendered, bytes | None]:
    """For an e-mail, the whole message comes with it."""
    message = None
    if isinstance(what, Email):
        message = what.as_bytes(blank.idempotency_key, tick)
        shown = _email(blank, what, message, mask)
    else:
        shown = _request(blank, what, mask) if isinstance(what, Request) else _call(blank, what, mask)
    body = shown.body or ""
    return replace(
        shown, body=storable(body if len(body) <= MAX_BODY_CHARS else f"{body[:MAX_BODY_CHARS]}...")
    ), message


def _request(blank: Rendered, request: Request, mask: Mask) -> Rendered:
    headers = Headers(request.headers.items())
    return replace(
        blank,
        method=request.method,
        url=mask.url(request),
        headers=mask.headers(request.headers),
        body=mask.body(request.body.decode(errors="replace"), headers.get("Content-Type", "")),
        signed=bool(request.signing_keys),
        key_header=None if request.key_header in headers else request.key_header,
    )


def _email(blank: Rendered, mail: Email, data: bytes, mask: Mask) -> Rendered:
    """The server's login is never shown."""
    message = email.message_from_bytes(data, policy=email.policy.default)
    headers = {name: storable(str(value)) for name, value in message.items() if name.lower() not in _ENCODING_HEADERS}
    body = message.get_body(("plain", "html"))
    return replace(
        blank,
        method="EMAIL",
        url=mail.server.origin,
        headers=mask.headers(headers),
        body=mask.body(body.get_content(), body.get_content_type()) if body else None,
        recipients=list(map(mask.value, mail.recipients)),
        attachments=[part.get_content_type() for part in message.iter_attachments()],
    )


def _call(blank: Rendered, call: Call[Any], mask: Mask) -> Rendered:
    arguments = json.dumps({"args": call.args, "kwargs": call.kwargs}, default=repr, skipkeys=True, ensure_ascii=False)
    return replace(blank, method="CALL", url=call.name, body=mask.body(arguments, "application/json"))
