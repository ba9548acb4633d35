"""Puts the pages, the API and the metrics together behind the guard."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from onceper.app import App
from onceper.errors import OnceperError
from onceper.ops.status import Thresholds
from onceper.redact import storable
from onceper.web import api, metrics, pages
from onceper.web.context import problem, status_of
from onceper.web.guard import Guard


def site(
    app: App, token: str | None, authorize: Callable[[Any], Any] | None, read_only: bool, thresholds: Thresholds
) -> FastAPI:
    # FastAPI's own documentation pages load scripts from elsewhere.
    web = FastAPI(title="onceper", version=version("onceper"), docs_url=None, redoc_url=None)
    web.state.app, web.state.thresholds = app, thresholds
    web.add_middleware(Guard, token, authorize, read_only)
    for module in (api, metrics, pages):
        web.include_router(module.router)
    for kind in (OnceperError, HTTPException, RequestValidationError):
        web.add_exception_handler(kind, _failed)
    return web


def _failed(request: Request, error: Exception) -> Response:
    status, detail = status_of(error), str(error)
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        status, detail = 422, "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
    in_api = request.scope["path"].removeprefix(request.scope.get("root_path", "")).startswith("/api/")
    if "text/html" in request.headers.get("accept", "") and not in_api:
        return pages.error_page(request, status, storable(detail))
    return problem(status, storable(detail))
