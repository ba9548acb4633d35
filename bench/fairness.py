"""Whether one customer can make the others wait. One worker, with default settings."""

import argparse
import itertools
import logging
import threading
import time
from contextlib import ExitStack

from bench.common import databases, stopwatch
from onceper import App, Request
from onceper.testing import Receiver, Reply, run_until, sandbox
from tests.support import sql, until

DRAINED = 20_000


def insert(database, prefix, count, lane, run_at, subject="NULL", held_by="NULL"):
    """In SQL, since it is quicker. `subject` and `held_by` are expressions of the job's number `n`."""
    App(database).jobs.counts()
    sql(
        database,
        f"""INSERT INTO onceper_jobs (key, name, kind, payload, created_at, lane, run_at, subject, held_by)
        WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})
        SELECT 'work:{prefix}-' || n, 'work', 'keyed', '0', {run_at}, '{lane}', {run_at} + n / 1e5, {subject}, {held_by}
        FROM numbers""",
    )


def drain_rate(database):
    app, done, enough = App(database), itertools.count(1), threading.Event()

    @app.job
    async def work(payload: int) -> None:
        if next(done) == DRAINED:
            enough.set()

    with app, stopwatch() as seconds:
        enough.wait()
    return DRAINED / seconds()


def best_rates(*each):
    """The drains take turns, so that whatever else the machine does slows them alike."""
    rounds = [[drain_rate(database) for database in each] for _ in range(3)]
    return [max(rates) for rates in zip(*rounds, strict=True)]


def hanging(new_database, size):
    """10 origins hang with 200 jobs each, ahead of 100 healthy customers. It takes two minutes each way."""
    for label, subject in (("with subjects", lambda event: event[0]), ("without", None)):
        with ExitStack() as stack:
            hung = [stack.enter_context(Receiver(script=lambda _: Reply(hold=threading.Event()))) for _ in range(10)]
            healthy, app = stack.enter_context(Receiver()), App(new_database())
            urls = [one.url for one in hung] + [healthy.url] * 100
            hook = app.delivery(
                lambda event, urls=urls: Request(urls[event[0]]), name="hook", subject=subject, allow_private=True
            )
            hook.enqueue_many([[customer, n] for customer in range(110) for n in range(200 if customer < 10 else 1)])
            with stopwatch() as seconds:
                app.start()
                healthy.wait_for(100, 120)
                served = seconds()
                time.sleep(max(0, 120 * size - served))
            in_doubt = max(len(app.jobs.list(state="unknown", origin=one.url)) for one in hung)
            app.stop(0)
        yield f"{label}, the healthy are served in {served:.2f} s, and an origin has at most {in_doubt} in doubt"


def backlog(new_database, size):
    """One subject has a million jobs due."""
    plain, one, count = new_database(), new_database(), max(int(1e6 * size), 5 * DRAINED)
    insert(plain, "due", count, "work:1", time.time() - 60)
    insert(one, "due", count, "work:1:turns", time.time() - 60, "'big'")
    base, rate = best_rates(plain, one)
    yield f"alone it drains {rate:,.0f} jobs/s, {rate / base:.0%} of the rate with no subject"

    app, waits = App(one), []

    @app.job
    async def work(enqueued_at: float) -> None:
        if enqueued_at:
            waits.append(time.time() - enqueued_at)

    with app:
        for customer in range(100):
            work.enqueue(time.time(), subject=customer)
        until(lambda: len(waits) == 100)
    yield f"100 others each start within {1000 * max(waits):.0f} ms"


def bystanders(new_database, size):
    """A million subjects have a job due next week, 5,000 are paused and 5,000 rest."""
    without, crowded, now = new_database(), new_database(), time.time()
    for database in (without, crowded):
        insert(database, "due", 4 * DRAINED, "work:1:turns", now - 60, "'c' || (n % 1000)")
    insert(crowded, "later", int(1e6 * size), "work:1:later", now + 7 * 86400, "'c' || n")
    insert(crowded, "paused", 5000, "work:1:paused", now - 60, "'p' || n")
    insert(crowded, "resting", 5000, "work:1:resting", now - 60, "'r' || n", "'subject:r' || n")
    held = "FROM onceper_jobs WHERE state = 'queued' AND lane = 'work:1:{}'"
    sql(crowded, f"INSERT INTO onceper_subject_pauses SELECT name, subject, 0, '' {held.format('paused')}")
    sql(
        crowded,
        f"""INSERT INTO onceper_rests SELECT name, held_by, 5, '', '', '', 'http_500', {now}, {now}, {now + 3600}, 600,
        '', 0, 1 {held.format("resting")}""",
    )
    base, rate = best_rates(without, crowded)
    yield f"1,000 others drain at {rate:,.0f} jobs/s, {rate / base:.0%} of their rate without them"
    with stopwatch() as seconds:
        App(crowded).status()
    yield f"status takes {1000 * seconds():.0f} ms"


def outage(new_database, size):
    """The one provider behind a fan-out of 100,000 answers 500 for an hour, on the virtual clock."""
    app, count, status = App(zone="UTC"), int(100_000 * size), [500]
    with Receiver(script=lambda _: status[0]) as provider, sandbox(app, "2026-10-19T07:59Z", database=new_database()):
        digest = app.delivery(lambda customer: Request(provider.url), name="digest")
        app.fan_out(digest, "0 8 * * MON", period="week", name="customers")(lambda period: range(count))
        run_until(app, "2026-10-19T09:00Z", timeout="1h")
        status[0] = 200
        run_until(app, "2026-10-19T09:11Z", timeout="1h")
        counts = app.jobs.counts("digest")
    yield f"{counts['unknown']} in doubt, {counts['done']:,} done and {counts['queued']} left"


def ramp(new_database, size):
    """One healthy origin answers in 100 ms."""
    arrivals, app = [], App(new_database())
    with Receiver(script=lambda _: arrivals.append(time.monotonic()) or Reply(delay=0.1)) as receiver:
        app.delivery(lambda n: Request(receiver.url), name="hook", allow_private=True).enqueue_many(range(1000))
        with app:
            receiver.wait_for(1000, 120)
    in_flight = [sum(at - 0.1 < other <= at for other in arrivals) for at in arrivals]
    most = max(in_flight)
    yield f"at most {most} in flight, first after {arrivals[in_flight.index(most)] - arrivals[0]:.2f} s"


def main():
    cases = {case.__name__: case for case in (hanging, backlog, bystanders, outage, ramp)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--size", type=float, default=1, help="a share of the full size")
    arguments = parser.parse_args()
    logging.disable()
    for kind, new_database in databases():
        for name in arguments.cases:
            for line in cases[name](new_database, arguments.size):
                print(f"{kind}, {name}: {line}", flush=True)


if __name__ == "__main__":
    main()
