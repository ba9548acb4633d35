"""Puts the pages, the API and the metrics together behind the guard."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onceper.app import App
from onceper.errors import OnceperError
from onceper.model.payloads import MAX_DEPTH
from onceper.ops.door import log_request_failed
from onceper.ops.status import Thresholds
from onceper.support.redact import MAX_ERROR_CHARS, describe, storable
from onceper.web import api, metrics, notices, pages
from onceper.web.context import problem, route_path, status_of, wants_a_page
from onceper.web.guard import NOTHING_WAS_DONE, Guard
from onceper.web.repeats import Repeats


def site(
    app: App, token: str | None, authorize: Callable[[Any], Any] | None, read_only: bool, thresholds: Thresholds
) -> FastAPI:
    web = _Site(
        title="onceper",
        version=version("onceper"),
        docs_url=None,  # FastAPI's own documentation pages load scripts from elsewhere
        redoc_url=None,
        # Its spans record the query, where the token may be, and its logs record values. A POST's span is kept, so
        # that a job can link to the request that enqueued it.
        telemetry={
            "logs": False,
            "exclude": lambda scope: scope.get("method") != "POST" or bool(scope["query_string"]),
        },
    )
    web.state.app, web.state.thresholds = app, thresholds
    web.add_middleware(Repeats, app.ops)
    web.add_middleware(_Caught)
    web.add_middleware(Guard, token, authorize, read_only)
    for module in (api, metrics, pages):
        web.include_router(module.router)
    for kind in (OnceperError, HTTPException, RequestValidationError):
        web.add_exception_handler(kind, _failed)
    return web


class _Site(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        document["paths"] = {
            path: item
            for path, item in document["paths"].items()
            if path.startswith("/api/") or path in ("/metrics", "/healthz")
        }
        return document


@dataclass
class _Caught:
    """Answers an unexpected error, and logs it redacted. Starlette's own handler would pass it on to the server."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        too_late_to_answer = scope["type"] != "http"

        async def watched(message: Message) -> None:
            nonlocal too_late_to_answer
            too_late_to_answer = True
            await send(message)

        try:
            await self.app(scope, receive, watched)
        except Exception as error:
            if too_late_to_answer:
                raise
            if status_of(error) >= 500:
                log_request_failed(error)
            await _failed(Request(scope), error)(scope, receive, send)


def _failed(request: Request, error: Exception) -> Response:
    status, headers = status_of(error), None
    detail = str(error) if isinstance(error, OnceperError) else describe(error)
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
        if isinstance(error.__cause__, RecursionError):  # from FastAPI's reading of the JSON
            detail = f"the body is nested over {MAX_DEPTH} deep"
    elif isinstance(error, RequestValidationError):
        status, detail = 422, "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
    detail, path = storable(detail[:MAX_ERROR_CHARS]), route_path(request)
    if path == "/healthz":  # it needs no credentials, so it must not tell the reason
        return problem(status, "the check failed")
    if wants_a_page(request):
        # The site's own login leads back to the address that a button was sent to, but without the form.
        if status in (405, 422) and request.method == "GET" and not request.query_params and path in pages.BUTTONS:
            return notices.redirect(request, "", NOTHING_WAS_DONE, is_bad=True)
        return pages.error_page(request, status, detail)
    return problem(status, detail, headers)
