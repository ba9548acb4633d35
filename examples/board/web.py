"""The routes. Each GET returns HTML, and each change is a POST of JSON."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, PlainTextResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader

import onceper
from onceper.schedule import parse

from . import db, live
from .db import sql, transaction
from .recurrence import Recurrence, next_dates
from .tasks import PEOPLE, ColumnGone, Template, Text, app, check_column, create_task, recurring_task, webhook_url

HERE = Path(__file__).parent
CARDS = 50  # the newest of each column


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    db.set_up()
    live.end_streams_at_shutdown()
    async with app:
        yield


api = FastAPI(lifespan=lifespan, openapi_url=None)
api.add_middleware(TrustedHostMiddleware, allowed_hosts=os.environ.get("BOARD_HOSTS", "localhost 127.0.0.1").split())
api.mount("/static", StaticFiles(directory=HERE / "static"))
templates = Environment(loader=FileSystemLoader(HERE / "templates"), autoescape=True)


@api.middleware("http")
async def own_pages_only(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    # Another site's page cannot add a header without a CORS permission, and the board gives none.
    if request.method not in ("GET", "HEAD") and "X-Board" not in request.headers:
        return PlainTextResponse("a change needs the X-Board header", 403)
    response = await call_next(request)
    response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
    return response


@api.exception_handler(ColumnGone)
@api.exception_handler(onceper.InvalidInput)
@api.exception_handler(onceper.NotFound)
@api.exception_handler(onceper.SpecError)
def refuse(_: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 404 if isinstance(error, onceper.NotFound) else 422)


@api.exception_handler(RequestValidationError)
def refuse_fields(_: Request, error: RequestValidationError) -> Response:
    return PlainTextResponse("; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in error.errors()), 422)


def render(name: str, **values: object) -> Response:
    return HTMLResponse(templates.get_template(name).render(values))


@contextmanager
def change() -> Iterator[Any]:
    """A transaction that every open page hears of, if it commits."""
    with transaction() as connection:
        yield connection
        app.events.publish("board.changed", connection=connection)


@api.get("/")
def page() -> Response:
    with transaction(writes=False) as connection:
        return render("page.html", people=PEOPLE, zones=sorted(available_timezones()), webhook=webhook_url(connection))


@api.get("/events")
def events() -> Response:
    return StreamingResponse(live.stream(), media_type="text/event-stream", headers={"Cache-Control": "no-store"})


@api.get("/columns")
def columns() -> Response:
    newest = "SELECT * FROM board_tasks WHERE column_id = ? ORDER BY created_at DESC LIMIT ?"
    assigned = f"SELECT task_id, person FROM board_assignees JOIN ({newest}) t ON t.id = task_id ORDER BY person"
    tasks, people = {}, defaultdict(list)
    with transaction(writes=False) as connection:
        columns = sql(connection, "SELECT * FROM board_columns ORDER BY position, id")
        for column in columns:
            tasks[column["id"]] = sql(connection, newest, column["id"], CARDS)
            for row in sql(connection, assigned, column["id"], CARDS):
                people[row["task_id"]].append(row["person"])
    return render("columns.html", columns=columns, tasks=tasks, people=people)


@api.get("/notifications")
def notifications() -> Response:
    with transaction(writes=False) as connection:
        rows = sql(connection, "SELECT * FROM board_notifications ORDER BY created_at DESC, person LIMIT 6")
    return render("notifications.html", notifications=rows)


@api.get("/rules")
def rules() -> Response:
    rules = app.rules.list(job=recurring_task)
    dates = {}
    for rule in rules:
        if rule.next_run_at:
            with suppress(onceper.SpecError):  # one unreadable rule must not hide the others
                dates[rule.id] = next_dates(parse(rule.schedule, rule.zone), 3)
    return render("rules.html", rules=rules, dates=dates)


@api.post("/preview")
def preview(recurrence: Recurrence) -> Response:
    try:
        schedule = recurrence.schedule()
        return render("preview.html", schedule=schedule, dates=next_dates(schedule, 5))
    except onceper.SpecError as error:
        return render("preview.html", error=error.reason)


@api.post("/tasks")
def add_task(template: Template) -> None:
    with transaction() as connection:
        create_task(connection, template)


@api.post("/tasks/{id}/move/{column_id}")
def move_task(id: Text, column_id: Text) -> None:
    with change() as connection:
        check_column(connection, column_id)
        sql(connection, "UPDATE board_tasks SET column_id = ? WHERE id = ?", column_id, id)


@api.post("/rules")
def add_rule(template: Template, recurrence: Recurrence) -> str:
    schedule = recurrence.schedule()
    with change() as connection:
        check_column(connection, template.column_id)
        return app.rules.create(recurring_task, template, schedule, connection=connection).id


@api.post("/rules/{id}/{action}")
def act_on_rule(id: str, action: Literal["run_now", "pause", "resume", "delete"]) -> None:
    with change() as connection:
        getattr(app.rules, action)(id, connection=connection)


@api.post("/columns")
def add_column(name: Annotated[Text, Body(embed=True)]) -> None:
    with change() as connection:
        db.add_column(connection, name)


@api.post("/columns/{id}/delete")
def delete_column(id: Text) -> None:
    with change() as connection:
        sql(connection, "DELETE FROM board_columns WHERE id = ?", id)


@api.post("/webhook")
def set_webhook(url: Annotated[str, Body(embed=True, max_length=2000)]) -> None:
    if url := url.strip():
        onceper.Request(url)  # refuses an address that could never be sent to
    with transaction() as connection:
        sql(connection, "UPDATE board_project SET webhook = ?", url)
