"""The app that the workers run: a job of each kind, fan-outs that come in waves, and a cron.

The last release runs this module too, with `released` set, so the newer names are not imported from `onceper`.
"""

import os
import re
import time
import zlib
from contextlib import closing
from datetime import UTC, datetime
from email.message import EmailMessage
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from zoneinfo import ZoneInfo

import onceper
from onceper import App, Request, Run

REQUESTS = ("looked_up", "deduped", "neither")  # made by enqueue, by rules and by fan-outs
ENQUEUED = ("mail", "call", "plain", "ordered")  # made by enqueue alone, and pruned
FANNED_OUT = (*REQUESTS, "renamed")
KINDS = (*FANNED_OUT, *ENQUEUED, "local")
UNGUARDED = ("neither", "mail", "call")  # only an operator can settle their doubt
ON_THREADS = ("call", "plain")

LEASE = TIMEOUT = 2  # seconds; a lookup waits one more timeout
LONG_RUN = 5  # seconds that one plain job in a hundred works before it sends
OUTLASTING_RUN = 12  # the same for the first try of those in a partition: longer than a takeover and a lookup's wait
ORDERED_SUBJECTS = 200
ZONES = ["Pacific/Pago_Pago", "America/St_Johns", "Europe/Paris", "Asia/Kathmandu", "Pacific/Kiritimati"]


class Settings(NamedTuple):
    port: int
    mail_port: int
    waves: list  # the instants of the fan-outs
    wave_size: int
    local_size: int
    sign_ups: str  # a file that comes to hold the instant at which the local fan-out's subjects sign up
    keep: float
    careless: bool = False  # the lookup of `looked_up` always says no, which must be caught
    released: bool = False  # only what the last release can run
    deploys: int = 0

    def changes(self, turn):
        """How often the change that every fourth deploy makes, from the `turn`-th on, has been made."""
        return (self.deploys + 4 - turn) // 4


def lasting(key):
    """A job's key, less what deploys add to its name."""
    return re.sub(r"^(\w+?)_v\d+:", r"\1:", key)


def subjects(wave, size):
    return [f"wave{wave}-{number}" for number in range(size)]


def local_ticks(settings):
    """Each subject of the local fan-out, with its tick in its own zone. They are spread as the waves are."""
    if not (sign_ups := Path(settings.sign_ups)).exists():
        return {}
    waves = [int(sign_ups.read_text()) + at - settings.waves[0] + 2 for at in settings.waves]
    return {
        f"far-{number}": datetime.fromtimestamp(waves[number % len(waves)], ZoneInfo(ZONES[number % len(ZONES)]))
        for number in range(settings.local_size)
    }


def build(database, settings, clock=None):
    app, url = (
        App(database, zone="UTC", lease=LEASE, concurrency=60, clock=clock),
        f"http://127.0.0.1:{settings.port}/",
    )
    guarded = {"timeout": TIMEOUT, "backoff": 0.2, "allow_private": True}

    def call(method, path, headers):
        with closing(HTTPConnection("127.0.0.1", settings.port, timeout=10)) as connection:
            connection.request(method, path, headers=headers)
            return connection.getresponse().status

    def post(headers):
        status = call("POST", "/", headers)
        if status != 200:
            raise (onceper.Retry if status == 429 else onceper.Unknown)(f"the receiver answered {status}")

    def signed(run):
        return {"Job": lasting(run.key), "Pid": str(os.getpid()), "Built": str(time.monotonic())}

    def send(payload: str, run: Run) -> Request:
        return Request(url, json=payload, headers=signed(run))

    async def send_from_the_loop(payload: str, run: Run) -> Request:
        return send(payload, run)

    def ask(run: Run) -> bool:
        is_careless = settings.careless and run.name == "looked_up"
        return not is_careless and call("GET", f"/{quote(lasting(run.key))}", {}) == 200

    jobs = {
        "looked_up": app.delivery(send, name="looked_up", **guarded),
        "deduped": app.delivery(send_from_the_loop, name="deduped", dedupes_for="24h", **guarded),
        "neither": app.delivery(send_from_the_loop, name="neither", **guarded),
        "renamed": app.delivery(send, name=f"renamed_v{settings.changes(1)}", **guarded),
    }
    jobs["looked_up"].lookup(ask)
    jobs["renamed"].lookup(ask)

    @app.cron("@every 1s", name=f"tick_v{settings.changes(2)}")
    def tick(run: Run) -> None:
        call("POST", "/", signed(run))

    def fan_out(wave, at):
        def listing():
            return subjects(wave, settings.wave_size)

        edited = at + settings.changes(3) % 2
        at = edited if edited // 86400 == at // 86400 else at
        daily = f"DTSTART:{datetime.fromtimestamp(at, UTC):%Y%m%dT%H%M%SZ}\nRRULE:FREQ=DAILY"
        name = f"wave{wave}_v{settings.changes(4)}"
        app.fan_out(jobs[FANNED_OUT[wave % len(FANNED_OUT)]], daily, period="day", name=name)(listing)

    for wave, at in enumerate(settings.waves):
        fan_out(wave, at)
    if settings.released:
        return app, jobs

    @app.delivery(name="mail", keep=settings.keep, **guarded)
    def mail(payload: str, run: Run) -> onceper.Email:
        message = EmailMessage()
        for name, value in {"From": "shop@example.com", "To": "ann@example.com", **signed(run)}.items():
            message[name] = value
        message.set_content(payload)
        return onceper.Email(message, server=f"smtp://127.0.0.1:{settings.mail_port}")

    @app.delivery(name="call", keep=settings.keep, timeout=TIMEOUT, backoff=0.2)
    def through_an_sdk(payload: str, run: Run) -> onceper.Call:
        return onceper.Call(post, signed(run))

    @app.job(name="plain", keep=settings.keep, backoff=0.2, settle=2 * TIMEOUT)
    def plain(payload: str, run: Run) -> None:
        headers, is_long = signed(run), zlib.crc32(payload.encode()) % 100 == 0
        outlasts = payload.startswith("outlasting") and run.attempt == 1
        if not run.cancelled.wait(OUTLASTING_RUN if outlasts else LONG_RUN * is_long):
            post(headers)

    def subject_of(payload):
        return f"account-{number_of(payload) % ORDERED_SUBJECTS}"

    ordered = app.delivery(send, name="ordered", keep=settings.keep, subject=subject_of, ordered=True, **guarded)
    local = app.delivery(send_from_the_loop, name="local", **guarded)
    for job in (plain, ordered, local):
        job.lookup(ask)

    @app.fan_out(local, "0 0 * * *", period="day", local=True, relist=2 + settings.local_size // 300, name="everywhere")
    def everywhere():
        for subject, at in local_ticks(settings).items():
            once = f"DTSTART:{at:%Y%m%dT%H%M%S}\nRRULE:FREQ=DAILY;COUNT=1"
            yield onceper.Subject(subject, zone=at.tzinfo.key, schedule=once)

    return app, jobs | {"mail": mail, "call": through_an_sdk, "plain": plain, "ordered": ordered, "local": local}


def number_of(order):
    return int(order.rpartition("-")[2])
