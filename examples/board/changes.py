"""What the page changes. Each route is a POST of JSON, and is safe to repeat.

Most of them set a state, which a repeat leaves as it is. Those that create something take the request's key.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

from fastapi import APIRouter, Body, Depends, Header, Response
from fastapi.responses import PlainTextResponse

from onceper import Request

from . import db
from .db import sql, transaction
from .recurrence import Recurrence
from .tasks import Template, Text, app, check_column, create_task, recurring_task

router = APIRouter()


def request_key(idempotency_key: Annotated[UUID | None, Header()] = None) -> str:
    """The page sends the same key again for as long as it has had no answer."""
    return (idempotency_key or uuid4()).hex


Key = Annotated[str, Depends(request_key)]


@contextmanager
def change() -> Iterator[Any]:
    """A transaction that every open page hears of, if it commits."""
    with transaction() as connection:
        yield connection
        app.events.publish("board.changed", connection=connection)


@router.post("/tasks")
def add_task(template: Template, key: Key) -> None:
    with transaction() as connection:
        create_task(connection, key, template)


@router.post("/tasks/{id}/move/{column_id}")
def move_task(id: Text, column_id: Text) -> None:
    with change() as connection:
        check_column(connection, column_id)
        sql(connection, "UPDATE board_tasks SET column_id = ?, placed_at = ? WHERE id = ?", column_id, db.now(), id)


@router.post("/rules")
def add_rule(template: Template, recurrence: Recurrence, key: Key) -> str:
    schedule = recurrence.schedule()
    with change() as connection:
        check_column(connection, template.column_id)
        return app.rules.create(recurring_task, template, schedule, key=key, connection=connection).id


@router.post("/rules/{id}")
def edit_rule(id: str, template: Template, recurrence: Recurrence | None = None) -> None:
    schedule = recurrence.schedule() if recurrence else None
    with change() as connection:
        check_column(connection, template.column_id)
        app.rules.update(id, payload=template, schedule=schedule, connection=connection)


@router.post("/rules/{id}/run_now")
def run_rule_now(id: str, key: Key) -> Response:
    if app.rules.run_now(id, key=key).created:
        return Response()
    return PlainTextResponse("The earlier press did start a run, so this one started none.", 409)


@router.post("/rules/{id}/{action}")
def act_on_rule(id: str, action: Literal["pause", "resume", "delete"]) -> None:
    with change() as connection:
        getattr(app.rules, action)(id, connection=connection)


@router.post("/columns")
def add_column(name: Annotated[Text, Body(embed=True)], key: Key) -> None:
    with change() as connection:
        db.add_column(connection, key, name)


@router.post("/columns/{id}/delete")
def delete_column(id: Text) -> None:
    with change() as connection:
        sql(connection, "DELETE FROM board_columns WHERE id = ?", id)


@router.post("/webhook")
def set_webhook(url: Annotated[str, Body(embed=True, max_length=2000)]) -> None:
    if url := url.strip():
        Request(url)  # refuses an address that could never be sent to
    with change() as connection:
        sql(connection, "UPDATE board_project SET webhook = ?", url)
