"""Workers of several processes: `isolate=True`, and Celery's prefork pool and Dramatiq on Redis.

All sides do the same: a full queue, as many processes, a handler that only counts. The time runs from the first
job's start to the last one's, so it leaves out each worker's start-up.
"""

import mmap
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from multiprocessing import get_context

from bench.sides import BACKLOG
from tests.servers import free_port
from tests.support import until

JOBS = int(os.environ.get("JOBS", BACKLOG // 20))  # Set it lower for a quick look.


class Tally:
    """When each job ran, in memory that all forks share."""

    def __init__(self):
        self._times = memoryview(mmap.mmap(-1, 8 * JOBS)).cast("d")

    def count(self, order):
        self._times[order["id"]] = time.monotonic()

    def rate(self, work, processes=1):
        def quietly():
            os.dup2(2, 1)  # Standard output is for the result.
            work()

        workers = [get_context("fork").Process(target=quietly) for _ in range(processes)]
        for worker in workers:
            worker.start()
        try:
            while not self._times[-1]:
                assert all(worker.is_alive() for worker in workers)
                time.sleep(0.05)
            until(lambda: all(self._times))
        finally:
            for worker in workers:
                os.kill(worker.pid, signal.SIGTERM)
                worker.join()
        return (JOBS - 1) / (max(self._times) - min(self._times))


def ours(database, children="2"):
    from onceper import App

    app, tally = App(database, concurrency=int(children)), Tally()
    app.job(tally.count, name="work", isolate=True).enqueue_many({"id": n} for n in range(JOBS))
    return tally.rate(app.run)


def celery(children="2"):
    """It stores no result, and Redis writes nothing to disk."""
    from celery import Celery

    tally = Tally()
    with redis() as url:
        app = Celery(broker=url)

        @app.task(name="work", ignore_result=True)
        def work(order):
            tally.count(order)

        for n in range(JOBS):
            work.delay({"id": n})
        app.close()
        options = ["--pool=prefork", f"--concurrency={children}", "--without-gossip", "--without-mingle"]
        return tally.rate(lambda: app.worker_main(["--quiet", "worker", "--without-heartbeat", *options]))


def dramatiq(processes="2", threads="8"):
    """As its command runs by default: a process for each core, with eight threads. Redis writes nothing to disk."""
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker

    tally = Tally()
    with redis() as url:
        broker = RedisBroker(url=url)
        work = dramatiq.actor(lambda order: tally.count(order), actor_name="work", broker=broker)
        for n in range(JOBS):
            work.send({"id": n})

        def serve():
            dramatiq.Worker(broker, worker_threads=int(threads)).start()
            signal.pause()

        return tally.rate(serve, int(processes))


@contextmanager
def redis():
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout if "Ready to accept" in line)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()
