"""A worker's memory, threads and file descriptors, over many jobs and then many cut connections. Linux only."""

import argparse
import asyncio
import logging
import multiprocessing
import os
import re
import sys
import threading
from contextlib import closing
from pathlib import Path

from aiohttp import web

from bench.common import databases
from onceper import App, Permanent, Request, Run
from onceper.engine import routine
from tests.support import connect, until

STEPS = 10
SHARES = {"plain": 40, "on_loop": 40, "delivery": 10, "retried": 5, "failing": 5}  # of each 100 jobs
SLACK = {"MB": 10, "threads": 10, "descriptors": 60}  # pools and connections come and go


def make_app(database, url):
    app = App(database, concurrency=50)

    @app.job
    def plain(number: int) -> None: ...

    @app.job
    async def on_loop(number: int) -> None: ...

    @app.delivery(allow_private=True, dedupes_for="24h")
    def delivery(number: int) -> Request:
        return Request(f"{url}/{number}", json=number)

    @app.job(backoff=0)
    async def retried(number: int, run: Run) -> None:
        if run.attempt == 1:
            raise ConnectionError(number)

    @app.job
    def failing(number: int) -> None:
        raise Permanent(str(number))

    app.cron("@every 1s", lambda: None, name="tick")
    return app


def work(database, url):
    logging.basicConfig(filename=os.devnull, level=logging.WARNING)
    routine.RETRY_SECONDS = 0.02  # so that a thousand reconnections take minutes
    make_app(database, url).run()


def start_receiver():
    async def answer(request):
        await request.read()
        return web.Response()

    async def serve():
        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    events = asyncio.new_event_loop()
    threading.Thread(target=events.run_forever, daemon=True).start()
    return asyncio.run_coroutine_threadsafe(serve(), events).result()


def usage(worker, when):
    process = Path(f"/proc/{worker.pid}")
    found = {
        "MB": int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]) * 1024 / 1e6,
        "threads": len(list((process / "task").iterdir())),
        "descriptors": len(list((process / "fd").iterdir())),
    }
    print(f"  {when}: {', '.join(f'{value:.0f} {unit}' for unit, value in found.items())}", flush=True)
    return found


def run_jobs(app, first, hundreds):
    for name, share in SHARES.items():
        app.registry.job(name).enqueue_many(range(first, first + share * hundreds))
    until(lambda: not {"queued", "running"} & app.jobs.counts().keys(), timeout=600)


def cut_connections(database, times):
    """Each time, wait until the worker is listening again, and end all its sessions."""
    ours = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'onceper'"
    with closing(connect(database, autocommit=True)) as connection:
        ended = set()
        for _ in range(times):
            until(lambda old=ended: set(connection.execute(f"SELECT pid {ours} AND query ^@ 'LISTEN'")) - old)
            ended = {(pid,) for pid, _ in connection.execute(f"SELECT pid, pg_terminate_backend(pid) {ours}")}


def measure(database, url, jobs, cuts):
    """What the worker holds after each step."""
    worker = multiprocessing.get_context("spawn").Process(target=work, args=(database, url))
    worker.start()
    # The producer's sessions get a name of their own, so that only the worker's are cut.
    spared = f"{database}?application_name=producer" if database.startswith("postgresql:") else database
    app, size = make_app(spared, url), jobs // STEPS
    try:
        for step in range(STEPS):
            run_jobs(app, step * size, size // 100)
            yield usage(worker, f"{(step + 1) * size:,} jobs")
        for step in range(STEPS if database.startswith("postgresql:") else 0):
            cut_connections(database, cuts // STEPS)
            run_jobs(app, 0, 1)
            yield usage(worker, f"{(step + 1) * (cuts // STEPS):,} reconnections")
        print(f"  {', '.join(f'{count:,} {state}' for state, count in app.jobs.counts().items())}")
    finally:
        worker.terminate()
        worker.join()
        app.stop()


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.leaks", description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--reconnections", type=int, default=1000)
    options = parser.parse_args()
    url, grown = start_receiver(), []
    for kind, new_database in databases():
        print(kind)
        first, *_, last = measure(new_database(), url, options.jobs, options.reconnections)
        grown += [f"{unit} on {kind}" for unit, slack in SLACK.items() if last[unit] > first[unit] + slack]
    if grown:
        sys.exit(f"grown since the first step: {', '.join(grown)}")


if __name__ == "__main__":
    main()
