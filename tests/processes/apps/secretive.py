"""Deliveries with $MARKER in every part of the request, and handlers that fail with its URL in their hands."""

import logging
import os

import aiohttp

from onceper import App, JobRecord, Request, Run
from tests.processes.apps.common import RECEIVER, settings

MARKER = os.environ["MARKER"]
app = App(**settings())


def url(subject):
    origin = {"refused": os.environ["CLOSED"], "malformed": "http://127.0.0.1:port"}.get(subject, RECEIVER)
    return f"{origin.replace('://', f'://user:{MARKER}@')}/hooks/{MARKER}?token={MARKER}"


async def send(subject: str) -> Request:
    if subject == "raises":
        raise RuntimeError(f"cannot use {url(subject)}") from OSError(f"cannot reach {url(subject)}")
    header = f"{MARKER}\n" if subject == "bad-header" else MARKER
    return Request(url(subject), json={"token": MARKER}, headers={"X-Account": header})


digest = app.delivery(send, name="digest", attempts=1, timeout="2s", allow_private=True)
blocked = app.delivery(send, name="blocked")
asked = app.delivery(send, name="asked", timeout="2s", settle="0.1s", allow_private=True)


@asked.lookup
async def ask(run: Run) -> bool:
    async with aiohttp.ClientSession(raise_for_status=True) as session, session.get(url("")):
        return True


@app.fan_out(digest, "0 8 * * MON", period="week")
def subjects():
    return os.environ["SUBJECTS"].split()


@app.on_trouble
def tell(record: JobRecord) -> None:
    logging.getLogger("pager").warning("trouble: %r", record)
