"""Creating a task: one function, whether a person or a rule asks for it."""

import os
from typing import Annotated, Any, Literal, get_args
from uuid import uuid4

from pydantic import BaseModel, StringConstraints

from onceper import App, Permanent, Request, Run

from .db import URL, now, sql, transaction

Person = Literal["Design", "Engineering", "Sales", "Support"]
PEOPLE = get_args(Person)
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00]*$")]

app = App(URL)


class Template(BaseModel):
    title: Text
    column_id: Text
    people: set[Person] = set()


class ColumnGone(Permanent):
    pass


def check_column(connection: Any, column_id: str) -> None:
    if not sql(connection, "SELECT 1 FROM board_columns WHERE id = ?", column_id):
        raise ColumnGone("The task's column was deleted.")


def create_task(connection: Any, id: str, template: Template, rule_id: str | None = None) -> None:
    """Everything here commits together, or none of it happens. A second call with the same id does nothing."""
    check_column(connection, template.column_id)
    insert = "INSERT INTO board_tasks VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id"
    if not sql(connection, insert, id, template.column_id, template.title, rule_id, now()):
        return
    people, assigned_at = sorted(template.people), now()
    for person in people:
        sql(connection, "INSERT INTO board_assignees VALUES (?, ?)", id, person)
        sql(connection, "INSERT INTO board_notifications VALUES (?, ?, ?)", person, template.title, assigned_at)
    task = {"id": id, "title": template.title, "people": people, "rule_id": rule_id}
    app.events.publish("task.created", task, connection=connection)
    if webhook_url(connection):
        webhook.enqueue(task, key=id, connection=connection)


# Repeating a run that was cut off is safe: had its task been committed, the job would be done.
# A rule's occurrence gets one attempt unless its job asks for more. These last for over four hours.
@app.job(if_unknown="retry", attempts=15, backoff="1s")
def recurring_task(template: Template, run: Run) -> None:
    with transaction() as connection:
        create_task(connection, uuid4().hex, template, run.rule_id)
        run.complete_in(connection)


@app.delivery(allow_private=os.environ.get("BOARD_WEBHOOK_NETWORKS", "").split())
def webhook(task: dict[str, Any]) -> Request | None:
    with transaction(writes=False) as connection:
        url = webhook_url(connection)
    return Request(url, json={"type": "task.created", "task": task}) if url else None


def webhook_url(connection: Any) -> str:
    return str(sql(connection, "SELECT webhook FROM board_project")[0]["webhook"])
