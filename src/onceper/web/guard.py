"""Stands before every route: credentials, forged requests, read-only access, the size of a body, and headers."""

import hashlib
import hmac
import inspect
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders, QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onceper.ops.door import log_request_failed
from onceper.web import notices
from onceper.web.access import Access
from onceper.web.context import problem, root_of, route_path, wants_a_page
from onceper.web.login import login_page, refusal_page

NOTHING_WAS_DONE = "Nothing was done, since you had to log in first. Press the button again."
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
        request = Request(scope)
        try:
            answer = await self._own_answer(request, body)
        except HTTPException as error:  # from `authorize`, to ask for a password or to redirect to a login
            answer = _back_from_form(request, body) or _refusal(
                request, error.status_code, str(error.detail), error.headers
            )
        except Exception as error:
            log_request_failed(error)
            answer = _refusal(request, 500, "the credentials could not be checked")
        return await (answer or self._app)(scope, replayed, send_with_headers)

    async def _own_answer(self, request: Request, body: bytes | None) -> Response | None:
        """A refusal, a login or a logout. None lets the request through."""
        if body is None:
            return _refusal(request, 413, "the body is over 2 MiB")
        scope, reads = request.scope, request.method in ("GET", "HEAD")
        if reads and route_path(request) == "/healthz":
            return None
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        by_bearer = scheme.lower() == "bearer" and self._is_token(bearer)
        offered = (request.query_params if reads else _form(request, body)).get("token")
        if offered and self._is_token(offered):
            return self._log_in(request)
        if not reads and route_path(request) == "/logout" and _from_here(request):
            return self._log_out(request)
        access = Access("token") if by_bearer else await self._access(request)
        if not access:
            return _back_from_form(request, body) or self._ask_for_credentials(request, wrong=bool(offered))
        access = Access(access.name, access.read_only or self._read_only)
        scope["onceper.access"], scope["onceper.has_cookie"] = access, self._has_cookie(request)
        if reads:
            return None
        if access.read_only:
            return _refusal(request, 403, "this access is read-only")
        if by_bearer or _from_here(request):
            return None
        return _refusal(
            request, 403, "another site may have sent this request; a script must send Content-Type: application/json"
        )

    def _ask_for_credentials(self, request: Request, *, wrong: bool) -> Response:
        if self._token and "text/html" in request.headers.get("accept", ""):
            return login_page(wrong=wrong)
        if self._token:
            return problem(401, "this needs credentials", {"WWW-Authenticate": "Bearer"})
        if wants_a_page(request):
            return _refusal(request, 403, "log in to the site, with an account that may see its jobs")
        return problem(403, "this needs credentials")

    def _has_cookie(self, request: Request) -> bool:
        name, value = self._cookie
        return bool(self._token) and hmac.compare_digest(request.cookies.get(name, "").encode(), value.encode())

    async def _access(self, request: Request) -> Access | None:
        if self._has_cookie(request):
            return Access()
        answer = await run_in_threadpool(self._authorize, request) if self._authorize else None
        answer = await answer if inspect.isawaitable(answer) else answer
        if answer is True:
            return Access()
        return answer if isinstance(answer, Access) else None

    def _is_token(self, text: str) -> bool:
        return bool(self._token) and hmac.compare_digest(text.strip().encode(), (self._token or "").encode())

    def _log_in(self, request: Request) -> Response:
        """Set the cookie, and go on to the same page without the token in its address."""
        query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        page = root_of(request) + quote(route_path(request).lstrip("/"))
        response = RedirectResponse(f"{page}?{query}" if query else page, 303)
        response.set_cookie(*self._cookie, path=_cookie_path(request), httponly=True, secure=_is_over_tls(request))
        return response

    def _log_out(self, request: Request) -> Response:
        response = notices.redirect(request, "")
        response.delete_cookie(self._cookie[0], _cookie_path(request), httponly=True, secure=_is_over_tls(request))
        return response


def _cookie_path(request: Request) -> str:
    return root_of(request).rstrip("/") or "/"


def _is_over_tls(request: Request) -> bool:
    """A server believes only the proxies that it was told of. Here any may be: a lie only keeps a cookie safer."""
    schemes = [request.headers.get(name, "") for name in ("x-forwarded-proto", "origin")]
    return any(scheme.startswith("https") for scheme in (request.url.scheme, *schemes))


def _refusal(request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    if not wants_a_page(request):
        return problem(status, detail, headers)
    links = {"Open the dashboard": root_of(request)}
    if root_of(request) != "/":
        links["Go to the site"] = "/"
    return refusal_page(status, detail, links, headers or {})


def _back_from_form(request: Request, body: bytes | None) -> Response | None:
    """For a button that was pressed after its login ended. Logging in then leads back to the button's page."""
    form = _form(request, body or b"")
    if request.method != "POST" or "back" not in form or not wants_a_page(request) or not _from_here(request):
        return None
    return notices.redirect(request, form["back"], NOTHING_WAS_DONE, is_bad=True, seconds=600)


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


def _form(request: Request, body: bytes) -> QueryParams:
    """Its first fields only, since the visitor may be anyone."""
    is_form = request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
    return QueryParams(body[:8192] if is_form else b"")


def _from_here(request: Request) -> bool:
    """Browsers say where a request comes from. For other clients, JSON is proof enough: no form can send it."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    if origin := headers.get("origin"):
        return origin.partition("://")[2] in (headers.get("host"), headers.get("x-forwarded-host"))
    return headers.get("content-type", "").startswith("application/json")
