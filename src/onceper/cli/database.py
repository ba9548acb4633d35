"""The commands that act on the database as a whole."""

import click

from onceper.app import App
from onceper.cli import options
from onceper.cli.context import F, open_app
from onceper.cli.output import confirm, progress, report, say
from onceper.cli.status import show_pauses
from onceper.ops.status import plural


def _pause_options(command: F) -> F:
    scheduling = click.option("--scheduling", is_flag=True, default=None, help="Only making jobs from schedules.")
    working = click.option("--working", is_flag=True, default=None, help="Only starting jobs.")
    subject = click.option("--subject", help="Only this subject's jobs.")
    return options.common(click.argument("name", required=False)(subject(scheduling(working(command)))))


def _report_pauses(app: App, summary: str, lead: str, subject: str | None) -> None:
    pauses = app.ops.pauses(subject)

    def show() -> None:
        say(summary)
        show_pauses(pauses)
        undo = dict.fromkeys(pause.undone_by for pause in pauses)
        if pauses:
            say(f"{lead} {'; '.join(undo)}")

    report({"pauses": pauses}, show)


@click.command()
@_pause_options
def pause(name: str | None, subject: str | None, scheduling: bool | None, working: bool | None) -> None:
    """Stop scheduling and working on every replica, for one name or for all.

    Nothing is deleted, and runs in progress go on. With --scheduling, workers drain what is queued.

    \b
    Example: onceper pause digest --scheduling
    """
    app = open_app()
    _report_pauses(app, app.ops.pause(name, scheduling, working, None, subject), "To undo:", subject)


@click.command()
@_pause_options
@click.option("--origin", help="Only end the rest of this origin.")
def resume(
    name: str | None, subject: str | None, origin: str | None, scheduling: bool | None, working: bool | None
) -> None:
    """Undo a pause that was given the same name and subject, and end the rests under them.

    It lists the pauses that remain.

    \b
    Example: onceper resume digest
    """
    app = open_app()
    _report_pauses(app, app.ops.resume(name, scheduling, working, subject, origin), "To end those:", subject)


@click.command()
@options.common
@click.option("--sql", is_flag=True, help="Print the SQL that is pending, and change nothing.")
def migrate(sql: bool) -> None:
    """Create or upgrade onceper's tables, for an app with migrate=False.

    \b
    Example: onceper --database postgresql://admin@db/shop migrate
    """
    ops = open_app().ops
    pending = ops.pending_migrations()
    if sql:
        script = "\n".join(["BEGIN;", *pending, "COMMIT;"]) if pending else "-- The tables are up to date."
        return report({"pending": len(pending), "sql": script}, lambda: click.echo(script))
    ops.migrate()
    text = f"Applied {plural(len(pending), 'migration')}." if pending else "The tables are up to date."
    return report({"applied": len(pending)}, lambda: say(text))


@click.command()
@options.common
@click.option("--confirm-keep", is_flag=True, help="Let a shorter `keep` take effect before its week is over.")
@options.yes
def prune(confirm_keep: bool, yes: bool) -> None:
    """Delete the finished jobs whose `keep` is over. Workers also do this by themselves.

    \b
    Example: onceper --database jobs.db prune --yes
    """
    ops = open_app().ops
    ops.record_keeps()
    if expired := ops.count_expired(confirm_keep=confirm_keep):
        confirm(f"Delete {plural(expired)} for good?", yes)
    with progress("pruning", expired) as advance:
        deleted = ops.prune(confirm_keep=confirm_keep, progress=advance)
    report({"pruned": deleted}, lambda: say(f"Deleted {plural(deleted)}."))
    if held := ops.count_expired(confirm_keep=True) - ops.count_expired():
        click.echo(f"A longer `keep` of the past week holds {plural(held)}: to end it, pass --confirm-keep.", err=True)
