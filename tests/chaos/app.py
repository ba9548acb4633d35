"""The app that the workers run: a delivery of each kind, fan-outs that come in waves, and a cron."""

import os
import time
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from urllib.parse import quote

from onceper import App, Request, Run

KINDS = ("looked_up", "deduped", "neither")
LEASE = TIMEOUT = 2  # seconds; a lookup waits one more timeout


def subjects(wave, size):
    return [f"wave{wave}-{number}" for number in range(size)]


def build(database, *, port, waves, wave_size, careless=False, clock=None):
    """`waves` are the instants of the fan-outs. With `careless` the lookup always says no, which must be caught."""
    app = App(database, zone="UTC", lease=LEASE, clock=clock)

    def call(method, path, headers):
        with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            connection.request(method, path, headers=headers)
            return connection.getresponse().status

    def signed(run):
        return {"Job": run.key, "Pid": str(os.getpid()), "Built": str(time.monotonic())}

    def send(payload: str, run: Run) -> Request:
        return Request(f"http://127.0.0.1:{port}/", json=payload, headers=signed(run))

    options = {"timeout": TIMEOUT, "backoff": 0.2, "allow_private": True}
    jobs = {
        kind: app.delivery(send, name=kind, dedupes_for="24h" if kind == "deduped" else None, **options)
        for kind in KINDS
    }

    @jobs["looked_up"].lookup
    def ask(run: Run) -> bool:
        return not careless and call("GET", f"/{quote(run.key)}", {}) == 200

    @app.cron("@every 1s", name="tick")
    def tick(run: Run) -> None:
        call("POST", "/", signed(run))

    def fan_out(wave, at):
        def listing():
            return subjects(wave, wave_size)

        daily = f"DTSTART:{datetime.fromtimestamp(at, UTC):%Y%m%dT%H%M%SZ}\nRRULE:FREQ=DAILY"
        app.fan_out(jobs[KINDS[wave % 3]], daily, period="day", name=f"wave{wave}")(listing)

    for wave, at in enumerate(waves):
        fan_out(wave, at)
    return app, jobs
