"""The commands about schedules in code."""

from datetime import UTC, datetime

import click

from onceper.cli import options
from onceper.cli.context import Failure, open_app, with_place
from onceper.cli.output import report, say, say_queued, table
from onceper.errors import OnceperError
from onceper.ops.door import operator
from onceper.ops.status import plural
from onceper.ops.upcoming import upcoming


@click.command()
@options.common
def check() -> None:
    """Build the app and list its mistakes. It opens no database.

    \b
    Example: onceper --app jobs:app check
    """
    ops = open_app(needs_code=True).ops
    mistakes = ops.mistakes()

    def show() -> None:
        for line in mistakes or [f"No mistakes in {plural(ops.count_definitions(), 'function')}."]:
            say(line)

    report({"ok": not mistakes, "mistakes": mistakes}, show, ok=not mistakes)


@click.command()
@options.common
def crons() -> None:
    """List each cron and fan-out, with its function and its next and last run.

    \b
    Example: onceper --database jobs.db crons
    """
    found = open_app().ops.all_crons()
    rows = [
        [
            cron.name,
            cron.spec.removeprefix(f"CRON_TZ={cron.zone} ") + (" (local)" if cron.local else ""),
            cron.zone,
            cron.function,
            "retired" if cron.retired else "paused" if cron.paused else cron.next_run_at,
            cron.last_started_at,
            cron.last_outcome,
            (cron.last_error or "").partition("\n")[0][:80],
        ]
        for cron in found
    ]
    report(found, lambda: table(["name", "schedule", "zone", "function", "next", "last", "outcome", "error"], rows))


@click.command("run-now")
@options.common
@click.argument("name")
@options.run_key
def run_now(name: str, key: str | None) -> None:
    """Run a cron now, unless it is running.

    With --app it runs here, and exits 1 if it fails. Without, a live worker is asked to run it.

    \b
    Example: onceper --app jobs:app run-now purge
    """
    app = open_app()
    if not app.ops.has_code():
        run = app.ops.queue_run(name, key=key)
        return report({"name": name, "key": run.key, "state": "queued"}, lambda: say_queued(run))
    try:
        app.run_cron(name, key=key, by=operator())
    except OnceperError:
        raise
    except (Exception, SystemExit) as error:
        raise Failure(f"{name} failed: {with_place(error)}", 1) from None
    return report({"name": name, "state": "done"}, lambda: say(f"{name} is done."))


@click.command()
@options.common
@click.argument("name")
def retire(name: str) -> None:
    """Stop expecting the ticks of a cron or fan-out that was removed for good.

    Workers do this by themselves for their own app's. Code that has the schedule brings it back.

    \b
    Example: onceper --database jobs.db retire purge
    """
    open_app().ops.retire(name)
    report({"name": name, "retired": True}, lambda: say(f"Retired {name}."))


@click.command("next")
@options.common
@click.argument("spec")
@click.option("--zone", help="Default: the spec's, else this process's.")
@click.option("-n", "count", type=click.IntRange(1, 1000), default=5, show_default=True, help="How many runs.")
@click.option("--after", type=options.INSTANT, help="Default: now.")
def next_runs(spec: str, zone: str | None, count: int, after: datetime | None) -> None:
    """Explain a spec and list its next runs, marking clock changes.

    \b
    Example: onceper next "30 2 * * *" --zone Europe/Paris -n 3
    """
    found = upcoming(spec.replace("\\n", "\n"), zone, after or datetime.now(UTC), count)

    def show() -> None:
        say(f"{found.description} ({found.zone})", "bold")
        for run in found.runs:
            when = f"{datetime.fromisoformat(run.local):%a} {run.local}"
            say(f"{when}  {run.note}" if run.note else when)
        if len(found.runs) < count:
            say("The schedule is over then." if found.runs else "The schedule is over.")

    report(found, show)
