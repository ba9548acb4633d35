"""onceper, through its public API: typed payloads, unique keys, finished rows kept, default settings."""

import itertools
import queue
import random
import re
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import BaseModel

from bench.common import analyze, latencies, stopwatch
from bench.sides import BACKLOG, COMMITS, EMAILS, IN_FLIGHT, PING_GAP, PINGS, REQUESTS, SINGLES, WARM_UP, letter
from onceper import App, Email, Request, Run
from onceper.store.claims import Claim
from onceper.store.workers import WorkerRow
from tests.support import connect


class Order(BaseModel):
    id: int


def fill(job, count, first=0, subjects=0):
    orders = (Order(id=n) for n in range(first, first + count))
    subject = (lambda order: f"customer-{order.id % subjects}") if subjects else None
    job.enqueue_many(orders, key=lambda order: f"order-{order.id}", subject=subject)


def counting(app, count, style="async"):
    """Register a job that does nothing. The event is set at its `count`-th call."""
    calls, enough = itertools.count(1), threading.Event()

    def plain(order: Order) -> None:
        if next(calls) == count:
            enough.set()

    async def awaited(order: Order) -> None:
        if next(calls) == count:
            enough.set()

    return app.job(awaited if style == "async" else plain, name="work"), enough


def worked_off(app, enough, count):
    """Jobs a second, from the start of the worker until the database has the last outcome."""
    with stopwatch() as seconds, app:
        enough.wait()
        while app.jobs.counts()["done"] < count:
            time.sleep(0.001)
        return count / seconds()


def drain(database, style="async", concurrency=IN_FLIGHT, subjects=0, if_unknown="hold"):
    app = App(database, concurrency=int(concurrency), defaults={"if_unknown": if_unknown})
    job, enough = counting(app, BACKLOG, style)
    fill(job, BACKLOG, subjects=int(subjects))
    analyze(database)
    return worked_off(app, enough, BACKLOG)


def sql_alone(database):
    """The statements of a drain with no worker around them, which no tuning of Python can beat."""
    app = App(database)
    job, _ = counting(app, 0)
    fill(job, BACKLOG)
    analyze(database)
    store, worker, rows = app.registry.runtime.store, "host-12345-0123abcd", None
    store.workers.add(WorkerRow(worker, "host", 12345, IN_FLIGHT, 3600, time.time(), time.time()), [])
    with stopwatch() as seconds:
        while rows != []:
            now, since = time.time(), min(row.run_at for row in rows) if rows else 0
            claim = Claim(job.lane, IN_FLIGHT, "{}", None, False, since)
            finished = [(row, now) for row in rows or ()]
            [rows] = store.jobs.exchange(worker=worker, now=now, finished=finished, claims=[claim]).claimed
        return BACKLOG / seconds()


def bulk(database):
    job, _ = counting(app := App(database), 0)
    app.jobs.counts()
    with stopwatch() as seconds:
        fill(job, BACKLOG)
    return BACKLOG / seconds()


def single(database):
    job, _ = counting(App(database), 0)
    job.enqueue(Order(id=-1))
    with stopwatch() as seconds:
        for n in range(SINGLES):
            job.enqueue(Order(id=n), key=f"order-{n}")
    return SINGLES / seconds()


def latency(database):
    """The worker and the producer are two apps with their own connections, so the news goes through the server."""
    worker, taken = App(database), []

    @worker.job
    async def ping(sent: float) -> None:
        taken.append(time.perf_counter() - sent)

    produce = App(database).job(ping.function.call)
    with worker:
        for n in range(PINGS):
            time.sleep(PING_GAP)
            produce.enqueue(time.perf_counter(), key=str(n))
        while len(taken) < PINGS:
            time.sleep(PING_GAP)
    return latencies(taken[WARM_UP:])


def after_commit(database):
    """Each job is enqueued in a transaction that stays open for a while, and the worker has fallen idle by then."""
    worker, dice, taken, started = App(database), random.Random(1), [], queue.SimpleQueue()

    @worker.job
    async def ping(number: int) -> None:
        started.put(time.perf_counter())

    produce = App(database).job(ping.function.call)
    with worker, closing(connect(database)) as connection:
        for number in range(COMMITS):
            produce.enqueue(number, connection=connection)
            time.sleep(dice.uniform(0, 0.1) if number % 10 else dice.uniform(1, 1.5))
            committed = time.perf_counter()
            connection.commit()
            taken.append(started.get() - committed)
    return latencies(taken[1:])


def deliver(database, url):
    app, calls, enough = App(database, concurrency=IN_FLIGHT), itertools.count(1), threading.Event()

    @app.delivery(allow_private=True)
    async def send(order: Order) -> Request:
        if next(calls) == REQUESTS:
            enough.set()
        return Request(url, json={"id": order.id})

    fill(send, REQUESTS)
    analyze(database)
    return worked_off(app, enough, REQUESTS)


def email(database, server):
    app, calls, enough = App(database, concurrency=IN_FLIGHT), itertools.count(1), threading.Event()

    @app.delivery(allow_private=True)
    async def send(order: Order) -> Email:
        if next(calls) == EMAILS:
            enough.set()
        return Email(letter(order.id), server=server)

    fill(send, EMAILS)
    analyze(database)
    return worked_off(app, enough, EMAILS)


def worker(database):
    counting(app := App(database), 0)
    app.run()


def digest(database, url, customers):
    """The tick is a few seconds away on the real clock. It reads /proc, so it needs Linux."""
    app, tick = App(database, zone="UTC", concurrency=IN_FLIGHT), datetime.now(UTC) + timedelta(seconds=4)

    @app.delivery(allow_private=True)
    async def send(customer: str, run: Run) -> Request:
        return Request(url, json={"customer": customer, "week": str(run.period)})

    @app.fan_out(send, f"DTSTART:{tick:%Y%m%dT%H%M%SZ}\nRRULE:FREQ=WEEKLY", period="week")
    def everyone() -> Iterable[str]:
        return (f"customer-{number}" for number in range(int(customers)))

    with app:
        while (counts := app.jobs.counts("send"))["done"] < int(customers):
            assert not counts["failed"] + counts["unknown"], counts
            time.sleep(0.2)
        taken = time.time() - int(tick.timestamp())
    peak = int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    return f"{taken:.0f} s, with {peak:.0f} MB at most"
