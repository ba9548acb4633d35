"""`onceper run`."""

import logging

import click

from onceper.cli.context import open_app, target_options
from onceper.cli.options import DURATION
from onceper.cli.web import server, web_options
from onceper.dev import enable
from onceper.redact import printable


class _Plain(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n")


@click.command()
@target_options
@click.option("--timeout", type=DURATION, default="30s", show_default=True, help="How long a stop waits for runs.")
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
)
@click.option("--dev", is_flag=True, help="Record each run's SQL, log lines and error, for the dashboard.")
@web_options
def run(
    timeout: float, log_level: str, dev: bool, web: bool, host: str | None, port: int | None, read_only: bool
) -> None:
    """Schedule and work until SIGTERM or SIGINT.

    \b
    Example: onceper --app jobs:app run
    """
    if dev:
        from onceper.dev import capture

        capture.install()  # before the user's module opens its connections
    app = open_app(needs_code=True, migrate=True)
    if dev:
        enable(app)
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(handlers=[handler], level=log_level.upper())  # does nothing if the app set up its own
    logging.getLogger("onceper").setLevel(log_level.upper())
    app.build()
    with server(web, host, port, read_only)(app):
        app.run(timeout)
