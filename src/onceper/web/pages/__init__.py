"""The dashboard's pages. A key or a name travels in the query, where no proxy rewrites its slashes."""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from onceper.web.pages import assets, finding, inbox, jobs, overview, periods, repairs, schedules, workers
from onceper.web.pages.view import render

_ROUTERS = [module.router for module in (overview, finding, periods, inbox, jobs, repairs, schedules, workers, assets)]

router = APIRouter(include_in_schema=False)
for part in _ROUTERS:
    router.include_router(part)

# The paths that buttons are sent to.
BUTTONS = {
    route.path
    for part in _ROUTERS
    for route in part.routes
    if isinstance(route, APIRoute) and route.methods == {"POST"}
}


def error_page(request: Request, status: int, detail: str) -> Response:
    """It reads nothing from the database, which may be what failed."""
    return render(request, "error.html", status, title=HTTPStatus(status).phrase, detail=detail, live=status == 503)
