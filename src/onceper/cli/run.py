"""`onceper run`."""

import logging

import click

from onceper.cli.context import open_app, target_options
from onceper.cli.options import DURATION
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
def run(timeout: float, log_level: str) -> None:
    """Schedule and work until SIGTERM or SIGINT.

    \b
    Example: onceper --app jobs:app run
    """
    app = open_app(needs_code=True, migrate=True)
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(handlers=[handler], level=log_level.upper())  # does nothing if the app set up its own
    logging.getLogger("onceper").setLevel(log_level.upper())
    app.run(timeout)
