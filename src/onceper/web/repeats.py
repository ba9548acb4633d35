"""Answers a form or an API call that is sent again as it answered the first, and does not do it twice."""

import hashlib
import json
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onceper.ops.door import Ops
from onceper.web.context import route_path

FORM_FIELD = "once"  # each form of the dashboard has a value of its own here

# These change nothing, or cannot count on the tables.
_UNRECORDED = ("/api/dry-run", "/api/migrate")


@dataclass
class Repeats:
    app: ASGIApp
    ops: Ops

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        unread: list[Message] = [{"type": "http.request", "body": await request.body()}]

        async def replayed() -> Message:
            return unread.pop() if unread else await receive()

        if not (identity := _identity(request, unread[0]["body"])):
            return await self.app(scope, replayed, send)
        key, digest = identity
        if first := await run_in_threadpool(self.ops.first_reply, key, digest):
            return await _from_text(first)(scope, replayed, send)

        sent: list[Message] = []

        async def collect(message: Message) -> None:
            sent.append(message)

        try:
            await self.app(scope, replayed, collect)
        finally:
            if sent and sent[0]["status"] < 400:
                await run_in_threadpool(self.ops.keep_reply, key, _as_text(sent))
            else:  # it was refused or it failed, so it may be tried again
                await run_in_threadpool(self.ops.allow_repeat, key)
        for message in sent:
            await send(message)
        return None


def _identity(request: Request, body: bytes) -> tuple[str, str] | None:
    """The request's key, if it has one, and a digest of what a repeat must agree in."""
    path, who = route_path(request), request.scope["onceper.access"].name
    if not path.startswith("/api/"):
        form = QueryParams(body)
        # A live page may have updated the other fields between the two clicks.
        return (_digest(who, path, form[FORM_FIELD], form.get("action")), "") if FORM_FIELD in form else None
    key = request.headers.get("idempotency-key")
    return (_digest(who, key), _digest(path, body.hex())) if key and path not in _UNRECORDED else None


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _as_text(messages: list[Message]) -> str:
    start, *parts = messages
    headers = [[name.decode("latin-1"), value.decode("latin-1")] for name, value in start["headers"]]
    body = b"".join(part.get("body", b"") for part in parts)
    return json.dumps([start["status"], headers, body.decode("latin-1")])


def _from_text(reply: str) -> Response:
    status, headers, body = json.loads(reply)
    return Response(body.encode("latin-1"), status, dict(headers))
