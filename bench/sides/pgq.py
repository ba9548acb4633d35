"""PgQueuer as its manual advises for speed: asyncpg, uvloop, batches of 50."""

import asyncio
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from bench.common import analyze, latencies, stopwatch
from bench.sides import BACKLOG, IN_FLIGHT, PING_GAP, PINGS, SINGLES, WARM_UP

CHUNK = 2000


def on_uvloop(function):
    return lambda *arguments: uvloop.run(function(*arguments))


async def connect(database, install=True):
    queries = Queries(AsyncpgDriver(await asyncpg.connect(database)))
    if install:
        await queries.install()
    return queries


async def fill(queries):
    for first in range(0, BACKLOG, CHUNK):
        payloads = [b'{"id":%d}' % n for n in range(first, first + CHUNK)]
        await queries.enqueue(["work"] * CHUNK, payloads, [0] * CHUNK)


@on_uvloop
async def drain(database):
    await fill(queries := await connect(database))
    analyze(database)
    manager, calls, last = QueueManager(queries), [], []

    @manager.entrypoint("work")
    async def work(job):
        calls.append(None)
        if len(calls) == BACKLOG:  # its wait for the last outcomes is left out, in its favour
            last.append(seconds())

    with stopwatch() as seconds:
        await manager.run(batch_size=50, max_concurrent_tasks=IN_FLIGHT, mode=QueueExecutionMode.drain)
    return BACKLOG / last[0]


@on_uvloop
async def bulk(database):
    queries = await connect(database)
    with stopwatch() as seconds:
        await fill(queries)
    return BACKLOG / seconds()


@on_uvloop
async def single(database):
    queries = await connect(database)
    with stopwatch() as seconds:
        for n in range(SINGLES):
            await queries.enqueue("work", b'{"id":%d}' % n)
    return SINGLES / seconds()


@on_uvloop
async def latency(database):
    producer, taken = await connect(database), []
    manager = QueueManager(await connect(database, install=False))

    @manager.entrypoint("ping")
    async def ping(job):
        taken.append(time.perf_counter() - float(job.payload))

    running = asyncio.create_task(manager.run(batch_size=50, max_concurrent_tasks=IN_FLIGHT))
    for _ in range(PINGS):
        await asyncio.sleep(PING_GAP)
        await producer.enqueue("ping", str(time.perf_counter()).encode())
    while len(taken) < PINGS:
        await asyncio.sleep(PING_GAP)
    manager.shutdown.set()
    await running
    return latencies(taken[WARM_UP:])
