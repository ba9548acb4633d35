"""`onceper demo`."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from onceper.cli.context import Failure, given, target_options
from onceper.cli.web import server, web_options


@click.command()
@target_options
@click.option(
    "--customers", type=click.IntRange(1, 100_000), default=2000, show_default=True, help="How many get a digest."
)
@web_options
def demo(customers: int, web: bool, host: str | None, port: int | None, read_only: bool) -> None:
    """Send a weekly digest, kill a worker halfway, and count what arrived.

    It runs on a temporary SQLite file, or with --database in a PostgreSQL schema that it makes and drops.
    It ignores $ONCEPER_DATABASE_URL and $ONCEPER_APP. It exits 1 on any duplicate or loss.
    With --web it then adds other kinds of work, and serves the dashboard until Ctrl-C.

    \b
    Example: onceper demo --customers 500
    """
    if given("app"):
        raise Failure("the demo runs an app of its own: leave out --app")
    from onceper.demo import story

    serving = server(web, host, port, read_only)
    with _stop_on_signal() as stop, story.run(customers, given("database"), stop, with_shop=web) as played:
        with serving(played.app):
            while web and not stop.is_set():
                time.sleep(0.1)
        if not played.tally.passed:
            raise click.exceptions.Exit(1)


@contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """A signal only sets the event, so that none can cut the clean-up short. The exit status then names it."""
    from onceper.demo.story import Stopped

    stop, received = threading.Event(), []

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            stop.set()

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield stop
    except Stopped:
        raise Failure("the demo was interrupted", 128 + received[0]) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
