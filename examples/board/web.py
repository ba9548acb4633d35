"""The web application: its life cycle, whom it answers, and how it words an error."""

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles

import onceper

from . import changes, db, live, views
from .tasks import ColumnGone, app

ADVICE = {
    "title": "Give the task a title, of 200 characters at most.",
    "name": "Give the column a name, of 200 characters at most.",
    "column_id": "Choose a column.",
    "every": "The interval is a whole number from 1 to 1000.",
    "url": "The address may have 2000 characters at most.",
}


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    db.set_up()
    live.end_streams_at_shutdown()
    async with app:
        yield


api = FastAPI(lifespan=lifespan, openapi_url=None)
api.add_middleware(TrustedHostMiddleware, allowed_hosts=os.environ.get("BOARD_HOSTS", "localhost 127.0.0.1").split())
api.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
api.include_router(views.router)
api.include_router(changes.router)


@api.middleware("http")
async def own_pages_only(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    # Another site's page cannot add a header without a CORS permission, and the board gives none.
    if request.method not in ("GET", "HEAD") and "X-Board" not in request.headers:
        return PlainTextResponse("A change needs the X-Board header.", 403)
    response = await call_next(request)
    response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
    return response


@api.exception_handler(ColumnGone)
@api.exception_handler(onceper.InvalidInput)
def refuse(_: Request, error: Exception) -> Response:
    reason = error.reason if isinstance(error, onceper.SpecError) else str(error)
    return PlainTextResponse(reason[:1].upper() + reason[1:], 422)


@api.exception_handler(RequestValidationError)
def refuse_fields(_: Request, error: RequestValidationError) -> Response:
    sentences = (ADVICE.get(one["loc"][-1], f"{one['loc'][-1]}: {one['msg']}.") for one in error.errors())
    return PlainTextResponse(" ".join(sentences), 422)


@api.exception_handler(onceper.NotFound)
def rule_is_gone(_: Request, error: Exception) -> Response:
    return PlainTextResponse("That rule has been deleted.", 404)


@api.exception_handler(db.Unreachable)
@api.exception_handler(onceper.DatabaseError)
def database_is_down(_: Request, error: Exception) -> Response:
    logging.getLogger(__name__).warning("the database cannot be used: %s", error)
    return PlainTextResponse("The board cannot reach its database.", 503)
