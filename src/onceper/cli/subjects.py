"""`onceper subject`."""

from typing import Any

import click

from onceper.cli import options
from onceper.cli.context import open_app
from onceper.cli.output import cell, report, say, table
from onceper.cli.status import show_pauses
from onceper.model.job import State
from onceper.ops.subjects import SubjectName, SubjectRecord


@click.command()
@options.common
@click.argument("subject")
@click.option("--job", "--name", help="Only this job's periods.")
@click.option("--period", help="Only the periods that share a day with this one, such as 2026-10.")
@click.option("--not-done", is_flag=True, help="Only the periods in which it has no job that is done.")
@options.paging
def subject(subject: str, limit: int, **choice: Any) -> None:
    """Show what a subject has had in each period, what waits for it, and what comes next.

    \b
    Example: onceper subject customer-482 --period 2026-10
    """
    ops = open_app().ops
    if choice["job"] is not None:
        ops.known_name(choice["job"])
    found = ops.subject(subject, ops.totals(), limit=limit or None, **choice)
    report(found, lambda: _show(found))
    if limit and len(found.periods) == limit:
        click.echo(f"There may be more periods: pass --offset {choice['offset'] + limit}, or --limit 0.", err=True)


def _show(found: SubjectRecord) -> None:
    if found.names:
        table(["job", *State, "next send"], map(_name_row, found.names))
    else:
        say("No job has this subject.")
    show_pauses(found.pauses)
    if found.waiting:
        say()
        rows = [[one.job.key, one.job.state, one.job.run_at, one.why] for one in found.waiting]
        table(["key", "state", "due", "waits because"], rows)
    if found.periods:
        say()
        periods = [[one.period, one.first_day, one.last_day, one.job, one.outcome, one.note] for one in found.periods]
        table(["period", "from", "to", "job", "state", "note"], periods)


def _name_row(name: SubjectName) -> list[object]:
    send = name.next_send
    when = f"known from {cell(send.at)}" if send and send.source == "listing" else send and send.at
    return [name.name, *(name.counts[state] for state in State), when]
