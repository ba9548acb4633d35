"""One weekly delivery to each kind of receiver. With $CALL_AT, each listing calls the receiver before that subject."""

import os

from onceper import App, Request, Run
from tests.processes.apps.common import RECEIVER, ask_receiver, call, settings

app = App(**settings())
OPTIONS = {"attempts": 3, "timeout": os.environ.get("TIMEOUT", "30s"), "allow_private": True}


@app.delivery(dedupes_for="24h", **OPTIONS)
def dedupes(subject: str) -> Request:
    return Request(os.environ["DEDUPES"], json=subject)


@app.delivery(**OPTIONS)
def asked(subject: str) -> Request:
    return Request(RECEIVER, json=subject)


asked.lookup(ask_receiver)


@app.delivery(**OPTIONS)
def neither(subject: str) -> Request:
    return Request(os.environ["NEITHER"], json=subject)


def subjects(run: Run):
    for number, subject in enumerate(os.environ["SUBJECTS"].split()):
        if str(number) == os.environ.get("CALL_AT"):
            call(run.key)
        yield subject


for job in (dedupes, asked, neither):
    app.fan_out(job, "0 8 * * MON", period="week", name=f"list_{job.name}")(subjects)
