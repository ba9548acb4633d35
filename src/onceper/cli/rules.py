"""`onceper rules`."""

from typing import Any, get_args

import click

from onceper.cli import options
from onceper.cli.context import F, open_app, open_app_to_add_work
from onceper.cli.output import facts, report, say, say_queued, table
from onceper.model.payloads import Json
from onceper.model.rules import RuleState
from onceper.model.ticks import CatchUp
from onceper.ops.rule_records import Rule
from onceper.ops.rules import missing


@click.group()
@options.common
def rules() -> None:
    """List and edit the recurring rules in the database.

    \b
    Example: onceper rules list --state broken
    """


def _settings(command: F) -> F:
    for option in [
        click.option("--overlap/--no-overlap", default=None, help="Whether an occurrence may run beside the last."),
        click.option("--attempts", type=int, help="For each occurrence. Default: those that the job states, or 1."),
        click.option("--catch-up", type=click.Choice(get_args(CatchUp), case_sensitive=False)),
        click.option("--zone"),
        click.option("--payload", type=options.JSON, help="JSON, or - to read it from standard input."),
    ]:
        command = option(command)
    return command


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _state(rule: Rule) -> str:
    return "held by a pause" if rule.held else rule.state


def _report(rule: Rule, payloads: bool = False) -> None:
    def show() -> None:
        facts(
            id=rule.id,
            job=rule.job,
            key=rule.key,
            state=_state(rule),
            schedule=rule.description,
            zone=rule.zone,
            attempts=rule.attempts,
            overlap=None if rule.overlap else "no",
            next_run=rule.next_run_at,
            last_run=rule.last_run_at,
            last_outcome=rule.last_outcome,
            last_error=rule.last_error,
            failures_in_a_row=rule.failures or None,
            payload=rule.payload_json if payloads else None,
        )

    report(rule, show, payloads=payloads)


@rules.command("list")
@options.common
@click.option("--job", "--name", help="The job's name.")
@click.option("--state", type=click.Choice([state.value for state in RuleState], case_sensitive=False))
@click.option("--key-prefix", metavar="TEXT", help="How the rule's key begins.")
@options.paging
def list_rules(limit: int, **where: Any) -> None:
    """List rules, oldest first.

    \b
    Example: onceper rules list --job create_task
    """
    found = open_app().rules.list(limit=limit or None, **where)
    rows = [[r.id, r.job, r.key, _state(r), r.description, r.zone, r.next_run_at, r.last_outcome] for r in found]
    report(found, lambda: table(["id", "job", "key", "state", "schedule", "zone", "next", "last"], rows))
    if limit and len(found) == limit:
        click.echo(f"There may be more: pass --offset {where['offset'] + limit}, or --limit 0.", err=True)


@rules.command()
@options.common
@click.argument("id")
@options.payloads
def get(id: str, payloads: bool) -> None:
    """Show one rule.

    \b
    Example: onceper rules get 06f1c2...
    """
    _report(open_app().rules.require(id), payloads)


@rules.command()
@options.common
@click.argument("job")
@click.argument("schedule")
@click.option("--key", help="With the same key again, nothing changes.")
@_settings
def create(job: str, schedule: str, payload: Json | None, **settings: Any) -> None:
    """Run JOB at each occurrence of SCHEDULE.

    \b
    Example: onceper rules create create_task "0 9 * * MON" --zone Asia/Tehran --payload '{"title": "Report"}'
    """
    _report(open_app_to_add_work().rules.create(job, payload, schedule, **_given(settings)))


@rules.command()
@options.common
@click.argument("id")
@click.option("--schedule")
@_settings
def update(id: str, **settings: Any) -> None:
    """Edit a rule, from now on.

    \b
    Example: onceper rules update 06f1c2... --schedule "0 10 * * MON"
    """
    _report(open_app().rules.update(id, **_given(settings)))


@rules.command()
@options.common
@click.argument("id")
def pause(id: str) -> None:
    """Stop a rule's occurrences.

    \b
    Example: onceper rules pause 06f1c2...
    """
    _report(open_app().rules.pause(id))


@rules.command()
@options.common
@click.argument("id")
def resume(id: str) -> None:
    """Go on from the next occurrence.

    \b
    Example: onceper rules resume 06f1c2...
    """
    _report(open_app().rules.resume(id))


@rules.command()
@options.common
@click.argument("id")
def delete(id: str) -> None:
    """Delete a rule. The jobs that it made stay.

    \b
    Example: onceper rules delete 06f1c2...
    """
    if not open_app().rules.delete(id):
        missing(id)
    report({"id": id, "deleted": True}, lambda: say(f"Deleted {id}."))


@rules.command("run-now")
@options.common
@click.argument("id")
@options.run_key
def run_now(id: str, key: str | None) -> None:
    """Queue one more job of a rule. Its schedule stays where it was.

    \b
    Example: onceper rules run-now 06f1c2...
    """
    queued = open_app().rules.run_now(id, key=key)
    report(queued, lambda: say_queued(queued))
