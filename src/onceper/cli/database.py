"""The commands that act on the database as a whole."""

import shlex

import click

from onceper.app import App
from onceper.cli import options
from onceper.cli.context import F, open_app
from onceper.cli.output import confirm, progress, report, say
from onceper.cli.status import show_pauses
from onceper.engine.cluster import prune as pruning
from onceper.engine.runtime import Runtime
from onceper.ops.pauses import pauses
from onceper.ops.status import plural


def _pause_options(command: F) -> F:
    scheduling = click.option("--scheduling", is_flag=True, default=None, help="Only making jobs from schedules.")
    working = click.option("--working", is_flag=True, default=None, help="Only starting jobs.")
    return options.common(click.argument("name", required=False)(scheduling(working(command))))


def _report_pauses(app: App, lead: str) -> None:
    now = pauses(app.registry)

    def show() -> None:
        show_pauses(now)
        undo = (shlex.join(["onceper", "resume", *filter(None, [pause.name])]) for pause in now)
        say(f"{lead} {'; '.join(dict.fromkeys(undo))}" if now else "Nothing is paused.")

    report({"pauses": now}, show)


@click.command()
@_pause_options
def pause(name: str | None, scheduling: bool | None, working: bool | None) -> None:
    """Stop scheduling and working on every replica, for one name or for all.

    Nothing is deleted, and runs in progress go on. With --scheduling, workers drain what is queued.

    \b
    Example: onceper pause digest --scheduling
    """
    app = open_app()
    app.pause(name, scheduling=scheduling, working=working)
    _report_pauses(app, "To undo:")


@click.command()
@_pause_options
def resume(name: str | None, scheduling: bool | None, working: bool | None) -> None:
    """Undo a pause that was given the same name, or none. It lists the pauses that remain.

    \b
    Example: onceper resume digest
    """
    app = open_app()
    app.resume(name, scheduling=scheduling, working=working)
    _report_pauses(app, "Still paused. To end that:")


@click.command()
@options.common
@click.option("--sql", is_flag=True, help="Print the SQL that is pending, and change nothing.")
def migrate(sql: bool) -> None:
    """Create or upgrade onceper's tables, for an app with migrate=False.

    \b
    Example: onceper --database postgresql://admin@db/shop migrate
    """
    store = Runtime(open_app().registry.runtime.named, migrate=not sql).store
    pending = store.database.pending()
    if sql:
        script = "\n".join(["BEGIN;", *pending, "COMMIT;"]) if pending else "-- The tables are up to date."
        return report({"pending": len(pending), "sql": script}, lambda: click.echo(script))
    store.names.pauses()  # the first use migrates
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
    app, deleted = open_app(), list[int]()
    runtime = app.registry.runtime
    pruning.record_keeps(runtime, app.life.plan().identified(runtime).handlers.values())
    if total := pruning.count_expired(runtime, confirmed=confirm_keep):
        confirm(f"Delete {plural(total)} for good?", yes)
    if confirm_keep:
        pruning.confirm_keeps(runtime)
    with progress("pruning", total) as advance:

        def count(jobs: int) -> None:
            deleted.append(jobs)
            advance(jobs)

        pruning.prune(runtime, progress=count)
    report({"pruned": sum(deleted)}, lambda: say(f"Deleted {plural(sum(deleted))}."))
    if held := pruning.count_expired(runtime, confirmed=True) - pruning.count_expired(runtime):
        click.echo(f"A longer `keep` of the past week holds {plural(held)}: to end it, pass --confirm-keep.", err=True)
