"""What the benchmarks share."""

import statistics
import tempfile
import time
from contextlib import contextmanager

from tests.servers import Postgres
from tests.support import sql


def databases():
    """Yields the name of each kind of database, and a function that makes an empty one. Both flush each commit."""
    with tempfile.TemporaryDirectory() as folder:
        yield "SQLite", lambda: f"{tempfile.mkdtemp(dir=folder)}/jobs.db"
    with Postgres() as server:
        yield "PostgreSQL", server.new_database


@contextmanager
def stopwatch():
    """Yields a function that tells the seconds so far, or after the block, the seconds that it took."""
    times = [time.perf_counter()]
    yield lambda: (times[1] if times[1:] else time.perf_counter()) - times[0]
    times.append(time.perf_counter())


def median_ms(call, times=21):
    taken = []
    for _ in range(times):
        with stopwatch() as seconds:
            call()
        taken.append(seconds() * 1000)
    return statistics.median(taken)


def latencies(seconds):
    return {"median": 1000 * statistics.median(seconds), "p99": 1000 * statistics.quantiles(seconds, n=100)[-1]}


def analyze(database):
    sql(database, "ANALYZE")
