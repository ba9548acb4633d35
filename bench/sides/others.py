"""huey, bare aiohttp and aiosmtplib, the cron parsers, and the servers that the senders talk to."""

import asyncio
import importlib
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import threading
from datetime import datetime
from zoneinfo import ZoneInfo

from bench.common import stopwatch
from bench.sides import BACKLOG, EMAILS, IN_FLIGHT, REQUESTS, letter


def huey(database):
    """One thread is its fastest setting on SQLite. It keeps nothing of a finished job."""
    from huey import SqliteHuey

    calls, enough, count = itertools.count(1), threading.Event(), BACKLOG // 4

    def work(order):
        if next(calls) == count:
            enough.set()

    fill = SqliteHuey(filename=database, fsync=False, results=False).task()(work)
    for n in range(count):
        fill({"id": n})
    queue = SqliteHuey(filename=database, fsync=True, results=False)
    queue.task()(work)
    with stopwatch() as seconds:
        queue.create_consumer(workers=1, periodic=False).start()
        enough.wait()
    return count / seconds()


def bare_aiohttp(url):
    import aiohttp

    async def send(session, numbers):
        for n in numbers:
            async with session.post(url, json={"id": n}, headers={"Idempotency-Key": f"send:order-{n}"}) as reply:
                await reply.read()

    async def main():
        numbers = iter(range(REQUESTS))
        async with aiohttp.ClientSession() as session:
            with stopwatch() as seconds:
                await asyncio.gather(*(send(session, numbers) for _ in range(IN_FLIGHT)))
        return REQUESTS / seconds()

    return asyncio.run(main())


def bare_aiosmtplib(server):
    from aiosmtplib import SMTP

    async def send(numbers):
        port = int(server.rpartition(":")[2])
        async with SMTP(hostname="127.0.0.1", port=port, local_hostname="bench") as client:
            for n in numbers:
                await client.send_message(letter(n))

    async def main():
        numbers = iter(range(EMAILS))
        with stopwatch() as seconds:
            await asyncio.gather(*(send(numbers) for _ in range(IN_FLIGHT)))
        return EMAILS / seconds()

    return asyncio.run(main())


def receiver(port):
    """Answers 200 as cheaply as it can, to leave the cores to the sender. Each body is JSON with one closing brace."""

    class Answer(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n" * data.count(b"}"))

    serve(Answer, port)


def mail_server(port):
    """Accepts each message as cheaply as it can. Both senders wait for the reply to each command."""

    class Accept(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.in_body, self.tail = transport, False, b""
            transport.write(b"220 Ready\r\n")

        def data_received(self, data):
            self.tail = (self.tail + data)[-5:]
            if self.in_body and self.tail != b"\r\n.\r\n":
                return
            self.in_body = data == b"DATA\r\n"
            self.transport.write(
                b"354 Go on\r\n" if self.in_body else b"221 Bye\r\n" if data == b"QUIT\r\n" else b"250 OK\r\n"
            )

    serve(Accept, port)


def serve(protocol, port):
    loop = asyncio.new_event_loop()
    listener = socket.create_server(("127.0.0.1", int(port)), backlog=1024)
    loop.run_until_complete(loop.create_server(protocol, sock=listener, backlog=1024))
    print("listening", flush=True)
    loop.run_forever()


def next_runs(library, spec):
    """Calls a second, on a spec that is parsed once, in runs of 20 from one instant."""
    start = datetime(2026, 10, 19, 8, tzinfo=ZoneInfo("Europe/Paris"))
    if library == "onceper":
        from onceper.schedule import parse

        schedule = parse(spec, "Europe/Paris")

        def twenty():
            at = start
            for _ in range(20):
                at = schedule.next(at)
    elif library == "cronsim":
        runs = importlib.import_module(library).CronSim(spec, start)

        def twenty():
            runs.dt = start
            for _ in range(20):
                next(runs)
    else:
        runs = importlib.import_module(library).croniter(spec, start)

        def twenty():
            runs.set_current(start)
            for _ in range(20):
                runs.get_next(datetime)

    with stopwatch() as seconds:
        calls = 0
        while seconds() < 0.5:
            twenty()
            calls += 20
    return calls / seconds()


def import_ms(statement):
    code = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
    with tempfile.TemporaryDirectory() as cache:  # the first run compiles, as installing a package does
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        return 1000 * min(float(subprocess.check_output([sys.executable, "-c", code], env=env)) for _ in range(6))
