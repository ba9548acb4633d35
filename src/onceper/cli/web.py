"""`onceper web`, and the server that `run --web` and `demo --web` share."""

import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import click

from onceper.app import App
from onceper.cli.context import F, Failure, given, open_app, open_app_to_add_work, target_options
from onceper.support.extras import needs

HOST, PORT = "127.0.0.1", 8470


def server_options(command: F) -> F:
    for option in [
        click.option("--read-only", is_flag=True, help="The dashboard changes nothing."),
        click.option("--port", type=click.IntRange(0, 65535), help=f"The dashboard's; 0 for any. Default: {PORT}."),
        click.option("--host", help=f"Where the dashboard listens. Default: {HOST}."),
    ]:
        command = option(command)
    return command


def web_options(command: F) -> F:
    return click.option("--web", is_flag=True, help="Serve the dashboard too.")(server_options(command))


def server(
    web: bool, host: str | None, port: int | None, read_only: bool
) -> Callable[[App], AbstractContextManager[None]]:
    """What serves an app's dashboard for the length of a block. The port is taken now, before any work begins."""
    if not web:
        if host or port is not None or read_only:
            raise click.UsageError("--host, --port and --read-only are the dashboard's: add --web")
        return lambda app: nullcontext()
    with needs("web", "the dashboard"):
        import uvicorn
    from onceper.web import dashboard

    host, port = (host or HOST).strip("[]"), PORT if port is None else port
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Failure(f"the dashboard cannot listen on {host}:{port}: {error}; try another --port or --host") from None
    click.get_current_context().call_on_close(listener.close)
    reachable = {"0.0.0.0": HOST, "::": "::1"}.get(host, host)
    in_url = f"[{reachable}]" if ":" in reachable else reachable
    link = f"http://{in_url}:{listener.getsockname()[1]}/"

    @contextmanager
    def serving(app: App) -> Iterator[None]:
        chosen_token = os.environ.get("ONCEPER_WEB_TOKEN", "").strip()
        token = chosen_token or secrets.token_urlsafe(24)
        site = dashboard(app, token=token, read_only=read_only)
        # No access log, since the link that logs in holds the token.
        config = uvicorn.Config(
            site, access_log=False, log_config=None, log_level="warning", ws="none", timeout_graceful_shutdown=3
        )
        http = uvicorn.Server(config)
        thread = threading.Thread(target=http.run, args=([listener],), name="onceper-web", daemon=True)
        thread.start()
        # Output often ends in a log, so a token that outlives the process is not printed.
        click.echo(
            f"Dashboard: {link} (log in with $ONCEPER_WEB_TOKEN)"
            if chosen_token
            else f"Dashboard: {link}?token={token}"
        )
        try:
            yield
        finally:
            http.should_exit = True
            thread.join(5)

    return serving


@click.command()
@target_options
@server_options
def web(host: str | None, port: int | None, read_only: bool) -> None:
    """Serve the dashboard, the JSON API and the metrics, and run no jobs.

    It makes a token and prints a link that logs in. To choose the token, set $ONCEPER_WEB_TOKEN.

    \b
    Example: onceper --database jobs.db web
    """
    # It may create the database that the app names. One that was typed here may be mistyped, and is never created.
    app = open_app() if read_only or given("database") else open_app_to_add_work()
    received = []
    app.build()
    app.jobs.counts()  # a mistyped database fails here, and not on the first page
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: received.append(number))
    with server(True, host, port, read_only)(app):
        while not received:
            time.sleep(0.1)
