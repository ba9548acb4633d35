"""The dashboard's pages. A key or a name travels in the query, where no proxy rewrites its slashes."""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response

from onceper.web.pages import assets, jobs, overview, periods, repairs, schedules, workers
from onceper.web.pages.view import render

router = APIRouter(include_in_schema=False)
for module in (overview, periods, jobs, repairs, schedules, workers, assets):
    router.include_router(module.router)


def error_page(request: Request, status: int, detail: str) -> Response:
    """It reads nothing from the database, which may be what failed."""
    return render(request, "error.html", status, title=HTTPStatus(status).phrase, detail=detail, live=status == 503)
