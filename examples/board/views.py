"""What the page reads. Each route but the stream returns HTML."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from jinja2 import Environment, FileSystemLoader

from onceper import SpecError
from onceper.schedule import parse

from . import live
from .db import sql, transaction
from .recurrence import ZONES, Recurrence, next_dates
from .tasks import PEOPLE, app, recurring_task, webhook, webhook_url

CARDS_A_PAGE = 50  # in each column
NOTIFICATIONS_A_PAGE = 10
Pages = Annotated[int, Query(ge=1, le=10_000)]

router = APIRouter()
templates = Environment(loader=FileSystemLoader(Path(__file__).parent / "templates"), autoescape=True)


def render(name: str, **values: object) -> Response:
    return HTMLResponse(templates.get_template(name).render(values), headers={"Cache-Control": "no-store"})


@router.get("/")
def page() -> Response:
    return render("page.html", people=PEOPLE, zones=ZONES)


@router.get("/events")
async def events() -> Response:
    subscription = await app.events.asubscribe()
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}  # Otherwise nginx holds the messages back.
    return StreamingResponse(live.stream(subscription), media_type="text/event-stream", headers=headers)


@router.get("/columns")
def columns(pages: Pages = 1) -> Response:
    counted = """SELECT *, (SELECT count(*) FROM board_tasks WHERE column_id = c.id) AS tasks
        FROM board_columns c ORDER BY position, id"""
    newest = "SELECT * FROM board_tasks WHERE column_id = ? ORDER BY placed_at DESC LIMIT ?"
    assigned = f"SELECT task_id, person FROM board_assignees JOIN ({newest}) t ON t.id = task_id ORDER BY person"
    tasks, people = {}, defaultdict(list)
    with transaction(writes=False) as connection:
        columns = sql(connection, counted)
        for column in columns:
            tasks[column["id"]] = sql(connection, newest, column["id"], pages * CARDS_A_PAGE)
            for row in sql(connection, assigned, column["id"], pages * CARDS_A_PAGE):
                people[row["task_id"]].append(row["person"])
    rules = app.rules.list(job=recurring_task)
    return render("columns.html", columns=columns, tasks=tasks, people=people, rules=rules)


@router.get("/notifications")
def notifications(pages: Pages = 1) -> Response:
    shown = pages * NOTIFICATIONS_A_PAGE
    with transaction(writes=False) as connection:
        rows = sql(connection, "SELECT * FROM board_notifications ORDER BY created_at DESC, person LIMIT ?", shown + 1)
    return render("notifications.html", notifications=rows[:shown], has_more=len(rows) > shown)


@router.get("/rules")
def rules() -> Response:
    rules = app.rules.list(job=recurring_task)
    dates = {}
    for rule in rules:
        if rule.next_run_at:
            with suppress(SpecError):  # one unreadable rule must not hide the others
                dates[rule.id] = next_dates(parse(rule.schedule, rule.zone), 3)
    retrying = {job.rule_id for job in app.jobs.list(name=recurring_task, state="queued") if job.error}
    with transaction(writes=False) as connection:
        columns = {row["id"]: row["name"] for row in sql(connection, "SELECT id, name FROM board_columns")}
    return render("rules.html", rules=rules, dates=dates, retrying=retrying, columns=columns)


@router.get("/webhook")
def webhook_state() -> Response:
    with transaction(writes=False) as connection:
        url = webhook_url(connection)
    newest = app.jobs.list(name=webhook, limit=1)
    return render("webhook.html", url=url, last=newest[0] if newest else None, counts=app.jobs.counts(webhook))


@router.post("/preview")
def preview(recurrence: Recurrence) -> Response:
    schedule = recurrence.schedule()
    return render("preview.html", schedule=schedule, dates=next_dates(schedule, 5))
