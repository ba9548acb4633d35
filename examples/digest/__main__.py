"""Runs the pages and a worker on loopback, with a local mailbox and a few customers to start with."""

import argparse
import os
import secrets
import socket
from datetime import timedelta

import uvicorn
from fastapi import Request, Response

from examples.digest.customers import Customers
from examples.digest.jobs import app, digest
from examples.digest.web import api, templates
from onceper.testing import Mailbox
from onceper.web import dashboard

SAMPLES = [
    ("paris@example.com", "Europe/Paris", "Monday", "08:00"),
    ("kolkata@example.com", "Asia/Kolkata", "Wednesday", "07:30"),
    ("new-york@example.com", "America/New_York", "Sunday", "18:00"),
]


def add_samples() -> None:
    """A week that has ended everywhere is sent at once, so that there are digests and a report to look at."""
    customers = app.resolve(Customers)
    if customers.is_empty():
        for sample in SAMPLES:
            customers.sign_up(*sample)
        app.replay(digest, app.clock.now() - timedelta(days=8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    try:
        listener = socket.create_server(("127.0.0.1", parser.parse_args().port))
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on that port: {error}")
    site, token = f"http://127.0.0.1:{listener.getsockname()[1]}", secrets.token_urlsafe(16)
    with Mailbox() as mailbox:
        os.environ.update(DIGEST_SITE=site, DIGEST_SMTP=mailbox.url)

        @api.get("/mailbox")
        def show_mailbox(request: Request) -> Response:
            return templates.TemplateResponse(request, "mailbox.html", {"mails": mailbox.messages[::-1]})

        api.mount("/jobs", dashboard(app, token=token))
        add_samples()
        print(f"Sign up:   {site}/\nMailbox:   {site}/mailbox\nDashboard: {site}/jobs/?token={token}", flush=True)
        uvicorn.Server(uvicorn.Config(api, log_level="warning")).run([listener])


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:  # uvicorn raises the signal again once it has stopped
        raise SystemExit(130) from None
