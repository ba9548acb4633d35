"""What every route can ask for, and how a failure is answered."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request
from fastapi.responses import JSONResponse

from onceper.app import App
from onceper.errors import CronRunning, DatabaseError, InvalidInput, NotFound, Refused
from onceper.ops.status import Thresholds
from onceper.web.access import Access

_STATUSES = {NotFound: 404, CronRunning: 409, Refused: 409, InvalidInput: 422, DatabaseError: 503}


async def _app(request: Request) -> object:
    return request.app.state.app


async def _thresholds(request: Request) -> object:
    return request.app.state.thresholds


async def _access(request: Request) -> object:
    return request.scope["onceper.access"]


TheApp = Annotated[App, Depends(_app)]
TheThresholds = Annotated[Thresholds, Depends(_thresholds)]
Who = Annotated[Access, Depends(_access)]


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def route_path(request: Request) -> str:
    """The path below the prefix that the dashboard is mounted at."""
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def root_of(request: Request) -> str:
    """The address of the dashboard's first page, which ends in a slash."""
    return f"{quote(request.scope.get('root_path', '').rstrip('/'))}/"


def wants_a_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not route_path(request).startswith("/api/")


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """An RFC 9457 problem document."""
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return JSONResponse(body, status, headers, "application/problem+json")
