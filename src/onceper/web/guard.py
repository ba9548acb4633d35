"""Stands before every route: credentials, forged requests, read-only access, the size of a body, and headers."""

import hashlib
import hmac
import inspect
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onceper.ops.door import log_request_failed
from onceper.web.access import Access
from onceper.web.context import problem, route_path
from onceper.web.login import login_page

MAX_BODY_BYTES = 2 << 20
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(
        self, app: ASGIApp, token: str | None, authorize: Callable[[Any], Any] | None, read_only: bool
    ) -> None:
        self._app = app
        self._token = token
        self._authorize = authorize
        self._read_only = read_only
        # The cookie is not the token, and its name differs by token, since all ports of a host share their cookies.
        digest = hmac.new((token or "").encode(), b"onceper session", hashlib.sha256).hexdigest()
        self._cookie = f"onceper_{digest[:6]}", digest[6:]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        async def replayed() -> Message:
            return unread.pop() if unread else await receive()

        try:
            body = await _body(Request(scope, receive))
        except ClientDisconnect:
            return None
        unread = [{"type": "http.request", "body": body}]
        try:
            answer = await self._own_answer(Request(scope), body)
        except HTTPException as error:  # from `authorize`, to ask for a password or to redirect to a login
            answer = problem(error.status_code, str(error.detail), error.headers)
        except Exception as error:
            log_request_failed(error)
            answer = problem(500, "the credentials could not be checked")
        return await (answer or self._app)(scope, replayed, send_with_headers)

    async def _own_answer(self, request: Request, body: bytes | None) -> Response | None:
        """A refusal or a login. None lets the request through."""
        if body is None:
            return problem(413, "the body is over 2 MiB")
        scope, reads = request.scope, request.method in ("GET", "HEAD")
        root = scope.get("root_path", "")
        if reads and route_path(request) == "/healthz":
            return None
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        by_bearer = scheme.lower() == "bearer" and self._is_token(bearer)
        offered = request.query_params.get("token") if reads else _form_token(request, body)
        if offered and self._is_token(offered):
            return self._log_in(request, root)
        access = Access("token") if by_bearer else await self._access(request)
        if not access:
            if self._token and "text/html" in request.headers.get("accept", ""):
                return login_page(wrong=bool(offered))
            challenge = {"WWW-Authenticate": "Bearer"} if self._token else None
            return problem(401 if self._token else 403, "this needs credentials", challenge)
        access = Access(access.name, access.read_only or self._read_only)
        scope["onceper.access"] = access
        if reads:
            return None
        if access.read_only:
            return problem(403, "this access is read-only")
        if by_bearer or _from_here(request):
            return None
        return problem(
            403, "another site may have sent this request; a script must send Content-Type: application/json"
        )

    async def _access(self, request: Request) -> Access | None:
        name, value = self._cookie
        if self._token and hmac.compare_digest(request.cookies.get(name, "").encode(), value.encode()):
            return Access()
        answer = await run_in_threadpool(self._authorize, request) if self._authorize else None
        answer = await answer if inspect.isawaitable(answer) else answer
        if answer is True:
            return Access()
        return answer if isinstance(answer, Access) else None

    def _is_token(self, text: str) -> bool:
        return bool(self._token) and hmac.compare_digest(text.strip().encode(), (self._token or "").encode())

    def _log_in(self, request: Request, root: str) -> Response:
        """Set the cookie, and go on to the same page without the token in its address."""
        query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        page = "/" + quote((root + route_path(request)).lstrip("/"))
        response = RedirectResponse(f"{page}?{query}" if query else page, 303)
        response.set_cookie(*self._cookie, path=quote(root) or "/", httponly=True, secure=request.url.scheme == "https")
        return response


async def _body(request: Request) -> bytes | None:
    """None if it is too long."""
    declared, body = request.headers.get("content-length", ""), bytearray()
    if declared.isdecimal() and float(declared) > MAX_BODY_BYTES:
        return None
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)


def _form_token(request: Request, body: bytes) -> str | None:
    is_form = request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
    return parse_qs(body[:4096].decode(errors="replace")).get("token", [""])[0] if is_form else None


def _from_here(request: Request) -> bool:
    """Browsers say where a request comes from. For other clients, JSON is proof enough: no form can send it."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    if origin := headers.get("origin"):
        return origin.partition("://")[2] == headers.get("host")
    return headers.get("content-type", "").startswith("application/json")
