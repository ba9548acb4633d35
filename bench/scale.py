"""Whether cost grows with size. Each measurement is made at a tenth of its full size, and at its full size."""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from tempfile import TemporaryFile

from bench.common import analyze, databases, median_ms, stopwatch
from bench.compare import receiver, side
from bench.sides import BACKLOG, IN_FLIGHT
from bench.sides.ours import Order, counting, fill
from onceper import App, Run
from tests.support import sql, until


def insert(database, prefix, count, state, run_at):
    """In SQL, since millions would take minutes to run for real."""
    finished = run_at if state == "done" else "CAST(NULL AS double precision)"
    for first in range(0, count, 500_000):
        sql(
            database,
            f"""INSERT INTO onceper_jobs (key, name, kind, payload, created_at, state, lane, run_at, finished_at)
            WITH RECURSIVE numbers (n) AS (
                SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {min(count, first + 500_000)})
            SELECT 'work:{prefix}-' || n, 'work', 'keyed', '{{"id":1}}', {run_at}, '{state}', 'work:1',
                {run_at} + n / 1e5, {finished} + n / 1e5 FROM numbers""",
        )


def drain_rate(database):
    app = App(database, concurrency=IN_FLIGHT)
    _, enough = counting(app, BACKLOG // 2)
    with stopwatch() as seconds, app:
        enough.wait()
        return BACKLOG / 2 / seconds()


def history(new_database, size):
    """20 million finished jobs, a million waiting and a million for later, against a table with the backlog alone."""
    small, large, now = new_database(), new_database(), time.time()
    for database in (small, large):
        App(database).jobs.counts()
        if database.startswith("postgresql:"):  # so that the first drain has no statistics
            sql(database, "ALTER TABLE onceper_jobs SET (autovacuum_enabled = false)")
    insert(large, "old", int(20e6 * size), "done", now - 86400)
    insert(large, "later", int(1e6 * size), "queued", now + 86400)
    insert(large, "order", max(int(1e6 * size), 2 * BACKLOG), "queued", now - 60)
    insert(small, "order", 2 * BACKLOG, "queued", now - 60)
    for label in ("without statistics", "with them"):
        base, rate = drain_rate(small), drain_rate(large)
        yield f"{label}, {rate:,.0f} jobs/s ({rate / base:.0%}) and status in {median_ms(App(large).status):.1f} ms"
        analyze(small), analyze(large)


def digest(new_database, size):
    """A million customers, from the tick to the last delivery."""
    with receiver() as url:
        yield json.loads(subprocess.check_output(side("ours.digest", new_database(), url, str(int(1e6 * size)))))


def crons(new_database, size):
    """10,000 crons that share one tick."""
    app, late, count = App(new_database(), zone="UTC"), [], int(10_000 * size)

    def note(run: Run) -> None:
        late.append(time.time() - run.tick.timestamp())

    for number in range(count):
        app.cron("@every 10s", note, name=f"cron-{number}")
    with app:
        until(lambda: len(late) >= 3 * count, 120)
    yield f"the last starts {max(late[count:]):.2f} s after the tick"  # the first tick may fall in the start


def idle(new_database, size):
    """A worker with 200 job names, as many crons, and nothing to do."""
    app = App(database := new_database(), zone="UTC")
    for number in range(int(200 * size)):
        app.job(lambda payload: None, name=f"job-{number}")
        app.cron("@yearly", lambda: None, name=f"cron-{number}")
    with app:
        time.sleep(2)
        before = time.process_time()
        time.sleep(20)
        yield f"{(time.process_time() - before) / 20:.2%} of a core"
        if database.startswith("postgresql:"):
            ours = "datname = current_database() AND application_name = 'onceper'"
            yield f"{sql(database, f'SELECT count(*) FROM pg_stat_activity WHERE {ours}')[0][0]} connections"


def fairness(new_database, size):
    """200 job names, one with a million slow jobs waiting. Another connection enqueues one of each other name."""
    worker, producer, taken = App(database := new_database()), App(database), []

    @worker.job
    async def work(order: Order) -> None:
        await asyncio.sleep(0.01)

    def ping(sent: float) -> None:
        taken.append(1000 * (time.perf_counter() - sent))

    names = [f"job-{number}" for number in range(199)]
    jobs = [(worker.job(ping, name=name), producer.job(ping, name=name))[1] for name in names]
    worker.jobs.counts()
    insert(database, "order", int(1e6 * size), "queued", time.time() - 60)
    with worker:
        for count, job in enumerate(jobs, 1):
            job.enqueue(time.perf_counter())
            until(lambda count=count: len(taken) == count)
    yield f"a new job starts in {statistics.median(taken):.0f} ms, at worst {max(taken):.0f} ms"


def crowd(new_database, size):
    """16 worker processes on one database, which share this machine's cores with it."""
    app, count = App(database := new_database()), max(1, int(16 * size))
    fill(counting(app, 0)[0], 2 * BACKLOG)
    app.pause()
    command = [sys.executable, "-m", "bench.sides", "ours.worker", database]
    with TemporaryFile("w+") as log:
        workers = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log) for _ in range(count)]
        try:
            until(lambda: len(app.status().workers) == count, 120)
            with stopwatch() as seconds:
                app.resume()
                while app.jobs.counts()["done"] < 2 * BACKLOG:
                    time.sleep(0.1)
        finally:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.wait()
        log.seek(0)
        yield f"{2 * BACKLOG / seconds():,.0f} jobs/s on {count}, with {len(log.readlines())} lines of warnings"


def main():
    every = {function.__name__: function for function in (history, digest, crons, idle, fairness, crowd)}
    parser = argparse.ArgumentParser(prog="python -m bench.scale", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"of {', '.join(every)}")
    names = parser.parse_args().only or every
    for kind, new_database in databases():
        for name in names:
            for size in (0.1, 1):
                print(f"{kind}, {name} x {size}: {'; '.join(every[name](new_database, size))}", flush=True)


if __name__ == "__main__":
    main()
