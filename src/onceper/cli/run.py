"""`onceper run`, and the options of any command that is a worker."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from onceper.app import STOP_SECONDS, App
from onceper.cli import logs
from onceper.cli.context import F, Failure, open_app, source_folders, target_options
from onceper.cli.options import DURATION
from onceper.cli.processes import FAILED, FINISHED, STARTED, Parent
from onceper.cli.reload import Reloader, is_the_worker
from onceper.cli.web import server, web_options
from onceper.dev import enable, hook_libraries
from onceper.errors import NotFound

MAX_PROCESSES = 256


def worker_options(command: F, stop_flag: str = "--timeout") -> F:
    """Pass their values on to `work`."""
    command = web_options(command)
    for option in [
        click.option(
            "--log-format",
            type=click.Choice(["text", "json"], case_sensitive=False),
            help="Default: text, unless the app sets up logging itself.",
        ),
        click.option(
            "--log-level",
            type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
            default="info",
            show_default=True,
        ),
        click.option(
            stop_flag,
            "timeout",
            type=DURATION,
            default=f"{STOP_SECONDS}s",
            show_default=True,
            help="How long a stop waits for runs.",
        ),
        click.option("--drain", is_flag=True, help="Do what is due, then exit: with 1 if something failed."),
        click.option("--only", metavar="NAME", multiple=True, help="Schedule and work on this name alone. Repeatable."),
        click.option(
            "--processes", type=click.IntRange(1, MAX_PROCESSES), metavar="N", default=1, help="Run this many workers."
        ),
    ]:
        command = option(command)
    return command


def work(
    load: Callable[[], App],
    *,
    processes: int,
    only: Sequence[str],
    drain: bool,
    timeout: float,
    log_level: str,
    log_format: str | None,
    web: bool,
    host: str | None,
    port: int | None,
    read_only: bool,
) -> None:
    """Be a worker, or the parent of several. Each worker's process calls `load` for its app."""
    child = Parent(processes, timeout, log_format, restarts=not drain).fork() if processes > 1 else None
    app = load()
    logs.set_up(log_level, log_format)
    try:
        app.plan(only)  # so that a mistake is reported before the dashboard takes its port
    except NotFound as error:  # Its usual exit status would say that a drain's job has failed.
        raise Failure(str(error)) from None
    if child:
        app.ops.check_shared("--processes")
    if child and child.number > 0:  # only the first serves the dashboard
        web, host, port, read_only = False, None, None, False
    on_ready, hurry = (partial(child.report, STARTED), child.hurry) if child else (None, None)
    with server(web, host, port, read_only)(app):
        try:
            exit_status = app.run_worker(timeout, only=only, drain=drain, on_ready=on_ready, hurry=hurry)
        except Exception:
            if child:
                child.report(FAILED)
            raise
    if child:
        child.report(FINISHED)
    if drain:
        click.get_current_context().exit(exit_status)


@click.command()
@target_options
@worker_options
@click.option("--dev", is_flag=True, help="Record each run's SQL, log lines and error, for the dashboard.")
@click.option("--reload", is_flag=True, help="Restart gracefully when a Python file changes. For development.")
def run(dev: bool, reload: bool, **options: Any) -> None:
    """Schedule and work until SIGTERM or SIGINT.

    \b
    Example: onceper --app jobs:app run --processes 4
    """
    if reload and options["drain"]:
        raise click.UsageError("--drain exits when its work is done, so it cannot go with --reload")
    if reload and not is_the_worker():
        Reloader(source_folders(), options["timeout"]).run()
        return

    def load() -> App:
        if dev:
            hook_libraries()  # before the user's module opens its connections
        app = open_app(needs_code=True, migrate=True)
        if dev:
            enable(app)
        return app

    work(load, **options)
