"""More work of the same shop, with a past and some trouble, so that every page has something to show."""

import itertools
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from onceper import App, Period, Request, Run, Subject
from onceper.engine.runtime import Runtime
from onceper.testing import Clock, Received, Receiver, run_until

ZONES = ("Europe/Paris", "America/New_York", "Asia/Tokyo", "Australia/Sydney")
CUSTOMERS = [f"customer-{number}" for number in range(1, 13)]
WITH_A_GAP, FORBIDDEN, DOUBTFUL, PAUSED = "customer-1", "customer-3", "customer-4", "customer-5"
BEHIND_A_DEAD_HOST = ("customer-6", "customer-7", "customer-8")

_NAMES = ("webhook", "summary", "customers_at_home", "export", "purge_carts")


def _answer(request: Received) -> int:
    if request.path == f"/hooks/{FORBIDDEN}" and request.json["order"] % 5 == 0:
        return 403
    return 500 if request.path == f"/hooks/{DOUBTFUL}" and request.json["order"] % 29 == 0 else 200


class Shop:
    def __init__(self, app: App, url: str, dead_url: str) -> None:
        self._app = app
        self._orders = itertools.count(1000)
        self._is_host_dead = self._has_gap = False

        @app.delivery(subject=lambda event: event["customer"], allow_private="127.0.0.1/32")
        def webhook(event: dict[str, str | int]) -> Request:
            is_cut_off = self._is_host_dead and event["customer"] in BEHIND_A_DEAD_HOST
            return Request(f"{dead_url if is_cut_off else url}/hooks/{event['customer']}", json=event)

        @app.delivery(allow_private="127.0.0.1/32")
        def summary(customer: str, run: Run) -> Request:
            return Request(f"{url}/summaries/{customer}", json={"day": str(run.period.previous)})

        @app.fan_out(summary, "0 8 * * *", period="day", local=True, relist="12h")
        def customers_at_home(period: Period) -> Iterator[Subject]:
            for customer, zone in zip(CUSTOMERS, itertools.cycle(ZONES)):
                if not (self._has_gap and customer == WITH_A_GAP):
                    yield Subject(customer, zone=zone)

        @app.job(subject=lambda customer: customer, result=True)
        def export(customer: str, run: Run) -> dict[str, str | int]:
            run.progress(1200, 1200, "invoices written")
            return {"file": f"{customer}.csv", "rows": 1200}

        @app.cron("0 */6 * * *")
        def purge_carts() -> None:
            """It stands for any chore."""

        self._webhook, self._export = webhook, export

    def live_through(self, now: datetime) -> None:
        """A week of daily summaries, and then an hour of orders."""
        app = self._app
        app.rules.create(self._export, WITH_A_GAP, "0 6 * * MON", key="weekly-export")
        for days_ago in (5, 2):
            run_until(app, now - timedelta(days=days_ago))
            self._has_gap = not self._has_gap
        for minutes_ago in range(60, 0, -1):
            run_until(app, now - timedelta(minutes=minutes_ago))
            self._is_host_dead = minutes_ago <= 8
            if minutes_ago == 3:
                app.pause(self._webhook, subject=PAUSED, by="support")
            customers = itertools.islice(itertools.cycle(CUSTOMERS), 8 + minutes_ago * 7 % 11)
            self._webhook.enqueue_many(
                [{"customer": customer, "order": next(self._orders)} for customer in customers],
                key=lambda event: f"order-{event['order']}",
            )
        self._export.enqueue(WITH_A_GAP, key="first", priority=10)
        self._export.enqueue(WITH_A_GAP, key="tomorrow", delay="1d")
        run_until(app, now)


@contextmanager
def trading(app: App, database: str) -> Iterator[None]:
    """Add the shop to the demo's app, play its past on a virtual clock, and then work on in this process."""
    now, log = app.clock.now(), logging.getLogger("onceper")
    clock, level = Clock(now - timedelta(days=8)), log.level
    # A port that is held but not listened on refuses every connection.
    with Receiver(script=_answer) as receiver, socket.socket() as dead_host:
        dead_host.bind(("127.0.0.1", 0))
        shop = Shop(app, receiver.url, f"http://127.0.0.1:{dead_host.getsockname()[1]}")
        log.setLevel(logging.CRITICAL)  # the trouble is on purpose
        try:
            app.registry.use(Runtime(database, clock))
            app.start_worker(_NAMES)
            shop.live_through(now)
            app.stop()
            app.registry.use(Runtime(database))
            app.start()
            yield
        finally:
            app.stop(0)
            log.setLevel(level)
